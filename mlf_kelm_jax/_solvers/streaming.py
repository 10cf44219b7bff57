"""Ridge regression on a hidden layer H, from a stream of batches: β = (I/C + Hᵀ H)⁻¹ Hᵀ T.

Only Hᵀ H and Hᵀ T are kept, so memory does not grow with the number of rows. Each block of rows is sharded across all
devices, unless the layer's parameters are NumPy arrays.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mlf_kelm_jax._base import device, dtypes, linalg, sharding, validation
from mlf_kelm_jax._base.linalg import Array, matmul
from mlf_kelm_jax._base.targets import encode_targets, is_label_array, is_regression_target
from mlf_kelm_jax._solvers import dense
from mlf_kelm_jax.errors import InputError, TooLargeError

Batches = Iterable[tuple[ArrayLike, ...]]
# From its parameters and (rows, d) centred features to the (rows, nodes) hidden layer.
Layer = Callable[[Any, Any], Any]

# Batches are regrouped into blocks of this many rows, so that one compiled shape serves all.
_BLOCK_ROWS = 4096


class Ridge(NamedTuple):
    """β in the highest precision, its relative residual, and whether the targets were those of a regression."""

    beta: Array
    residual: Array
    is_regression: jax.Array


class _Block(NamedTuple):
    """Centred features, targets, and the (rows, 1) square roots of the rows' weights, which are 0 for padding."""

    features: Array
    targets: Array
    root_weights: Array


class _Sums(NamedTuple):
    """The (nodes, nodes) Hᵀ H, of which the lower half is valid, and the (k, nodes) Tᵀ H."""

    gram: Array
    target_products: Array


def validate_size(node_count: int, feature_count: int, node_name: str) -> None:
    """Raises `TooLargeError` for a layer that is too wide to solve for. The message calls its nodes `node_name`."""
    if node_count > dense.get_max_rows():
        raise TooLargeError(
            f"A streaming fit takes at most {dense.get_max_rows():,} {node_name} here, not {node_count:,}."
        )
    block_bytes = _BLOCK_ROWS * (16 * node_count + 12 * feature_count)
    required_bytes = 40 * node_count**2 + 12 * node_count * feature_count + block_bytes
    device.require_memory(required_bytes, f"A streaming fit with {node_count:,} {node_name}", f"Use fewer {node_name}.")


def preserve_x64_setting(batches: Batches) -> Batches:
    """Returns batches that are each generated under the current `jax_enable_x64`, whatever it is when they are read."""
    is_enabled = jax.dtypes.canonicalize_dtype(np.float64) == np.float64
    iterator, sentinel = iter(batches), object()

    def read_batch() -> Any:
        with jax.enable_x64(is_enabled):
            return next(iterator, sentinel)

    return itertools.takewhile(lambda batch: batch is not sentinel, (read_batch() for _ in itertools.count()))


@sharding.without_caller_mesh
def fit_ridge(layer: Layer, parameters: Any, mean: ArrayLike, batches: Batches, c: ArrayLike, dtype: np.dtype) -> Ridge:
    """Fits β for H = `layer(parameters, features - mean)`, with products in `dtype`. Call it under `jax.enable_x64`."""
    uses_numpy = linalg.is_numpy(parameters) and linalg.prefers_numpy()
    replicate = (lambda tree: tree) if uses_numpy else sharding.replicate
    parameters, is_regression = replicate(parameters), False
    sums: _Sums | None = None
    for block in _regroup_batches(batches, np.asarray(mean)):
        has_weight = block.root_weights[:, 0] != 0
        if not has_weight.any():
            continue
        is_regression = is_regression or bool(is_regression_target(block.targets))
        if sums is not None and (new_class_count := block.targets.shape[1] - len(sums.target_products)):
            padded = np.pad(jax.device_get(sums.target_products), [(0, new_class_count), (0, 0)])
            sums = sums._replace(target_products=replicate(padded))
        if uses_numpy:
            products = _multiply_block(layer, dtype, parameters, _Block(*(array[has_weight] for array in block)))
        else:
            # Waiting here keeps a fast source from queueing blocks without bound.
            jax.block_until_ready(sums)
            products = _multiply_sharded_block(layer, dtype, parameters, sharding.shard_rows(block))
        sums = _accumulate(sums, products)
    if sums is None:
        raise InputError("There is nothing to fit: the batches hold no rows, or none with a weight.")
    if uses_numpy:
        beta, residual = _solve_normal_equations(sums, np.asarray(c))
    else:
        beta, residual = _solve_normal_equations(sharding.to_local_device(sums), c)
    return Ridge(beta, residual, jnp.asarray(is_regression))


