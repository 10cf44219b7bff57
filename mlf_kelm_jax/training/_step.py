"""The compiled part of training: the initial state, and a run of optimiser steps with their augmentation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mlf_kelm_jax import augment
from mlf_kelm_jax._base import device, flax_adapters, sharding
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.training._objective import Objective
from mlf_kelm_jax.training._optimizer import make_optimizer

# The values folded into a step's key for each consumer of randomness. The jitter uses the step's key itself.
_MIRROR_STREAM = 1
_DISTORTION_STREAM = 2
_NETWORK_STREAM = 3
_GENERATOR_STREAM = 4


class TrainState(NamedTuple):
    """The carry of the loop. `collections` holds the non-parameter variables, and `loss_sum` covers the epoch."""

    params: Any
    collections: Any
    optimizer_state: Any
    loss_sum: jax.Array


class TrainingData(NamedTuple):
    """The arguments of `train` from which batches are made, as a pytree."""

    images: Any
    labels: Any
    mirrored_labels: Any
    generate: jax.tree_util.Partial | None


@functools.partial(jax.jit, static_argnums=(0, 1))
def initialise_state(
    objective: Objective, steps_per_epoch: int, example_images: jax.Array, pretrained: dict[str, jax.Array]
) -> TrainState:
    """Returns the state before the first step. `pretrained` replaces initial variables, by key path."""

    def select_value(key_path: tuple[Any, ...], initial_value: jax.Array) -> jax.Array:
        value = pretrained.get(flax_adapters.format_key_path(key_path), initial_value)
        return jnp.asarray(value, initial_value.dtype)

    collections = jax.tree.map_with_path(select_value, objective.initialise_variables(example_images))
    params = collections.pop("params")
    optimizer_state = make_optimizer(objective.settings, steps_per_epoch).init(params)
    return TrainState(params, collections, optimizer_state, jnp.zeros((), jnp.float32))


@jax.jit
def call_generator(generate: Any, key: jax.Array) -> tuple[jax.Array, Any]:
    """Returns `generate(key)`. The validation and the step share this function's trace."""
    return generate(key)


@functools.cache
def compile_steps() -> Callable[..., TrainState]:
    """Returns the jitted `_run_steps`. It is lazy because reading the device profile initialises the backend."""
    return jax.jit(
        _run_steps, static_argnums=0, donate_argnums=1, compiler_options=device.get_profile().deterministic_options
    )


def _run_steps(
    objective: Objective,
    state: TrainState,
    data: TrainingData,
    batch_indices: jax.Array,
    epoch: int,
    start_step: int,
    stop_step: int,
) -> TrainState:
    """Runs steps `start_step` to `stop_step - 1` of an epoch, whose `batch_indices` have shape (steps, batch size)."""
    optimizer = make_optimizer(objective.settings, len(batch_indices))
    epoch_key = jax.random.fold_in(jax.random.key(objective.settings.seed), epoch)

    def run_step(step_index: jax.Array, state: TrainState) -> TrainState:
        indices = sharding.constrain_sharded(batch_indices[step_index])
        step_key = jax.random.fold_in(epoch_key, step_index)
        batch = _make_batch(objective, data, indices, step_key)
        network_key = jax.random.fold_in(step_key, _NETWORK_STREAM)
        (loss, collections), gradients = _compute_parallel_gradients(objective, state, batch, network_key)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, state.params)
        params = optax.apply_updates(state.params, updates)
        return TrainState(params, collections, optimizer_state, state.loss_sum + loss)

    return jax.lax.fori_loop(start_step, stop_step, run_step, state)


def _make_batch(objective: Objective, data: TrainingData, indices: jax.Array, key: jax.Array) -> tuple[jax.Array, Any]:
    """Returns the augmented images and the labels of the examples at `indices`, followed by any generated ones."""
    settings = objective.settings
    images = contrast.to_unit_range(data.images[indices])
    labels = jax.tree.map(lambda leaf: leaf[indices], data.labels)
    if data.generate:
        generated_images, generated_labels = call_generator(data.generate, jax.random.fold_in(key, _GENERATOR_STREAM))
        generated = contrast.to_unit_range(generated_images), generated_labels
        combined = jax.tree.map(lambda *parts: jnp.concatenate(parts), (images, labels), generated)
        images, labels = jax.tree.map(sharding.constrain_sharded, jax.lax.optimization_barrier(combined))
    if data.mirrored_labels is not None:
        images, labels = augment.mirror(jax.random.fold_in(key, _MIRROR_STREAM), images, labels, data.mirrored_labels)
    if settings.jitter:
        images = augment.jitter(key, images, settings.jitter)
    if settings.distortion:
        images = augment.distort(jax.random.fold_in(key, _DISTORTION_STREAM), images, settings.distortion)
    # Without the barrier, XLA recomputes the augmentation in each of its consumers.
    return jax.lax.optimization_barrier((images, labels))


def _compute_parallel_gradients(objective: Objective, state: TrainState, batch: Any, key: jax.Array) -> Any:
    """Returns `Objective.compute_gradients` of the full batch, which is sharded over all devices."""
    if not objective.is_built_in:
        # The compiler partitions the work, so a custom module or loss sees the full batch and needs no collectives.
        batch = jax.tree.map(sharding.constrain_sharded, batch)
        return sharding.constrain_replicated(objective.compute_gradients(state.params, state.collections, batch, key))

    def average_shard_gradients(replicated: Any, local_batch: Any) -> Any:
        params, collections, key = replicated
        local_result = objective.compute_gradients(params, collections, local_batch, key, sharding.AXIS)
        return jax.lax.pmean(local_result, sharding.AXIS)

    return sharding.map_shards(average_shard_gradients, same_result=True)((state.params, state.collections, key), batch)
