"""Augmentations and corruptions of (b, h, w, c) images with values from 0 to 1.

Each function takes a JAX random key, returns images of the same shape, and works under `jit`.

Example:
  >>> import jax, numpy as np
  >>> from mlf_kelm_jax import augment
  >>> white = np.ones((2, 8, 8, 1), np.float32)
  >>> round(float(jax.jit(augment.darken)(jax.random.key(0), white, 1.0).mean()), 1)  # One stop darker
  0.5
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._pixels import contrast, sampling

__all__ = ["darken", "distort", "jitter", "mirror", "motion_blur", "occlude", "spoil"]


class _AffineRange(NamedTuple):
    """The largest absolute parameters of a random affine map from output to input coordinates."""

    angle: float  # In radians.
    log_scale: float
    log_aspect_ratio: float
    shift: float  # As a fraction of the image's size.


# The geometry of `jitter` at strength 1.
_JITTER_RANGE = _AffineRange(angle=0.21, log_scale=0.11, log_aspect_ratio=0.04, shift=0.08)
# The largest absolute logarithm of `jitter`'s gamma at strength 1.
_JITTER_LOG_GAMMA = 0.4
# The geometry of `distort`: from a crop with no margin to one with a margin of 25%, rotated by up to 20°.
_CROP_RANGE = _AffineRange(angle=0.35, log_scale=0.38, log_aspect_ratio=0.14, shift=0.12)
# The mean logarithm of that scale. A negative one favours tight crops.
_CROP_MEAN_LOG_SCALE = -0.02

# The probability with which `distort` applies each effect at strength 1.
_SHADOW_PROBABILITY = 0.3
_OCCLUSION_PROBABILITY = 0.4
_BLUR_PROBABILITY = 0.4
_COLOUR_PROBABILITY = 0.6
_EXPOSURE_PROBABILITY = 0.4
# The cumulative probabilities with which `spoil` selects occlusion, blur and shadow. The remainder is exposure.
_CORRUPTION_CUMULATIVE_PROBABILITIES = (0.5, 0.8, 0.9)
# The strength of the `jitter` that `spoil` applies first.
_CORRUPTION_JITTER_STRENGTH = 0.5

# The range of half the side of a square with the occluder's area, as a fraction of the image's size.
_MILD_OCCLUDER_HALF_SIZE = (0.05, 0.2)
_SEVERE_OCCLUDER_HALF_SIZE = (0.12, 0.24)
# The maximum length of the motion blur, as a fraction of the image's size.
_MILD_BLUR_LENGTH = 0.25
_SEVERE_BLUR_LENGTH = 0.35
# The maximum standard deviation of the defocus, as a fraction of the image's size.
_MAX_DEFOCUS_SIGMA = 0.03
# The side of the random grid that is upsampled to a shadow. A larger one gives smaller patches.
_SHADOW_GRID_SIZE = 7
# The range of the change in exposure, in stops.
_EXPOSURE_STOPS = (-3, 1.5)
# Underexposure leaves an image at least this mean, in 8-bit grey levels.
_MIN_MEAN_LEVEL = 4
# The maximum amplitude of the sensor noise, in 8-bit grey levels.
_MAX_NOISE_LEVEL = 2.6
# The fraction of the colour-jittered images that become grey.
_GREYSCALE_PROBABILITY = 0.2
# The samples along the line that `motion_blur` averages.
_BLUR_TAP_COUNT = 15


def jitter(key: jax.Array, images: jax.Array, strength: float = 1.0) -> jax.Array:
    """Rotates (±12°), scales (±15%) and shifts (±8%) each image, and applies a gamma from 0.67 to 1.5."""
    return _apply_jitter(images, jax.random.uniform(key, (6, len(images)), images.dtype), strength)


def distort(key: jax.Array, images: jax.Array, strength: float = 1.0) -> jax.Array:
    """Imitates a camera and a detector: a random crop, shadows, occlusion, blur, colour jitter and exposure.

    Every image is cropped. Each other effect is applied with a probability that is proportional to `strength`.
    """
    batch_size = len(images)
    uniforms = _draw_uniforms(
        key, images.dtype, crop=(2, 5, batch_size), selection=(5, batch_size, 1, 1, 1), **_get_effect_shapes(images)
    )
    effects: list[tuple[float, Callable[[jax.Array], jax.Array]]] = [
        (_SHADOW_PROBABILITY, lambda x: _add_shadow(x, uniforms["shadow"], uniforms["shadow_grid"])),
        (_OCCLUSION_PROBABILITY, lambda x: _add_occluder(x, uniforms["occluder"], _MILD_OCCLUDER_HALF_SIZE)),
        (_BLUR_PROBABILITY, lambda x: _apply_blur(x, uniforms["blur"], _MILD_BLUR_LENGTH)),
        (_COLOUR_PROBABILITY, lambda x: _jitter_colour(x, uniforms["colour"])),
        (_EXPOSURE_PROBABILITY, lambda x: _change_exposure(x, uniforms["exposure"], uniforms["sensor_noise"])),
    ]
    # The sum of two uniform samples has a triangular distribution, which makes small changes likelier.
    images = _warp_randomly(images, uniforms["crop"].sum(0) - 1, _CROP_RANGE, _CROP_MEAN_LOG_SCALE)
    for (probability, apply_effect), selection in zip(effects, uniforms["selection"], strict=True):
        images = jnp.where(selection < probability * strength, apply_effect(images), images)
    return jnp.clip(images, 0, 1)


def spoil(key: jax.Array, images: jax.Array) -> jax.Array:
    """Applies a mild `jitter` and one severe corruption to each image: occlusion, blur, shadows or wrong exposure."""
    batch_size = len(images)
    uniforms = _draw_uniforms(
        key, images.dtype, jitter=(6, batch_size), selection=(batch_size, 1, 1, 1), **_get_effect_shapes(images)
    )
    images = _apply_jitter(images, uniforms["jitter"], _CORRUPTION_JITTER_STRENGTH)
    corrupted = [
        _add_occluder(images, uniforms["occluder"], _SEVERE_OCCLUDER_HALF_SIZE),
        _apply_blur(images, uniforms["blur"], _SEVERE_BLUR_LENGTH),
        _add_shadow(images, uniforms["shadow"], uniforms["shadow_grid"]),
    ]
    result = _change_exposure(images, uniforms["exposure"], uniforms["sensor_noise"])
    for bound, candidate in reversed(list(zip(_CORRUPTION_CUMULATIVE_PROBABILITIES, corrupted, strict=True))):
        result = jnp.where(uniforms["selection"] < bound, candidate, result)
    return jnp.clip(result, 0, 1)


def mirror(key: jax.Array, images: jax.Array, labels: jax.Array, mirrored: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Flips each image horizontally with probability 0.5, and returns the images and their new labels.

    `mirrored[label]` is the class of the flipped sign, or -1 for a class that is never flipped.
    """
    mirrored_labels = mirrored[labels]
    flip = jax.random.bernoulli(key, shape=labels.shape) & (mirrored_labels >= 0)
    return jnp.where(flip[:, None, None, None], images[:, :, ::-1], images), jnp.where(flip, mirrored_labels, labels)


