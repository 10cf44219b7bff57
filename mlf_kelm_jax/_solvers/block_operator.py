"""A kernel matrix and its preconditioner as tiles. It works on any device and at any size.

On a single CPU device the tiles are NumPy arrays. Otherwise they may be sharded across devices, and the preconditioner,
whose size is linear in n, lies on the first.
"""

import collections
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import device, distances, dtypes, linalg
from mlf_kelm_jax._base.linalg import Array
from mlf_kelm_jax._solvers import block_cholesky, block_matrix
from mlf_kelm_jax._solvers.block_matrix import Block, BlockDevices
from mlf_kelm_jax._solvers.solution import System

# Up to this many blocks one is landmarks, and past it two. More landmarks cost more to factorise, and save iterations.
_MAX_BLOCKS_FOR_ONE_LANDMARK_BLOCK = 10


class Layout(NamedTuple):
    """How the rows are divided into blocks, of which the first `landmark_blocks` are factorised exactly."""

    block_count: int
    block_size: int
    landmark_blocks: int


class Operator(NamedTuple):
    """The tiles of K - `kernel_offset`, and the factor that preconditions I/C + K."""

    tiles: block_matrix.Tiles
    block_devices: BlockDevices
    kernel_offset: Array
    factor: block_cholesky.Factor

    def multiply(self, vectors: Array) -> Array:
        """Returns (K - kernel_offset) times (block_count, block_size, k) vectors."""
        return block_matrix.multiply(self.tiles, self.block_devices, vectors)

    def precondition(self, vectors: Array) -> Array:
        """Returns an approximation of (I/C + K)⁻¹ times such vectors."""
        return block_cholesky.solve(self.factor, vectors)

    def send_to_first_device(self, tree: Any) -> Any:
        """Returns a pytree on the device that holds the vectors."""
        return block_matrix.send_to_first_device(tree, self.block_devices)


def choose_layout(row_count: int, *, traced: bool = False) -> Layout:
    """Returns the layout of the matrix of `row_count` rows."""
    uses_numpy = not traced and linalg.prefers_numpy()
    block_count, block_size = block_matrix.choose_layout(row_count, traced=traced, uses_numpy=uses_numpy)
    if block_matrix.suits_exact_factor(row_count):
        return Layout(block_count, block_size, block_count)
    return Layout(block_count, block_size, 1 if block_count <= _MAX_BLOCKS_FOR_ONE_LANDMARK_BLOCK else 2)


def build_operator(
    system: System,
    indices: Array,
    landmark_blocks: int,
    shift: Array,
    extra_ridges: Array | None,
    dtype: np.dtype,
    exact_distances: bool,
) -> Operator:
    """Builds the operator of the rows at (block_count, block_size) `indices`, multiplying features in `dtype`.

    The factor's diagonal gets `shift`, plus any (block_count, block_size) `extra_ridges`.
    """
    block_devices = block_matrix.assign_devices(len(system.targets), len(indices), traced=dtypes.is_traced(system))
    tiles, kernel_offset = _build_tiles(system, indices, block_devices, dtype, exact_distances)
    if linalg.prefers_numpy(system):
        tiles, kernel_offset = linalg.to_numpy((tiles, kernel_offset))

    def get_tile(i: int, j: int) -> Array:
        tile = block_matrix.send_to_first_device(tiles[i, j], block_devices) + kernel_offset
        if extra_ridges is None or i != j:
            return tile
        return tile + linalg.get_namespace(tile).diag(extra_ridges[i])

    factor = block_cholesky.factorise(get_tile, len(indices), landmark_blocks, shift)
    return Operator(tiles, block_devices, kernel_offset, factor)


def estimate_bytes(
    row_count: int, feature_count: int, target_count: int, dtype: np.dtype, *, traced: bool = False
) -> int:
    """Returns the first device's peak: features, tiles and vectors, plus the features' blocks or, later, the factor."""
    block_count, block_size, landmark_blocks = choose_layout(row_count)
    item_size = dtypes.get_accumulation_dtype(dtype).itemsize
    factor_bytes = item_size * ((landmark_blocks + 1) * block_count + 4) * block_size**2
    block_bytes = dtype.itemsize * (block_count + 1) * block_size * feature_count
    # A CPU's devices share one memory, so they count as one.
    is_unsharded = traced or device.get_profile().is_host
    tile_counts: collections.Counter[Any] = collections.Counter()
    for i, block_device in enumerate(block_matrix.assign_devices(row_count, block_count, traced=is_unsharded)):
        tile_counts[block_device] += i + 1
    tile_bytes = item_size * max(tile_counts.values()) * block_size**2
    vector_bytes = 12 * item_size * row_count * target_count
    return 4 * row_count * feature_count + tile_bytes + vector_bytes + max(factor_bytes, block_bytes)


