"""The validation scores of a kernel ELM for a grid of γ and C, from distances that are computed once.

With u the kernel between each row and the origin, K = K' + u uᵀ, and the deflated K' is a kernel matrix too. At a small
γ its entries are far smaller than K's, so float32 loses far fewer digits in factorising it and in summing over it. The
solves and the sums use K', and the Sherman-Morrison formula restores u uᵀ. Weighted rows are scaled by the square roots
of their weights, which leaves a system with one ridge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import distances, dtypes, linalg, progress
from mlf_kelm_jax._solvers import block_matrix, shifted_lanczos
from mlf_kelm_jax._solvers.block_matrix import Block
from mlf_kelm_jax._solvers.preprocessing import CentredFeatures

# Float32 scores are compared with float64 ones at this many of the rows with the largest norms,
_LARGEST_NORM_ROWS = 8
# and at this many random rows.
_RANDOM_ROWS = 24
# If they differ by more than this, the caller repeats that γ in float64.
_MAX_FLOAT32_ERROR = 1.5e-3


class _DistanceTile(NamedTuple):
    """The squared distances between two blocks of rows, and the squared norms of each."""

    squared: jax.Array
    row_norms: jax.Array
    column_norms: jax.Array


def compute_grid_scores(
    features: CentredFeatures,
    targets: np.ndarray,
    weights: np.ndarray | None,
    queries: CentredFeatures,
    kernel: kernels.Kernel,
    gammas: list[float],
    cs: list[float],
) -> dict[float, np.ndarray]:
    """Returns the (queries, cs, k) scores of each γ for which the type of `targets` suffices. `cs` decrease."""
    dtype, exact_distances = targets.dtype, bool(features.has_outliers)
    indices, blocks = _split_into_blocks(features, dtype)
    training_tiles = {
        (i, j): _compute_distance_tile(blocks[i], blocks[j], exact_distances)
        for i in range(len(blocks))
        for j in range(i + 1)
    }
    query_tiles = [
        [_compute_distance_tile(query_block, block, exact_distances) for block in blocks]
        for query_block in _split_into_blocks(queries, dtype)[1]
    ]
    probes = _make_probes(blocks, len(targets)) if dtype != dtypes.get_high_precision_dtype() else None
    # Targets of unit size keep squared norms in range, and weigh about as much as u does.
    scale = np.abs(targets).max() or 1
    target_blocks = (targets[indices] * (indices >= 0)[..., None] / scale).astype(dtype)
    norms = np.stack([block.norms for block in blocks])
    root_weights = np.sqrt(np.ones(len(targets)) if weights is None else weights).astype(dtype)[indices]

    def score_queries(gamma: np.ndarray) -> np.ndarray | None:
        def get_tile(i: int, j: int) -> jax.Array:
            values = _compute_deflated_tile(training_tiles[i, j], kernel, gamma)
            return values if weights is None else values * root_weights[i][:, None] * root_weights[j][None]

        right_sides = _append_origin_kernel(target_blocks, norms, root_weights, kernel, gamma)
        solutions = shifted_lanczos.solve(get_tile, right_sides, [1 / c for c in cs])
        coefficients = _apply_sherman_morrison(solutions, np.asarray(right_sides), root_weights)
        scores = np.concatenate([_score_block(tiles, kernel, gamma, *coefficients) for tiles in query_tiles])
        scores = scores[: len(queries.rows)]
        if not np.isfinite(scores).all():
            return None
        if probes and float(_measure_float32_error(probes, kernel, gamma, *coefficients)) > _MAX_FLOAT32_ERROR:
            return None
        return scores * scale

    results = {
        gamma: score_queries(np.asarray(gamma, dtype)) for gamma in progress.make_bar(gammas, "Choosing γ and C")
    }
    return {gamma: scores for gamma, scores in results.items() if scores is not None}


def _split_into_blocks(features: CentredFeatures, dtype: np.dtype) -> tuple[np.ndarray, list[Block]]:
    """Returns the (block_count, block_size) padded row indices, and the blocks."""
    row_count = len(features.rows)
    indices = block_matrix.pad_indices(np.arange(row_count), *block_matrix.choose_layout(row_count))
    return indices, [block_matrix.gather_block(features.rows, features.remainder, block, dtype) for block in indices]


_compute_tile_distances = jax.jit(block_matrix.compute_tile_distances, static_argnums=2)


def _compute_distance_tile(rows: Block, columns: Block, exact_distances: bool) -> _DistanceTile:
    return _DistanceTile(_compute_tile_distances(rows, columns, exact_distances), rows.norms, columns.norms)


def _compute_origin_kernel(norms: jax.Array, kernel: kernels.Kernel, gamma: jax.Array) -> jax.Array:
    """Returns u for rows with these squared norms."""
    gamma = gamma.astype(norms.dtype)
    return kernel.at(norms, gamma) / jnp.sqrt(kernel.at(jnp.zeros_like(gamma), gamma))


@jax.jit
def _append_origin_kernel(
    targets: jax.Array, norms: jax.Array, root_weights: jax.Array, kernel: kernels.Kernel, gamma: jax.Array
) -> jax.Array:
    origin_kernel = _compute_origin_kernel(norms, kernel, gamma)
    return jnp.concatenate([targets, origin_kernel[..., None]], axis=2) * root_weights[..., None]


@jax.jit
def _compute_deflated_tile(tile: _DistanceTile, kernel: kernels.Kernel, gamma: jax.Array) -> jax.Array:
    """Returns a tile of K'."""
    left, right = (_compute_origin_kernel(norms, kernel, gamma) for norms in (tile.row_norms, tile.column_norms))
    return kernel.at(tile.squared, gamma.astype(tile.squared.dtype)) - left[:, None] * right[None]