def darken(key: jax.Array, images: jax.Array, strength: float) -> jax.Array:
    """Imitates low light: underexposes by `strength` stops, adds noise of one grey level, and rounds to 8 bits."""
    levels = 255 * images * 2.0**-strength + jax.random.normal(key, images.shape, images.dtype)
    return jnp.clip(jnp.round(levels), 0, 255) / 255


def occlude(key: jax.Array, images: jax.Array, strength: float) -> jax.Array:
    """Covers the fraction `strength` of each image with a square in the colour of one of its pixels."""
    position_key, colour_key = jax.random.split(key)
    batch_size, height, width, channel_count = images.shape
    size = strength**0.5
    centre_y, centre_x = (1 - size) * jax.random.uniform(position_key, (2, batch_size, 1, 1), images.dtype, -0.5, 0.5)
    y, x = sampling.make_centred_grid(images)
    is_covered = (jnp.abs(y / height - centre_y) < size / 2) & (jnp.abs(x / width - centre_x) < size / 2)
    pixel_indices = jax.random.randint(colour_key, (batch_size,), 0, height * width)
    colours = images.reshape(batch_size, -1, channel_count)[jnp.arange(batch_size), pixel_indices]
    return jnp.where(is_covered[..., None], colours[:, None, None], images)


def motion_blur(key: jax.Array, images: jax.Array, strength: float) -> jax.Array:
    """Averages each image along a line in a random direction, whose length is `strength` times the width."""
    angle = jax.random.uniform(key, (len(images), 1, 1), images.dtype, 0, jnp.pi)
    y, x = sampling.make_centred_grid(images)
    offsets = strength * images.shape[2] * jnp.linspace(-0.5, 0.5, _BLUR_TAP_COUNT, dtype=images.dtype)

    def shift_images(offset: jax.Array) -> jax.Array:
        return sampling.sample_bilinear(images, y + offset * jnp.sin(angle), x + offset * jnp.cos(angle))

    return jax.lax.map(shift_images, offsets).mean(0)