def _build_tiles(
    system: System, indices: Array, block_devices: BlockDevices, dtype: np.dtype, exact_distances: bool
) -> tuple[block_matrix.Tiles, Array]:
    """Returns the tiles of K - kernel_offset, and that offset."""
    features, kernel, gamma = system.features, system.kernel, system.gamma
    # BLAS has neither 16-bit products nor exact distances.
    uses_blas = linalg.prefers_numpy(system) and dtype.itemsize > 2 and not exact_distances
    rows = (features, system.features_low)
    rows = linalg.to_numpy(rows) if uses_blas else rows
    blocks = [
        block_matrix.send_to_device(block_matrix.gather_block(*rows, indices[i], dtype), block_device)
        for i, block_device in enumerate(block_devices)
    ]
    kernel_offset = estimate_kernel_offset(blocks[0], kernel, gamma)
    tiles: block_matrix.Tiles = {}
    for j, block in enumerate(blocks):
        arguments = block_matrix.prepare_columns(block), kernel, gamma, kernel_offset
        copies = {target: block_matrix.send_to_device(arguments, target) for target in dict.fromkeys(block_devices[j:])}
        for i in range(j, len(blocks)):
            if uses_blas:
                tiles[i, j] = _compute_tile_with_blas(blocks[i], *arguments)
            else:
                tiles[i, j] = compute_tile(blocks[i], *copies[block_devices[i]], exact_distances)
    return tiles, block_matrix.send_to_first_device(kernel_offset, block_devices)


@linalg.jit_unless_numpy
def estimate_kernel_offset(block: Block, kernel: kernels.Kernel, gamma: Array) -> Array:
    """Returns a typical value of K. With it subtracted, float32 sums over a row lose far fewer digits."""
    xp = linalg.get_namespace(block)
    # Centred rows are nearly orthogonal, so a typical squared distance is twice a squared norm.
    return kernel.at(2 * xp.mean(block.norms, where=block.norms < np.inf), gamma.astype(block.norms.dtype))


@functools.partial(jax.jit, static_argnums=5)
def compute_tile(
    rows: Block, columns: Block, kernel: kernels.Kernel, gamma: Array, kernel_offset: Array, exact_distances: bool
) -> jax.Array:
    """Returns the kernel's values between two blocks, less `kernel_offset`."""
    squared = block_matrix.compute_tile_distances(rows, columns, exact_distances)
    return _evaluate_kernel(squared, kernel, gamma, kernel_offset)


def _compute_tile_with_blas(
    rows: Block, columns: Block, kernel: kernels.Kernel, gamma: Array, kernel_offset: Array
) -> np.ndarray:
    """`compute_tile` for NumPy blocks. Of a diagonal tile, only the lower half is valid."""
    if rows is columns:
        products = linalg.compute_gram(rows.features.T)
    else:
        products = linalg.matmul(rows.features, columns.features.T)
    # XLA fuses the elementwise operations, and compiles them in milliseconds.
    return np.asarray(_evaluate_products(products, rows.norms, columns.norms, kernel, gamma, kernel_offset))


@jax.jit
def _evaluate_products(
    products: Array, row_norms: Array, column_norms: Array, kernel: kernels.Kernel, gamma: Array, kernel_offset: Array
) -> jax.Array:
    return _evaluate_kernel(distances.expand_products(products, row_norms, column_norms), kernel, gamma, kernel_offset)


def _evaluate_kernel(
    squared: jax.Array, kernel: kernels.Kernel, gamma: jax.Array, kernel_offset: jax.Array
) -> jax.Array:
    # At a small γ, rounding values near the offset would add several times the error of the products.
    high_dtype = dtypes.get_high_precision_dtype()
    values = kernel.at(squared.astype(high_dtype), gamma.astype(high_dtype))
    return jnp.asarray(values - kernel_offset.astype(high_dtype), kernel_offset.dtype)
