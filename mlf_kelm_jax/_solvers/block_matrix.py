"""A symmetric matrix as the square tiles of its lower half, and products with it.

Python loops over the tiles, and each operation is one call of BLAS or of a small compiled function. So compile time
does not grow with n, no tile is copied, and no routine gets an array large enough to overflow its 32-bit indices.
Vectors have shape (block_count, block_size, k). With several devices, each holds some block rows.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device, distances, dtypes, linalg
from mlf_kelm_jax._base.linalg import Array, matmul
from mlf_kelm_jax._solvers import preprocessing

# By block row and block column.
Tiles = dict[tuple[int, int], Array]
# The device of each block row, or None for each if the matrix is not sharded.
BlockDevices = list[Any]

# A trace unrolls the loop over tiles, so it gets at most this many blocks.
_MAX_TRACED_BLOCKS = 6
# Up to this many full-size blocks, an exact Cholesky factor costs less than the iterations that it saves.
_MAX_EXACT_FACTOR_BLOCKS = 4
# XLA computes both halves of a diagonal tile, so on a CPU it splits a small matrix into √(n / this) blocks.
_ROWS_PER_SQUARED_BLOCK_COUNT = 56
# Block sizes are multiples of this, which suits the vector units.
_BLOCK_SIZE_MULTIPLE = 16


class Block(NamedTuple):
    """(block_size, d) features and their squared norms. A padding row has an infinite norm, so its kernel is 0."""

    features: Array
    norms: Array


def suits_exact_factor(row_count: int) -> bool:
    """Returns whether a matrix is small enough to factorise completely, on one device."""
    return row_count <= _MAX_EXACT_FACTOR_BLOCKS * device.get_profile().tile_rows


def choose_layout(row_count: int, *, traced: bool = False, uses_numpy: bool = False) -> tuple[int, int]:
    """Returns the number of blocks and their size."""
    block_count = -(-row_count // device.get_profile().tile_rows)
    if traced:
        block_count = min(block_count, _MAX_TRACED_BLOCKS)
    elif suits_exact_factor(row_count) and device.get_profile().is_host and not uses_numpy:
        block_count = max(block_count, math.isqrt(row_count // _ROWS_PER_SQUARED_BLOCK_COUNT))
    return block_count, -(-row_count // (_BLOCK_SIZE_MULTIPLE * block_count)) * _BLOCK_SIZE_MULTIPLE


def assign_devices(row_count: int, block_count: int, *, traced: bool = False) -> BlockDevices:
    """Assigns the block rows to this process's devices in snake order, longest first, which balances their memory."""
    devices = jax.local_devices()
    if traced or suits_exact_factor(row_count) or len(devices) == 1:
        return [None] * block_count
    cycle = [*devices[::-1], *devices]
    return [cycle[(block_count - 1 - i) % len(cycle)] for i in range(block_count)]


def send_to_device(tree: Any, block_device: Any) -> Any:
    """Returns a pytree on one of the `BlockDevices`."""
    return tree if block_device is None else jax.device_put(tree, block_device)


def send_to_first_device(tree: Any, block_devices: BlockDevices) -> Any:
    """Returns a pytree from any of `block_devices` on the first local device."""
    return send_to_device(tree, None if block_devices[0] is None else jax.local_devices()[0])


def pad_indices(indices: Array, block_count: int, block_size: int) -> Array:
    """Returns row indices as (block_count, block_size), padded with -1."""
    padding = np.full(block_count * block_size - len(indices), -1, np.int32)
    return linalg.get_namespace(indices).concatenate([indices.astype(np.int32), padding]).reshape(-1, block_size)


@functools.partial(linalg.jit_unless_numpy, static_argnums=3)
def gather_block(features: Array, remainder: Array | None, indices: Array, dtype: np.dtype) -> Block:
    """Returns the rows at `indices` in `dtype`. The norms are those of the rounded rows, for consistent distances."""
    xp = linalg.get_namespace(features)
    rows, remainder = jax.tree.map(lambda array: xp.take(array, indices, axis=0, mode="clip"), (features, remainder))
    rounded = linalg.materialise(xp.asarray(preprocessing.restore_precision(rows, remainder), dtype))
    norms = distances.compute_squared_norms(xp.asarray(rounded, dtypes.get_accumulation_dtype(dtype)))
    return Block(rounded, xp.where(indices < 0, np.inf, norms))


