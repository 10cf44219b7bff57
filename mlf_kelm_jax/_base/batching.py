"""Applies a batch function to many rows, in bounded memory and with few compiled shapes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device, progress, sharding
from mlf_kelm_jax.errors import InputError

# Inputs of up to this many rows are padded to these batch sizes instead of the device's. Each extra size lowers the
# latency of small inputs, and costs one more compilation.
_SMALL_BATCH_SIZES = (1, 8)
# One compiled call loops over up to this many batches, which reuse its temporary buffers. On a CPU that is faster than
# one call per batch. Higher values need larger input and output buffers.
_BATCHES_PER_CALL = 16


@sharding.without_caller_mesh
def map_rows(
    function: Callable[[Any, Any], Any],
    shared: Any,
    rows: Any,
    *,
    batch_size: int | None = None,
    description: str | None = None,
    fast_compile: bool = False,
) -> Any:
    """Applies `function(shared, batch)` to all rows, and concatenates each output as a NumPy array.

    The rows are padded to one of a few shapes, so other numbers of rows reuse the compiled program.

    Args:
      function: returns a pytree of arrays with one row per row of the batch. Functions that compare equal share their
        compiled code.
      shared: a pytree that is passed to every call.
      rows: a pytree of (n, ...) arrays, with n at least 1. Batches are distributed over all devices.
      batch_size: rows per batch on each device. The default is that of the device profile, or less for few rows.
      description: the label of a progress bar, or None for no bar.
      fast_compile: whether to compile faster, at a lower optimisation level.
    """
    rows = jax.tree.map(np.asarray, rows)
    row_count = len(jax.tree.leaves(rows)[0])
    if row_count == 0:
        raise InputError("There are no images to process: got 0 rows.")
    device_count = jax.device_count()
    batches_per_call, batch_size = _select_call_shape(row_count, batch_size)
    rows_per_step = device_count * batch_size
    rows_per_call = batches_per_call * rows_per_step
    if batches_per_call > 1 or device_count > 1:
        shared = sharding.replicate(shared)  # Transfers it once instead of at every call.
    compiled_function = _get_compiled_function(fast_compile)

    def dispatch_chunk(start: int) -> Any:
        # Copies of the last row pad the last chunk. The loop stops before the batches that hold only padding.
        row_indices = np.minimum(np.arange(start, start + rows_per_call), row_count - 1)
        indices = row_indices.reshape(batches_per_call, device_count, batch_size).swapaxes(0, 1)
        batches = jax.tree.map(lambda array: array[indices], rows)
        if device_count > 1:
            batches = sharding.shard_rows(batches)
        step_count = min(math.ceil((row_count - start) / rows_per_step), batches_per_call)
        return compiled_function(function, shared, batches, step_count)

    next_outputs = dispatch_chunk(0)
    results = jax.tree.map(lambda output: np.empty((row_count, *output.shape[3:]), output.dtype), next_outputs)
    starts = range(0, row_count, rows_per_call)
    for start in progress.make_bar(starts, description) if description else starts:
        outputs = next_outputs
        stop = min(start + rows_per_call, row_count)
        # Dispatch is asynchronous, so the device computes the next chunk while the host copies this one.
        if stop < row_count:
            next_outputs = dispatch_chunk(stop)
        for result, output in zip(jax.tree.leaves(results), jax.tree.leaves(outputs), strict=True):
            output_rows = np.asarray(output).swapaxes(0, 1).reshape(rows_per_call, *result.shape[1:])
            result[start:stop] = output_rows[: stop - start]
    return results


def _select_call_shape(row_count: int, batch_size: int | None) -> tuple[int, int]:
    """Returns the number of batches per compiled call and the batch size, given the caller's `batch_size` or None."""
    profile = device.get_profile()
    if not batch_size:
        batch_size = next((size for size in _SMALL_BATCH_SIZES if row_count <= size), profile.batch_size)
    # A CPU transfers no padding, so a single batch of the usual size shares the looping program.
    shares_loop = profile.is_host and batch_size == profile.batch_size
    return (_BATCHES_PER_CALL if row_count > batch_size or shares_loop else 1), batch_size


@functools.cache
def _get_compiled_function(fast_compile: bool) -> Any:
    compiler_options = device.get_profile().fast_compile_options if fast_compile else None
    return jax.jit(_map_batches, static_argnums=0, compiler_options=compiler_options)


def _map_batches(function: Callable[[Any, Any], Any], shared: Any, batches: Any, step_count: int) -> Any:
    """Applies `function` to the first `step_count` batches of (devices, batches_per_call, batch_size, ...) arrays.

    The outputs have the same three leading axes, and are replicated so that every process can read them.
    """
    batches_per_call = jax.tree.leaves(batches)[0].shape[1]

    def map_local_batches(replicated_arguments: tuple[Any, jax.Array], local_batches: Any) -> Any:
        shared, step_count = replicated_arguments
        jitted_function = jax.jit(function)  # Traced once, for both `eval_shape` and the loop.

        def compute_batch(index: Any) -> Any:
            batch = jax.tree.map(lambda array: array[0, index], local_batches)
            return jax.tree.map(lambda output: output[None, None], jitted_function(shared, batch))

        def store_batch(index: jax.Array, buffers: Any) -> Any:
            update = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index, axis=1)
            return jax.tree.map(update, buffers, compute_batch(index))

        if batches_per_call == 1:
            return compute_batch(0)
        initial_buffers = jax.tree.map(
            lambda output: jnp.zeros((1, batches_per_call, *output.shape[2:]), output.dtype),
            jax.eval_shape(compute_batch, 0),
        )
        return jax.lax.fori_loop(0, step_count, store_batch, initial_buffers)

    outputs = sharding.map_shards(map_local_batches, same_result=False)((shared, step_count), batches)
    return sharding.constrain_replicated(outputs)


def map_blocks(function: Callable[[jax.Array], jax.Array], rows: jax.Array, limit: int | None = None) -> jax.Array:
    """Computes a row-wise `function(rows)` in blocks of at most `limit` rows, inside a traced computation.

    If the number of rows is symbolic, as in `jax.export`, they form one block.
    """
    if jax.export.is_symbolic_dim(rows.shape[0]):
        return function(rows)
    row_count = len(rows)
    if row_count == 1:  # On a CPU, XLA's fused matrix product can be ten times slower with one row than with two.
        return function(jnp.repeat(rows, 2, axis=0))[:1]
    if limit is None or row_count <= limit:
        return function(rows)
    block_count = math.ceil(row_count / limit)
    block_size = math.ceil(row_count / block_count)

    def compute_block(index: jax.Array, result: jax.Array) -> jax.Array:
        start = index.astype(jnp.int32) * block_size  # 64-bit indices cannot be batched inside a 32-bit program.
        # Both operations clamp `start`, so the last block overlaps the previous one.
        block = jax.lax.dynamic_slice_in_dim(rows, start, block_size)
        return jax.lax.dynamic_update_slice_in_dim(result, function(block), start, 0)

    block_output = jax.eval_shape(function, rows[:block_size])
    initial_result = jnp.zeros((row_count, *block_output.shape[1:]), block_output.dtype)
    return jax.lax.fori_loop(0, block_count, compute_block, initial_result)
