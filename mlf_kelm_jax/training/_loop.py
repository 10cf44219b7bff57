"""The loop over epochs, which runs on the host."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from mlf_kelm_jax._base import flax_adapters, progress, sharding
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.training import _checkpoint, _objective, _step, _validation
from mlf_kelm_jax.training._objective import Loss, Objective
from mlf_kelm_jax.training._settings import Settings

# Steps in one compiled call. They share scratch memory, which a CPU is slow to map again. The progress bar and the
# check for divergence run between calls.
_STEPS_PER_CALL = 64
_log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """The result of `train`.

    Attributes:
      variables: the module's variables, for its `apply` and for `features.extract`.
      losses: the mean loss of each epoch.
      seconds: the total time of all epochs, including those restored from a checkpoint.
      resumed: whether any epoch was restored from a checkpoint.
    """

    variables: dict[str, Any]
    losses: list[float]
    seconds: float
    resumed: bool


@sharding.without_caller_mesh
def train(
    network: nn.Module,
    images: np.ndarray,
    labels: Any,
    settings: Settings,
    *,
    loss: Loss | None = None,
    checkpoint_dir: str | Path | None = None,
    mirrored: Sequence[int] | None = None,
    start: Mapping[str, Any] | None = None,
    renew: Callable[[int], tuple[np.ndarray, Any]] | None = None,
    generate: Callable[[jax.Array], tuple[jax.Array, Any]] | None = None,
) -> Trained:
    """Trains a Linen module, sharding each batch over all devices. The result does not depend on the device count.

    The module receives floats in [0, 1]. A parameter of its `__call__` that is named `train`, `training`,
    `is_training`, `deterministic` or `use_running_average` is set to training mode. Dropout gets a new key at every
    step, and mutable collections such as "batch_stats" are updated.

    Args:
      network: any Linen module.
      images: (n, h, w, c), uint8 or floats in [0, 1].
      labels: (n,) class indices. With a custom `loss`, any pytree of arrays that have n rows.
      settings: the hyperparameters. `jitter` and `distortion` warp the images but not the labels, so they do not suit
        labels that hold coordinates.
      loss: `loss(outputs, labels)` returns a batch's loss, as a scalar or as an array that is averaged. The default is
        the softmax cross-entropy of (batch, classes) logits.
      checkpoint_dir: the directory in which the state is saved after each epoch. A resumed run reaches the same weights
        as an uninterrupted one. The file name is a digest of the module, the loss, the settings and the data, so no
        other run loads it.
      mirrored: for each class, the class of its mirror image or -1. It enables `augment.mirror`.
      start: pretrained variables to fine-tune. A layer named "softmax" is reinitialised. So is any variable that
        `start` lacks or has in another shape, with a warning.
      renew: `renew(epoch)` returns the images and labels of each epoch after epoch 0, in the shapes of `images` and
        `labels`. The checkpoint's digest covers only the data of epoch 0, which must therefore determine the rest.
      generate: `generate(key)` returns additional images and labels, which are appended to every batch. It is compiled
        into the step. The arrays bound in a `jax.tree_util.Partial` stay on the device.

    Raises:
      InputError: if the labels or the settings do not suit the module or the loss, or if training diverges.

    Example:
      >>> import flax.linen as nn, numpy as np
      >>> from mlf_kelm_jax import training
      >>> images = np.random.default_rng(0).random((16, 2, 2, 1), np.float32)
      >>> settings = training.Settings(epochs=30, batch_size=8, learning_rate=0.1)
      >>> trained = training.train(nn.Dense(1), images, 1 - images, settings, loss=lambda out, t: (out - t) ** 2)
      >>> trained.losses[-1] < 0.01
      True
    """
    flax_adapters.require_linen(network, "Training")
    objective = Objective(flax_adapters.Static(network), flax_adapters.Static(loss), settings)
    images, labels = _validation.convert_examples(objective, images, labels)
    _validation.validate_examples(objective, (images, labels), mirrored)
    batch_size = min(settings.batch_size, len(images))
    _validation.validate_device_split("A batch", batch_size)
    steps_per_epoch = len(images) // batch_size
    if not objective.is_built_in:
        digest = _objective.compute_program_digest(objective, images[:batch_size], labels)
        objective = dataclasses.replace(objective, program_digest=digest)

    generator, generated_sample = None, None
    if generate:
        generator = generate if isinstance(generate, jax.tree_util.Partial) else jax.tree_util.Partial(generate)
        generated_sample = jax.device_get(_step.call_generator(generator, jax.random.key(0)))
        _validation.validate_generated_shapes(generated_sample, (images, labels))
        _validation.validate_examples(objective, generated_sample, mirrored)
    mirrored_labels = None if mirrored is None else np.asarray(mirrored, np.int32)
    start = jax.device_get(start)

    checkpoint_path = None
    if checkpoint_dir:
        inputs = images, labels, mirrored_labels, start, generator, generated_sample
        checkpoint_path = _checkpoint.compute_checkpoint_path(checkpoint_dir, objective, inputs)
    state, losses, seconds = _restore_or_initialise(objective, steps_per_epoch, images[:1], start, checkpoint_path)
    resumed = bool(losses)

    state, data = sharding.replicate((state, _step.TrainingData(images, labels, mirrored_labels, generator)))
    completed_steps, total_steps = len(losses) * steps_per_epoch, settings.epochs * steps_per_epoch
    with progress.make_bar(
        label="Training", initial=completed_steps, total=total_steps, unit="step", show=completed_steps < total_steps
    ) as progress_bar:
        for epoch in range(len(losses), settings.epochs):
            start_time = time.perf_counter()
            if renew and epoch:
                renewed = _validation.convert_examples(objective, *renew(epoch))
                _validation.validate_renewed_shapes(renewed, (images, labels))
                _validation.validate_examples(objective, renewed, mirrored)
                images, labels = renewed
                data = sharding.replicate(_step.TrainingData(images, labels, mirrored_labels, generator))
            indices = _sample_epoch_indices(len(images), labels, settings, epoch)
            batch_indices = indices[: steps_per_epoch * batch_size].reshape(steps_per_epoch, batch_size)
            state, mean_loss = _run_epoch(objective, state, data, batch_indices, epoch, progress_bar)
            losses.append(mean_loss)
            seconds += time.perf_counter() - start_time
            if checkpoint_path:
                _checkpoint.save_checkpoint(checkpoint_path, _checkpoint.Checkpoint(state, losses, seconds))
    return Trained(sharding.to_local_device({"params": state.params, **state.collections}), losses, seconds, resumed)


def _restore_or_initialise(
    objective: Objective,
    steps_per_epoch: int,
    example_images: np.ndarray,
    start: Mapping[str, Any] | None,
    checkpoint_path: Path | None,
) -> _checkpoint.Checkpoint:
    """Returns the checkpoint at `checkpoint_path`, or the initial state with no losses."""
    pretrained = {}
    if start is not None:
        variable_shapes = jax.eval_shape(objective.initialise_variables, example_images)
        pretrained = _validation.select_pretrained_variables(start, variable_shapes)
    initialise_state = functools.partial(_step.initialise_state, objective, steps_per_epoch, example_images, pretrained)
    checkpoint = _checkpoint.load_checkpoint(checkpoint_path, initialise_state)
    if checkpoint is None:
        return _checkpoint.Checkpoint(initialise_state(), [], 0.0)
    _log.info(
        "Resuming after epoch %d of %d from %s", len(checkpoint.losses), objective.settings.epochs, checkpoint_path
    )
    return checkpoint


def _run_epoch(
    objective: Objective,
    state: _step.TrainState,
    data: _step.TrainingData,
    batch_indices: np.ndarray,
    epoch: int,
    progress_bar: Any,
) -> tuple[_step.TrainState, float]:
    """Returns the state after one step per row of `batch_indices`, and the mean loss. It donates `state`."""
    settings, step_count = objective.settings, len(batch_indices)
    device_indices = sharding.replicate(batch_indices.astype(np.int32))
    state = state._replace(loss_sum=sharding.replicate(np.zeros((), np.float32)))
    for start_step in range(0, step_count, _STEPS_PER_CALL):
        stop_step = min(start_step + _STEPS_PER_CALL, step_count)
        state = _step.compile_steps()(objective, state, data, device_indices, epoch, start_step, stop_step)
        mean_loss = float(state.loss_sum) / stop_step
        if not math.isfinite(mean_loss):
            advice = ", and check that the loss and the labels are finite" if objective.has_custom_loss else ""
            raise InputError(
                f"Training diverged in epoch {epoch + 1}. "
                f"Lower the learning_rate from {settings.learning_rate}{advice}."
            )
        progress_bar.set_postfix_str(f"epoch {epoch + 1}/{settings.epochs}, loss {mean_loss:.4f}", refresh=False)
        progress_bar.update(stop_step - start_step)
    return state, mean_loss


def _sample_epoch_indices(image_count: int, labels: Any, settings: Settings, epoch: int) -> np.ndarray:
    """Returns the `image_count` shuffled indices of an epoch's examples.

    With `settings.balance`, an image's weight is its class's size to the power of -balance. Systematic sampling then
    selects each image its expected number of times, to within one.
    """
    rng = np.random.default_rng([settings.seed, epoch])
    permutation = rng.permutation(image_count)
    if not settings.balance:
        return permutation
    class_sizes = np.bincount(labels)
    cumulative_weights = np.cumsum(class_sizes[labels[permutation].astype(int)] ** -float(settings.balance))
    sample_points = (np.arange(image_count) + 0.5) * cumulative_weights[-1] / image_count
    return rng.permutation(permutation[np.searchsorted(cumulative_weights, sample_points)])
