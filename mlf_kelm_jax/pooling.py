"""Multi-scale max pooling."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mlf_kelm_jax._base import batching, device
from mlf_kelm_jax.errors import InputError

__all__ = ["multi_scale_pool"]

SCALES = (1, 2, 3)
# Overlapping bins read the maps once per scale, so a CPU splits a batch that is larger than this into blocks.
_MAX_UNBLOCKED_BYTES = 2**25
# The size of those blocks, which should fit in the CPU's cache.
_BLOCK_BYTES = 2**20


def multi_scale_pool(maps: jax.Array, scales: Sequence[int] = SCALES) -> jax.Array:
    """Max-pools feature maps of any size to 1×1, 2×2 and 3×3, and concatenates the results.

    Bin i of n along an axis of length h covers [floor(i·h/n), ceil((i+1)·h/n)), as in adaptive pooling. Bins overlap
    where n does not divide h, and repeat values where h is less than n.

    Args:
      maps: (b, h, w, m).
      scales: the number of bins per axis in each pooling grid.

    Returns:
      (b, m · Σ scale²), which is (b, 14 m) by default, ordered by scale, row, column and map.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import pooling
      >>> pooling.multi_scale_pool(np.arange(16.0).reshape(1, 4, 4, 1), scales=(1, 2)).tolist()
      [[15.0, 5.0, 7.0, 13.0, 15.0]]
    """
    if jnp.ndim(maps) != 4 or 0 in jnp.shape(maps)[1:3]:
        raise InputError(f"maps must have shape (batch, height, width, maps), not {jnp.shape(maps)}.")
    if not len(scales) or min(scales) < 1:
        raise InputError(f"scales must be positive integers, not {scales}.")
    return _pool_in_blocks(maps, tuple(scales))


@functools.partial(jax.jit, static_argnums=1)
def _pool_in_blocks(maps: jax.Array, scales: tuple[int, ...]) -> jax.Array:
    finest_scale = math.lcm(*scales)
    has_aligned_bins = all(isinstance(length, int) and length % finest_scale == 0 for length in maps.shape[1:3])
    pool = functools.partial(_pool_aligned_bins if has_aligned_bins else _pool_overlapping_bins, scales=scales)

    is_symbolic = any(map(jax.export.is_symbolic_dim, maps.shape))
    if is_symbolic or maps.nbytes <= _MAX_UNBLOCKED_BYTES or not device.get_profile().is_host:
        return pool(maps)
    rows_per_block = max(_BLOCK_BYTES * len(maps) // maps.nbytes, 1)
    return batching.map_blocks(pool, maps, rows_per_block)


def _pool_aligned_bins(maps: jax.Array, scales: tuple[int, ...]) -> jax.Array:
    """Pools maps whose size every scale divides. It reads them once, and needs one reduction per scale."""

    def pool_to_grid(values: jax.Array, scale: int) -> jax.Array:
        batch_size, height, width, map_count = values.shape
        return values.reshape(batch_size, scale, height // scale, scale, width // scale, map_count).max((2, 4))

    batch_size, _, _, map_count = maps.shape
    finest_grid = pool_to_grid(maps, math.lcm(*scales))
    grids = [pool_to_grid(finest_grid, scale).reshape(batch_size, scale**2 * map_count) for scale in scales]
    return jnp.concatenate(grids, axis=1)


def _pool_overlapping_bins(maps: jax.Array, scales: tuple[int, ...]) -> jax.Array:
    """Pools maps of any size, with one reduction per bin."""
    cells = []
    for scale in scales:
        for row_bin in _make_bins(maps.shape[1], scale):
            pooled_rows = maps[:, row_bin].max(1)
            cells += [pooled_rows[:, column_bin].max(1) for column_bin in _make_bins(maps.shape[2], scale)]
    return jnp.concatenate(cells, axis=1)


def _make_bins(length: int, bin_count: int) -> list[slice]:
    """Returns the slices from floor(i · length / bin_count) to ceil((i + 1) · length / bin_count)."""
    return [slice(i * length // bin_count, ((i + 1) * length + bin_count - 1) // bin_count) for i in range(bin_count)]
