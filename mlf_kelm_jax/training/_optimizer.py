"""Builds the Optax optimiser that `Settings` describe."""

from typing import Any

import jax
import optax

from mlf_kelm_jax._base import flax_adapters
from mlf_kelm_jax.training._settings import Settings

# The warm-up takes the total number of steps divided by this.
_WARMUP_STEP_DIVISOR = 20
# The warm-up starts at the peak learning rate divided by this.
_INITIAL_RATE_DIVISOR = 100
_SGD_MOMENTUM = 0.9
# The root mean square of Muon's updates. It is about AdamW's, so that one learning rate suits both.
_MUON_UPDATE_RMS = 0.2
# The output layers of the classifier and of the spatial transformer, which Muon leaves to Adam.
_OUTPUT_LAYER_NAMES = frozenset({"softmax", "affine"})


def make_optimizer(settings: Settings, steps_per_epoch: int) -> optax.GradientTransformation:
    """Returns the optimiser, with its learning rate schedule and its weight decay."""
    total_steps = settings.epochs * steps_per_epoch
    schedule = optax.warmup_cosine_decay_schedule(
        init_value=settings.learning_rate / _INITIAL_RATE_DIVISOR,
        peak_value=settings.learning_rate,
        warmup_steps=total_steps // _WARMUP_STEP_DIVISOR,
        decay_steps=total_steps,
    )
    if settings.optimizer == "adamw":
        return optax.adamw(schedule, weight_decay=settings.weight_decay, mask=_make_kernel_mask)
    weight_decay = optax.add_decayed_weights(settings.weight_decay, _make_kernel_mask)
    if settings.optimizer == "sgd":
        return optax.chain(weight_decay, optax.sgd(schedule, _SGD_MOMENTUM))
    # Muon's weight decay skips the kernels that it leaves to Adam, so the decay and the schedule are chained after
    # it. A learning rate of -1 makes it return the unscaled direction.
    muon_direction = optax.contrib.muon(
        -1.0,
        muon_weight_dimension_numbers=lambda params: jax.tree.map_with_path(_get_muon_dimensions, params),
        consistent_rms=_MUON_UPDATE_RMS,
    )
    return optax.chain(muon_direction, weight_decay, optax.scale_by_learning_rate(schedule))


def _make_kernel_mask(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: flax_adapters.format_key_path(path).endswith("kernel"), params)


def _get_muon_dimensions(key_path: tuple[Any, ...], parameter: jax.Array) -> Any:
    """Returns the axes by which Muon reshapes a hidden kernel to a matrix, or None for a parameter left to Adam."""
    names = flax_adapters.format_key_path(key_path).split("/")
    if not names[-1].endswith("kernel") or parameter.ndim < 2 or _OUTPUT_LAYER_NAMES.intersection(names):
        return None
    output_axis = parameter.ndim - 1
    return optax.contrib.MuonDimensionNumbers(tuple(range(output_axis)), output_axis)
