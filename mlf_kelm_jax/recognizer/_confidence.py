"""Converts kernel ELM scores to probabilities, and flags out-of-distribution and ambiguous inputs as unknown."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# The novelty of scores that are split evenly between two classes.
TWO_CLASS_TIE_NOVELTY = 0.5
# The weight in the novelty of the squared distance to the nearest centre. A larger one flags more distant inputs.
_DISTANCE_WEIGHT = 0.25
# The cap on the probability of any class for an input that is flagged as unknown.
MAX_UNKNOWN_CONFIDENCE = 0.4
# The height and width to which `is_featureless` downsamples an image, which averages out fine noise.
_COARSE_SIZE = 12
# A downsampled image with a lower standard deviation is blank. GTSRB's faintest training signs have twice this.
_MIN_COARSE_STD = 1 / 255
# An image that keeps less of its variance when downsampled is noise. GTSRB's training signs keep at least 0.4.
_MIN_COARSE_VARIANCE_FRACTION = 0.25

# A NumPy array, or a JAX array that may be traced.
Array = Any


class Calibration(NamedTuple):
    """The parameters that convert scores and novelty to probabilities and the unknown flag.

    `fitting._calibration` sets them, and `_serialization.CALIBRATION_KEYS` names them in a model file.

    Attributes:
      temperature: the divisor of the scores in the softmax.
      threshold: the novelty above which an input is unknown.
      floor: the sum of scores below which an input is unknown regardless of its novelty, or None.
      false_alarms: the fraction of validation signs that were flagged as unknown, or None if it was not recorded.
      min_confidence: the highest probability below which an input is unknown regardless of its novelty, or None.
    """

    temperature: float
    threshold: float
    floor: float | None = None
    false_alarms: float | None = None
    min_confidence: float | None = None


def compute_novelty(scores: Array, distances: Array) -> Array:
    """Returns the (n,) out-of-distribution score of (n, k) `scores` and (n,) squared nearest-centre `distances`.

    It is a weighted sum of that distance, which grows far from the training samples, and the squared distance from
    `scores` to the nearest one-hot target, which grows between classes.
    """
    return _DISTANCE_WEIGHT * distances + (scores * scores).sum(1) - 2 * scores.max(1) + 1


def is_featureless(images: jax.Array) -> jax.Array:
    """Returns whether each of the (b, size, size, c) `images`, with values from 0 to 1, is blank or fine noise."""
    batch_size, size, _, channel_count = images.shape
    window_size = max(size // _COARSE_SIZE, 1)
    cell_count = size // window_size
    cropped = images[:, : cell_count * window_size, : cell_count * window_size]
    centred = cropped - cropped.mean((1, 2), keepdims=True)
    coarse = centred.reshape(batch_size, cell_count, window_size, cell_count, window_size, channel_count).mean((2, 4))

    variance = jnp.mean(centred**2, (1, 2, 3))
    coarse_variance = jnp.mean(coarse**2, (1, 2, 3))
    return coarse_variance < jnp.maximum(_MIN_COARSE_STD**2, _MIN_COARSE_VARIANCE_FRACTION * variance)


def add_non_sign_penalty(
    calibration: Calibration | None, novelty: jax.Array, scores: jax.Array, images: jax.Array
) -> jax.Array:
    """Returns `novelty`, raised above the threshold where an image is featureless or its scores sum below `floor`."""
    is_non_sign = is_featureless(images)
    if calibration is None:
        return novelty + is_non_sign
    if calibration.floor is not None:
        is_non_sign |= scores.sum(1) < calibration.floor
    penalty = jnp.where(is_non_sign, jnp.maximum(calibration.threshold, 1), 0)
    return novelty + penalty.astype(novelty.dtype)


def compute_softmax(calibration: Calibration, scores: Array) -> Array:
    """Returns the (n, k) probabilities of the classes, given that each input is of one of them."""
    xp = scores.__array_namespace__()
    relative_probabilities = xp.exp((scores - scores.max(1, keepdims=True)) / calibration.temperature)
    return relative_probabilities / relative_probabilities.sum(1, keepdims=True)


def is_unknown(calibration: Calibration, scores: Array, novelty: Array) -> Array:
    """Returns whether each input is out of distribution, or too close to a second class."""
    is_ood = novelty > calibration.threshold
    if calibration.min_confidence is None:
        return is_ood
    return is_ood | (compute_softmax(calibration, scores).max(1) < calibration.min_confidence)


def compute_probabilities(calibration: Calibration, scores: Array, novelty: Array) -> Array:
    """Returns the (n, k) class probabilities. Those of an unknown input are scaled down, and may sum to less than 1."""
    xp = scores.__array_namespace__()
    probabilities = compute_softmax(calibration, scores)
    max_probability = probabilities.max(1)
    capped_probability = xp.minimum(max_probability, MAX_UNKNOWN_CONFIDENCE)
    confidence = xp.where(is_unknown(calibration, scores, novelty), capped_probability, max_probability)
    return probabilities / max_probability[:, None] * confidence[:, None]


def compute_calibration_error(confidences: np.ndarray, correct: np.ndarray, bins: int = 15) -> float:
    """Returns the expected calibration error: the weighted mean of |confidence - accuracy| over equal-width bins."""
    bin_indices = np.minimum((confidences * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_indices, confidences - correct)).sum() / len(correct))