CORRUPTIONS: dict[str, Callable[[jax.Array, jax.Array, float], jax.Array]] = {
    "poor_light": darken,
    "occlusion": occlude,
    "motion_blur": motion_blur,
}


def _draw_uniforms(key: jax.Array, dtype: np.dtype, **shapes: tuple[int, ...]) -> dict[str, jax.Array]:
    """Returns independent samples from [0, 1) of each shape.

    They come from one call, because every call to the generator adds a loop to trace and to compile.
    """
    sizes = [math.prod(shape) for shape in shapes.values()]
    parts = jax.lax.split(jax.random.uniform(key, (sum(sizes),), dtype), sizes)
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def _get_effect_shapes(images: jax.Array) -> dict[str, tuple[int, ...]]:
    """Returns the shape of the uniform samples that each effect below takes."""
    batch_size, height, width, channel_count = images.shape
    per_image = (batch_size, 1, 1, 1)
    return {
        "shadow": (2, *per_image),
        "shadow_grid": (batch_size, _SHADOW_GRID_SIZE, _SHADOW_GRID_SIZE, 1),
        "occluder": (6 + channel_count, *per_image),
        "blur": (3, *per_image),
        "colour": (2 + channel_count, *per_image),
        "exposure": (2, *per_image),
        # The batch shares one noise field: one per image would cost as much as all the other effects.
        "sensor_noise": (1, height, width, channel_count),
    }


def _apply_jitter(images: jax.Array, uniforms: jax.Array, strength: float) -> jax.Array:
    """`jitter` with its (6, b) uniform samples given."""
    amounts = strength * (2 * uniforms - 1)
    gamma = jnp.exp(_JITTER_LOG_GAMMA * amounts[5, :, None, None, None])
    return _warp_randomly(images, amounts[:5], _JITTER_RANGE, 0.0) ** gamma


# `jit` on this function and the effects lets a program with both `distort` and `spoil` trace and lower each only once.
@jax.jit
def _warp_randomly(images: jax.Array, amounts: jax.Array, limits: _AffineRange, mean_log_scale: float) -> jax.Array:
    """Applies an affine map to each image. The (5, b) `amounts` are signed fractions of the `limits`."""
    angle = limits.angle * amounts[0]
    log_scale = limits.log_scale * amounts[1] + mean_log_scale
    log_aspect_ratio = limits.log_aspect_ratio * amounts[2]
    shift_y, shift_x = limits.shift * amounts[3:]
    scale_y, scale_x = jnp.exp(log_scale + log_aspect_ratio), jnp.exp(log_scale - log_aspect_ratio)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    matrices = jnp.array([[cos * scale_y, -sin * scale_x, shift_y], [sin * scale_y, cos * scale_x, shift_x]])
    return sampling.warp(images, jnp.moveaxis(matrices, 2, 0))


@jax.jit
def _add_shadow(images: jax.Array, uniforms: jax.Array, grid_uniforms: jax.Array) -> jax.Array:
    """Darkens random patches by 20% to 75%, with soft or hard edges, as trees do."""
    depth, hardness = uniforms
    # The inverse of the normal distribution function. The bound keeps a sample of 0 finite.
    grid = math.sqrt(2) * jax.lax.erf_inv(jnp.maximum(2 * grid_uniforms - 1, jnp.finfo(images.dtype).eps - 1))
    field = jax.image.resize(grid, (*images.shape[:3], 1), "cubic")
    return images * (1 - (0.2 + 0.55 * depth) * jax.nn.sigmoid((1 + 9 * hardness) * field))


