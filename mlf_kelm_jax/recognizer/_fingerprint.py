"""Identifies a custom module by the features that it computes, since a model file contains no code."""

from typing import Any

import flax
import flax.linen as nn
import jax
import numpy as np

from mlf_kelm_jax import features
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.recognizer._model import Recognizer

# The largest relative error between saved and recomputed probe features. It allows for another device's rounding.
_PROBE_TOLERANCE = 0.01


def compute_probe_features(module: nn.Module, variables: Any, image_format: ImageFormat) -> np.ndarray:
    """Returns the (d,) features of the probe image. That image is part of the file format, and must not change."""
    y, x, channel = np.indices(image_format.shape)
    probe_image = ((5 * y * y + 11 * x + 3 * x * y + 80 * channel) % 256).astype(np.uint8)
    with jax.default_matmul_precision("highest"):
        probe_features = features.extract(module, variables, probe_image[None], progress=False).features[0]
    # NaN compares unequal to itself, which would make the model impossible to load.
    return np.nan_to_num(probe_features.astype(np.float32), posinf=0, neginf=0)


def describe_mismatch(model: Recognizer, saved_probe: np.ndarray) -> str | None:
    """Returns how `model.network` differs from the module that computed `saved_probe`, or None if it does not."""
    try:
        probe = compute_probe_features(model.network, model.variables, model.image_format)
    except (flax.errors.FlaxError, TypeError, ValueError) as error:
        return f"it cannot run with the saved variables. {error}"
    if probe.shape != saved_probe.shape:
        return f"it computes {probe.size:,} features, not {saved_probe.size:,}."
    if not np.linalg.norm(probe - saved_probe) <= _PROBE_TOLERANCE * np.linalg.norm(saved_probe):
        return "it computes different features from the same variables. Check its settings and its code."
    return None