def _apply_sherman_morrison(
    solutions: np.ndarray, right_sides: np.ndarray, root_weights: np.ndarray
) -> tuple[jax.Array, jax.Array]:
    """Returns the (block_count, block_size, cs, k) α and the (cs, k) uᵀα, from the solutions for the targets and u."""
    products = np.tensordot(right_sides[..., -1].astype(np.float64), solutions, 2)
    u_alpha = (products[:, :-1] / (1 + products[:, -1:])).astype(solutions.dtype)
    alpha = (solutions[..., :-1] - solutions[..., -1:] * u_alpha) * root_weights[..., None, None]
    return jax.device_put((alpha, u_alpha))


@jax.jit
def _score_block(
    tiles: list[_DistanceTile], kernel: kernels.Kernel, gamma: jax.Array, alpha: jax.Array, u_alpha: jax.Array
) -> jax.Array:
    """Returns the (block_size, cs, k) scores of one block of queries, from its tiles against all training blocks."""
    scores = _compute_origin_kernel(tiles[0].row_norms, kernel, gamma)[:, None] * u_alpha.reshape(1, -1)
    for tile, alpha_block in zip(tiles, alpha.reshape(*alpha.shape[:2], -1).astype(scores.dtype), strict=True):
        scores += dtypes.matmul(_compute_deflated_tile(tile, kernel, gamma), alpha_block)
    return scores.reshape(-1, *u_alpha.shape)


def _make_probes(blocks: list[Block], row_count: int) -> list[list[_DistanceTile]]:
    """Returns the tiles of a few training rows against all blocks: a list in float32, and one in float64."""
    norms = np.concatenate([block.norms for block in blocks])[:row_count]
    random_indices = np.random.default_rng(0).permutation(row_count)[:_RANDOM_ROWS]
    indices = np.concatenate([np.argsort(norms)[-_LARGEST_NORM_ROWS:], random_indices])
    positions = zip(*divmod(indices, len(blocks[0].norms)), strict=True)
    rows = np.stack([np.asarray(blocks[block_index].features)[row_index] for block_index, row_index in positions])
    return [list(tiles) for tiles in zip(*(_compute_probe_tiles(rows, block) for block in blocks), strict=True)]


@jax.jit
def _compute_probe_tiles(rows: jax.Array, block: Block) -> list[_DistanceTile]:
    def compute_tile(dtype: np.dtype) -> _DistanceTile:
        queries, columns = rows.astype(dtype), block.features.astype(dtype)
        norms = jnp.where(block.norms == jnp.inf, jnp.inf, distances.compute_squared_norms(columns))
        squared = distances.compute_expanded_distances(columns, queries, norms).T
        return _DistanceTile(squared, distances.compute_squared_norms(queries), norms)

    return [compute_tile(rows.dtype), compute_tile(dtypes.get_high_precision_dtype())]


@jax.jit
def _measure_float32_error(
    probes: list[list[_DistanceTile]], kernel: kernels.Kernel, gamma: jax.Array, alpha: jax.Array, u_alpha: jax.Array
) -> jax.Array:
    """Returns the relative error of float32 scores at the probes, for the worst C."""
    float32_scores, float64_scores = (_score_block(tiles, kernel, gamma, alpha, u_alpha) for tiles in probes)
    return jax.vmap(linalg.compute_relative_norm, 1)(float32_scores - float64_scores, float64_scores).max()