@jax.jit
def _add_occluder(images: jax.Array, uniforms: jax.Array, half_size_range: tuple[float, float]) -> jax.Array:
    """Draws a rotated rectangle, whose aspect ratio runs from a sticker's 1 to a pole's 11."""
    size, elongation, rotation, centre_y, centre_x, brightness, *channel_gains = uniforms
    height, width = images.shape[1:3]
    grid_y, grid_x = sampling.make_centred_grid(images)
    y = grid_y[..., None] / height - 0.8 * (centre_y - 0.5)
    x = grid_x[..., None] / width - 0.8 * (centre_x - 0.5)
    cos, sin = jnp.cos(jnp.pi * rotation), jnp.sin(jnp.pi * rotation)
    major_offset, minor_offset = cos * y - sin * x, sin * y + cos * x

    min_half_size, max_half_size = half_size_range
    half_size = min_half_size + (max_half_size - min_half_size) * size
    stretch = jnp.exp(1.2 * elongation**2)
    is_covered = (jnp.abs(major_offset) < half_size * stretch) & (jnp.abs(minor_offset) < half_size / stretch)
    # From black to 2.2 times the image's mean, with each channel varied by ±25%.
    colour = images.mean((1, 2, 3), keepdims=True) * 2.2 * brightness * (0.75 + 0.5 * jnp.concatenate(channel_gains, 3))
    return jnp.where(is_covered, jnp.minimum(colour, 1), images)


@jax.jit
def _apply_blur(images: jax.Array, uniforms: jax.Array, max_length: float) -> jax.Array:
    """Applies a linear motion blur and a Gaussian defocus, as one product in the frequency domain."""
    length, direction, defocus = uniforms
    height, width = images.shape[1:3]
    # In cycles per image.
    frequency_y = np.fft.fftfreq(height, 1 / height).astype(images.dtype)[None, None, :, None]
    frequency_x = np.fft.rfftfreq(width, 1 / width).astype(images.dtype)[None, None, None, :]
    frequency_along_motion = jnp.sin(jnp.pi * direction) * frequency_y + jnp.cos(jnp.pi * direction) * frequency_x
    motion_response = jnp.sinc(max_length * length * frequency_along_motion)
    sigma = _MAX_DEFOCUS_SIGMA * defocus**2
    defocus_response = jnp.exp(-2 * (jnp.pi * sigma) ** 2 * (frequency_y**2 + frequency_x**2))

    spectra = jnp.fft.rfft2(jnp.moveaxis(images, 3, 1))
    blurred = jnp.fft.irfft2(spectra * (motion_response * defocus_response).astype(spectra.dtype), (height, width))
    return jnp.clip(jnp.moveaxis(blurred, 1, 3), 0, 1)


def _jitter_colour(images: jax.Array, uniforms: jax.Array) -> jax.Array:
    """Changes the gamma (0.55 to 1.5), the white balance (±15%) and the saturation (up to 1.6 times)."""
    tone, saturation, *channel_gains = uniforms
    images = jnp.maximum(images, 1e-4) ** jnp.exp(tone - 0.6) * (0.85 + 0.3 * jnp.concatenate(channel_gains, 3))
    if images.shape[3] != 3:
        return images
    grey = contrast.to_grey(images)
    saturation_gain = jnp.where(saturation < _GREYSCALE_PROBABILITY, 0, 1.6 * saturation)
    return jnp.clip(grey + saturation_gain * (images - grey), 0, 1)


@jax.jit
def _change_exposure(images: jax.Array, uniforms: jax.Array, noise_uniforms: jax.Array) -> jax.Array:
    """Changes the exposure, adds sensor noise and rounds to 8-bit levels. The result is not clipped."""
    exposure, noise_amplitude = uniforms
    min_stops, max_stops = _EXPOSURE_STOPS
    gain = 255 * 2 ** (min_stops + (max_stops - min_stops) * exposure)
    gain = jnp.maximum(gain, _MIN_MEAN_LEVEL / (images.mean((1, 2, 3), keepdims=True) + 1 / 255))
    noise = _MAX_NOISE_LEVEL * noise_amplitude * (2 * noise_uniforms - 1)
    return jnp.round(gain * images + noise) / 255