def prepare_columns(block: Block) -> Block:
    """Returns a block as the `columns` of `compute_tile_distances`."""
    return block._replace(features=block.features.T) if _is_16_bit(block) else block


def compute_tile_distances(rows: Block, columns: Block, exact_distances: bool) -> jax.Array:
    """Returns the squared distances from a block to one that went through `prepare_columns`."""
    if exact_distances:
        valid_mask = (rows.norms[:, None] != jnp.inf) & (columns.norms[None] != jnp.inf)
        squared = distances.compute_squared_distances(rows.features, columns.features, exact=True)
        return jnp.where(valid_mask, squared, jnp.inf)
    transposed = columns.features if _is_16_bit(rows) else columns.features.T
    products = dtypes.matmul(rows.features, transposed, preferred_element_type=rows.norms.dtype)
    return distances.expand_products(products, rows.norms, columns.norms)


def _is_16_bit(block: Block) -> bool:
    # A CPU reaches its 16-bit rate only if the second operand is transposed beforehand.
    return block.features.dtype.itemsize == 2


def unstack_blocks(vectors: Array) -> list[Array]:
    """Returns the (block_size, k) blocks of vectors."""
    if linalg.is_numpy(vectors):
        return list(vectors)
    # 64-bit indices do not compile inside a 32-bit program.
    return [_take_block(vectors, np.uint32(i)) for i in range(len(vectors))]


_take_block = jax.jit(functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False))


@linalg.jit_unless_numpy
def stack_blocks(blocks: list[Array]) -> Array:
    """The inverse of `unstack_blocks`."""
    return linalg.get_namespace(blocks).stack(blocks)


def sum_columns(vectors: Array) -> Array:
    """Returns the (1, 1, k) column sums of vectors."""
    # The dual coefficients nearly cancel, so a float32 sum of them would be the solve's largest error.
    return vectors.sum((0, 1), dtypes.get_high_precision_dtype(), keepdims=True).astype(vectors.dtype)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Returns the ratio, or 0 where `denominator` is 0, so that a column that is solved stays as it is."""
    return linalg.get_namespace(denominator).where(denominator == 0, 0, numerator / denominator)


@functools.partial(linalg.jit_unless_numpy, static_argnums=3)
def add_product(sums: Array, tile: Array, vectors: Array, sign: int = 1) -> Array:
    """Returns sums + sign · tile @ vectors, for (block_size, k) blocks."""
    product = matmul(tile, vectors)
    return sums + product if sign > 0 else sums - product


@functools.partial(linalg.jit_unless_numpy, static_argnums=3)
def add_transposed_product(sums: Array, tile: Array, vectors: Array, sign: int = 1) -> Array:
    """`add_product` with the tile transposed."""
    # (Vᵀ K)ᵀ and not Kᵀ V: a transposed large operand is several times slower on a CPU.
    product = linalg.materialise(matmul(linalg.materialise(vectors.T), tile)).T
    return sums + product if sign > 0 else sums - product


_multiply_diagonal_tile = linalg.jit_unless_numpy(linalg.multiply_symmetric)


def multiply(tiles: Tiles, block_devices: BlockDevices, vectors: Array) -> Array:
    """Returns the symmetric matrix times `vectors`. Only vectors move between devices."""
    inputs = {target: unstack_blocks(send_to_device(vectors, target)) for target in dict.fromkeys(block_devices)}
    # The contributions of each device's tiles to each block of the result.
    sums = {
        (target, i): _multiply_diagonal_tile(tiles[i, i], inputs[target][i]) for i, target in enumerate(block_devices)
    }
    for (i, j), tile in tiles.items():
        if i != j:
            target = block_devices[i]
            sums[target, i] = add_product(sums[target, i], tile, inputs[target][j])
            sums[target, j] = add_transposed_product(sums.get((target, j), 0.0), tile, inputs[target][i])
    totals: dict[int, Array] = {}
    for (_, i), partial_sum in sums.items():
        partial_sum = send_to_first_device(partial_sum, block_devices)
        totals[i] = totals[i] + partial_sum if i in totals else partial_sum
    return stack_blocks([totals[i] for i in range(len(block_devices))])
