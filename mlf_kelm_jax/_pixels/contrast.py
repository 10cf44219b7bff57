"""Value ranges and contrast normalisation of (b, h, w, c) images."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax.errors import InputError

# Regularises each standard deviation, so that a constant image is normalised to zeros.
_STD_EPSILON = 1 / 255
# How far a float pixel may lie outside [0, 1], to allow for rounding.
_RANGE_TOLERANCE = 0.01
# The image's size divided by the standard deviation of the local Gaussian window. A larger value is more local.
_SIZE_PER_SIGMA = 12
# Smaller Gaussian weights are set to zero, because their products would be denormal numbers, which are slow.
_MIN_GAUSSIAN_WEIGHT = 1e-8
# ITU-R BT.601, as in Pillow.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def to_unit_range(images: jax.Array) -> jax.Array:
    """Scales uint8 `images` to floats from 0 to 1. Floats are returned unchanged."""
    if images.dtype == jnp.uint8:
        return images.astype(jnp.float32) / 255
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(f"Images must be uint8 or floats from 0 to 1, not {images.dtype}.")
    return images


def check_range(images: np.ndarray) -> None:
    """Raises `InputError` unless `images` is uint8 or has all its values in [0, 1], up to rounding."""
    if images.dtype == np.uint8 or not images.size:
        return
    if not -_RANGE_TOLERANCE <= images.min() <= images.max() <= 1 + _RANGE_TOLERANCE:
        raise InputError(
            f"Images must be uint8 or floats from 0 to 1, not {images.dtype} from {images.min()} to {images.max()}."
        )


def to_grey(images: jax.Array) -> jax.Array:
    """Returns the (b, h, w, 1) luma of RGB `images`."""
    return jnp.sum(images * _LUMA_WEIGHTS[None, None, None], 3, keepdims=True)


def to_signed_range(images: jax.Array) -> jax.Array:
    """Maps [0, 1] to [-1, 1], without contrast normalisation."""
    return 2 * images - 1


def standardise_globally(images: jax.Array) -> jax.Array:
    """Normalises each image to zero mean and unit variance."""
    axes = (1, 2, 3)
    return (images - images.mean(axes, keepdims=True)) / (images.std(axes, keepdims=True) + _STD_EPSILON)


def normalise_locally(images: jax.Array) -> jax.Array:
    """Subtracts the Gaussian local mean, and divides by the local standard deviation or, if larger, its image mean."""
    residuals = images - _blur_planes(_average_channels(images))[..., None]
    local_std = jnp.sqrt(_blur_planes(_average_channels(residuals**2)) + _STD_EPSILON**2)
    return residuals / jnp.maximum(local_std, local_std.mean((1, 2), keepdims=True))[..., None]


def _average_channels(images: jax.Array) -> jax.Array:
    """Returns `images.mean(3)` as a sum of slices, which a CPU computes faster than a reduction over a short axis."""
    first, *others = (images[..., channel] for channel in range(images.shape[3]))
    return sum(others, first) / images.shape[3]


def _blur_planes(planes: jax.Array) -> jax.Array:
    """Applies a Gaussian blur to (b, h, w) `planes`."""
    y_weights, x_weights = (jnp.asarray(_make_blur_matrix(length), planes.dtype) for length in planes.shape[1:])
    return jnp.einsum("ih,jw,bhw->bij", y_weights, x_weights, planes)


def _make_blur_matrix(length: int) -> np.ndarray:
    """Returns the (length, length) Gaussian weights along one axis. Each row sums to 1, also at the borders."""
    offsets = np.arange(length)[:, None] - np.arange(length)
    weights = np.exp(-0.5 * (offsets / (length / _SIZE_PER_SIGMA)) ** 2)
    weights[weights < _MIN_GAUSSIAN_WEIGHT] = 0
    return weights / weights.sum(1, keepdims=True)


# By the value of a network's `contrast` setting.
METHODS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "none": to_signed_range,
    "standard": standardise_globally,
    "local": normalise_locally,
}
