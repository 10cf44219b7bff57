"""A tiled Cholesky factorisation that may stop after its first block columns.

The rows of those columns are the landmarks. Of the Schur complement that remains, only the diagonal tiles are
factorised, which makes the result a preconditioner. If all blocks are landmarks, the factorisation is exact.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device, linalg
from mlf_kelm_jax._base.linalg import Array, matmul
from mlf_kelm_jax._solvers import block_matrix
from mlf_kelm_jax._solvers.block_matrix import add_product, add_transposed_product

# XLA calls LAPACK on matrices up to this size. On larger ones, a CPU is three times faster with recursive products.
_MAX_LEAF_ROWS = 512


class Factor(NamedTuple):
    """A lower triangular L.

    Attributes:
      panels: its tiles below the diagonal, in the landmarks' block columns.
      diagonal: its tiles on the diagonal, for `solve_diagonal`. As JAX arrays they are inverted, since XLA multiplies
        much faster than it solves.
    """

    panels: block_matrix.Tiles
    diagonal: list[Array]


def factorise(get_tile: Callable[[int, int], Array], block_count: int, landmark_blocks: int, shift: Array) -> Factor:
    """Returns L with L Lᵀ ≈ A + shift I, where `get_tile(i, j)` returns a tile of A's lower half."""
    panels: block_matrix.Tiles = {}
    diagonal = []
    for i in range(block_count):
        for j in (*range(min(i, landmark_blocks)), i):
            tile = get_tile(i, j)
            for k in range(min(j, landmark_blocks)):
                tile = _subtract_outer_product(tile, panels[i, k], panels[j, k])
            if i == j:
                diagonal.append(_factorise_diagonal(tile, shift))
            else:
                panels[i, j] = _solve_panel(tile, diagonal[j])
    return Factor(panels, diagonal)


def solve(factor: Factor, vectors: Array, solve_schur: Callable[[list[Array]], list[Array]] | None = None) -> Array:
    """Returns (L Lᵀ)⁻¹ times (block_count, block_size, k) vectors.

    `solve_schur` maps the blocks after the landmarks to their product with the inverse of the Schur complement. Without
    it, that complement's diagonal tiles stand in for it.
    """
    blocks = block_matrix.unstack_blocks(vectors)
    landmark_blocks = len({j for _, j in factor.panels})
    solved_count = landmark_blocks if solve_schur else len(blocks)
    for i in range(len(blocks)):
        for j in range(min(i, landmark_blocks)):
            blocks[i] = add_product(blocks[i], factor.panels[i, j], blocks[j], -1)
        if i < solved_count:
            blocks[i] = solve_diagonal(factor.diagonal[i], blocks[i], False)
    if solve_schur:
        blocks[landmark_blocks:] = solve_schur(blocks[landmark_blocks:])
    for i in reversed(range(len(blocks))):
        if i < solved_count:
            blocks[i] = solve_diagonal(factor.diagonal[i], blocks[i], True)
        for j in range(min(i, landmark_blocks)):
            blocks[j] = add_transposed_product(blocks[j], factor.panels[i, j], blocks[i], -1)
    return block_matrix.stack_blocks(blocks)


@functools.partial(linalg.jit_unless_numpy, static_argnums=2)
def solve_diagonal(tile: Array, vectors: Array, transpose: bool) -> Array:
    """Returns Lᵢᵢ⁻¹ @ vectors, or with `transpose` Lᵢᵢ⁻ᵀ @ vectors, for a tile of `Factor.diagonal`."""
    if linalg.is_numpy(tile):
        return linalg.solve_lower(tile, vectors, transpose=transpose)
    return (add_transposed_product if transpose else add_product)(0.0, tile, vectors)


def _factorise_diagonal(tile: Array, shift: Array) -> Array:
    """Returns the entry of `Factor.diagonal` for tile + shift I, reading the tile's lower half only."""
    if linalg.is_numpy(tile):
        tile = tile.copy()
        tile[np.diag_indices(len(tile))] += shift
        return linalg.compute_cholesky(tile)
    if len(tile) <= _MAX_LEAF_ROWS or not device.get_profile().is_host:
        return compute_inverse_factor(tile, shift)
    first_inverse = _factorise_diagonal(_take_first_quadrant(tile), shift)
    panel, schur_complement = _eliminate_first_half(tile, first_inverse)
    return _assemble_inverse(first_inverse, panel, _factorise_diagonal(schur_complement, shift))


@jax.jit
def compute_inverse_factor(matrix: jax.Array, shift: jax.Array) -> jax.Array:
    """Returns L⁻¹, where L Lᵀ = matrix + shift I, through the device's LAPACK."""
    return linalg.invert_lower(linalg.compute_cholesky(matrix + shift * jnp.eye(len(matrix), dtype=matrix.dtype)))


@jax.jit
def _take_first_quadrant(matrix: jax.Array) -> jax.Array:
    return matrix[: len(matrix) // 2, : len(matrix) // 2]


@jax.jit
def _eliminate_first_half(matrix: jax.Array, first_inverse: jax.Array) -> tuple[jax.Array, jax.Array]:
    half = len(first_inverse)
    panel = matmul(matrix[half:, :half], first_inverse.T)
    return panel, matrix[half:, half:] - matmul(panel, panel.T)


@jax.jit
def _assemble_inverse(first_inverse: jax.Array, panel: jax.Array, second_inverse: jax.Array) -> jax.Array:
    lower_left = -matmul(second_inverse, matmul(panel, first_inverse))
    return jnp.block([[first_inverse, jnp.zeros_like(panel.T)], [lower_left, second_inverse]])


@linalg.jit_unless_numpy
def _subtract_outer_product(tile: Array, left: Array, right: Array) -> Array:
    is_symmetric = left is right and linalg.is_numpy(left)
    return tile - (linalg.compute_gram(left.T) if is_symmetric else matmul(left, right.T))


@linalg.jit_unless_numpy
def _solve_panel(tile: Array, diagonal_tile: Array) -> Array:
    """Returns tile @ Lⱼⱼ⁻ᵀ."""
    if linalg.is_numpy(tile):
        return linalg.solve_lower(diagonal_tile, tile.T).T
    return matmul(tile, diagonal_tile.T)