def _regroup_batches(batches: Batches, mean: np.ndarray) -> Iterator[_Block]:
    """Validates the batches, and yields their rows in padded blocks of one size."""
    block_size, filled_count, target_count = sharding.round_up_to_device_count(_BLOCK_ROWS), 0, 0
    block = _Block(None, None, None)
    for batch_index, batch in enumerate(batches):
        features, targets, root_weights = _validate_batch(batch, batch_index, target_count)
        # Labels may bring new classes at any time, but cannot follow a regression.
        if not target_count or (target_count > 1 and is_label_array(batch[1])):
            if filled_count:
                block = block._replace(targets=np.pad(block.targets, [(0, 0), (0, targets.shape[1] - target_count)]))
            target_count = targets.shape[1]
        if (features.shape[1], targets.shape[1]) != (len(mean), target_count):
            raise InputError(
                f"Batch {batch_index} has {features.shape[1]} features and {targets.shape[1]} targets, "
                f"not {len(mean)} and {target_count}."
            )
        start = 0
        while start < len(features):
            if not filled_count:
                block = _Block(*(np.zeros((block_size, width), mean.dtype) for width in (len(mean), target_count, 1)))
            count = min(len(features) - start, block_size - filled_count)
            source, destination = slice(start, start + count), slice(filled_count, filled_count + count)
            np.subtract(features[source], mean, out=block.features[destination], casting="same_kind")
            block.targets[destination], block.root_weights[destination] = targets[source], root_weights[source, None]
            start, filled_count = start + count, (filled_count + count) % block_size
            if not filled_count:
                yield block
    if filled_count:
        yield block


def _validate_batch(batch: Any, batch_index: int, min_class_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a batch's features, its targets as a matrix, and the square roots of its weights."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise InputError(
            "Each batch must be a pair of features and targets, or those and weights. For one batch, give [(x, t)]."
        )
    targets = encode_targets(batch[1], min_class_count)
    features, targets = map(np.asarray, validation.check_training_set(batch[0], targets, allow_empty=True))
    validation.check_finite(f"The features of batch {batch_index}", features)
    validation.check_finite(f"The targets of batch {batch_index}", targets)
    raw_weights = batch[2] if len(batch) == 3 else None
    weights = validation.check_weights(f"The weights of batch {batch_index}", raw_weights, len(features))
    return features, targets, np.ones(len(features)) if weights is None else np.sqrt(weights)


def _multiply_block(layer: Layer, dtype: np.dtype, parameters: Any, block: _Block) -> _Sums:
    with np.errstate(all="ignore"):
        hidden = linalg.get_namespace(block).asarray(layer(parameters, block.features) * block.root_weights, dtype)
    return _Sums(linalg.compute_gram(hidden), matmul((block.targets * block.root_weights).T.astype(dtype), hidden))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _multiply_sharded_block(layer: Layer, dtype: np.dtype, parameters: Any, block: _Block) -> _Sums:
    def multiply_shard(parameters: Any, shard: _Block) -> _Sums:
        return jax.lax.psum(_multiply_block(layer, dtype, parameters, shard), sharding.AXIS)

    return sharding.map_shards(multiply_shard, same_result=True)(parameters, block)


@functools.partial(linalg.jit_unless_numpy, donate_argnums=0)
def _accumulate(sums: _Sums | None, products: _Sums) -> _Sums:
    """Returns sums + products in the highest precision."""
    if sums is None:
        return jax.tree.map(lambda array: array.astype(dtypes.get_high_precision_dtype()), products)
    return jax.tree.map(lambda total, array: total + array, sums, products)


@linalg.jit_unless_numpy
def _solve_normal_equations(sums: _Sums, c: Array) -> tuple[Array, Array]:
    """Returns β and its relative residual."""
    right_side = sums.target_products.T
    matrix = sums.gram + linalg.get_namespace(sums).eye(len(sums.gram), dtype=sums.gram.dtype) / c
    beta = linalg.solve_positive_definite(matrix, right_side)
    return beta, linalg.compute_relative_norm(right_side - linalg.multiply_symmetric(matrix, beta), right_side)
