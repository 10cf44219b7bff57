"""Renders synthetic photographs of drawings in four stages: geometry, material, scene composition and camera.

Between the stages, images have shape (b, channels, size, size), which a CPU vectorises along the last axis. Each stage
ends in an optimisation barrier. Without it, XLA copies the stage's arithmetic into every fusion that reads its result.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.errors import InputError

# Uniform samples per image, in addition to one per pixel. It must cover all that the stages take.
_PARAMETER_SAMPLE_COUNT = 512

# Geometry.
# The crop has no margin.
_TIGHT_CROP_PROBABILITY = 0.3
# The crop is square, so the sign keeps its aspect ratio.
_SQUARE_CROP_PROBABILITY = 0.05
# The sign is mounted on a slightly larger, pale plate.
_BORDER_PROBABILITY = 0.3
# Bounds the sign's rotation, and its shear, in radians.
_MAX_ROTATION = 0.12
# Bounds the margin on each side of the crop, as a fraction of the sign's size.
_MAX_CROP_MARGIN = 0.25
# Bounds the error in the crop's position and size, as a fraction of the sign's size.
_MAX_CROP_JITTER = 0.035
# Bounds the relative change in the pictogram's size, inside a fixed outline.
_MAX_PICTOGRAM_SCALING = 0.1
# The amplitude of the pictogram's elastic deformation, as a fraction of half of the sign's size.
_PICTOGRAM_DEFORMATION = 0.02

# Material.
# Bounds the dilation or erosion on each side of a stroke, in pixels.
_MAX_STROKE_CHANGE = 0.5
# Bounds the fraction of one channel's chroma that is added to another, which shifts hues.
_MAX_CHANNEL_MIXING = 0.24
# Bounds the blend towards grey.
_MAX_DESATURATION = 0.45
# Bounds the blend towards white.
_MAX_BLEACHING = 0.35

# Scene.
# A shadow falls on part of the sign.
_SHADOW_PROBABILITY = 0.05
# A rectangle covers part of the image.
_OCCLUSION_PROBABILITY = 0.05
# The lowest illumination of the sign, in stops. The background does not follow it.
_MIN_ILLUMINATION_STOPS = -1.3
# The highest illumination of the sign, in stops.
_MAX_ILLUMINATION_STOPS = 0.5

# Camera.
# The camera is monochrome.
_MONOCHROME_PROBABILITY = 0.4
# Bounds the blend towards a uniform grey, from light scattered in the lens.
_MAX_VEILING_GLARE = 0.25
# Bounds the darkening of the image, in stops.
_MAX_UNDEREXPOSURE_STOPS = 2.0
# Bounds the brightening of the image, in stops.
_MAX_OVEREXPOSURE_STOPS = 1.0
# The crop's width in sensor pixels, for the most distant sign.
_MIN_RESOLUTION = 16
# The same for the nearest sign. Widths between the two are log-uniform.
_MAX_RESOLUTION = 64
# Bounds the logarithm of the factor that widens the blur on one axis and narrows it on the other.
_MAX_LOG_BLUR_ANISOTROPY = 0.4
# Bounds the logarithm of the tone curve's exponent.
_MAX_LOG_GAMMA = 0.4
# Bounds the weight of the unsharp mask.
_MAX_SHARPENING = 0.7
# Bounds the peak-to-peak amplitude of the noise, as a fraction of a pixel's value.
_MAX_NOISE = 0.1

_LUMA_WEIGHTS = (0.3, 0.6, 0.1)
# The bit offsets of the four bytes of a uint32, along the channel axis.
_BYTE_OFFSETS = np.array([0, 8, 16, 24], np.uint32).reshape(1, 4, 1, 1)


class _RandomStream:
    """Serves consecutive columns of one array of uniform samples. Each PRNG call would add 0.5 s of compilation."""

    def __init__(self, samples: jax.Array, size: int) -> None:
        self._samples = jax.lax.optimization_barrier(samples)
        self._offset = 0
        self.size = size

    def take_array(self, *shape: int) -> jax.Array:
        """Returns (b, *shape) samples, uniform in [0, 1)."""
        start, self._offset = self._offset, self._offset + math.prod(shape)
        return jax.lax.slice_in_dim(self._samples, start, self._offset, axis=1).reshape(-1, *shape)

    def take_uniform(self, count: int) -> list[jax.Array]:
        """Returns `count` arrays of shape (b, 1, 1, 1), uniform in [0, 1)."""
        return [self.take_array(1, 1, 1) for _ in range(count)]

    def take_triangular(self, count: int) -> list[jax.Array]:
        """Returns `count` arrays of shape (b, 1, 1, 1), with a triangular distribution on (-1, 1)."""
        return [a - b for a, b in zip(self.take_uniform(count), self.take_uniform(count), strict=True)]

    def take_value_noise(self, channel_count: int, grid_size: int) -> jax.Array:
        """Returns (b, channel_count, size, size) smooth noise of about unit variance, interpolated from a grid."""
        offsets = np.linspace(0, grid_size - 1, self.size)[:, None] - np.arange(grid_size)
        weights = (np.cos(np.pi / 2 * np.clip(offsets, -1, 1)) ** 2).round(6).astype(np.float32)
        grid = 4 * self.take_array(channel_count, grid_size, grid_size) - 2
        return jnp.einsum("bciw,jw->bcij", jnp.einsum("ih,bchw->bciw", weights, grid), weights)


@functools.partial(jax.jit, static_argnames="size")
def render(key: jax.Array, images: jax.Array, size: int = 48) -> jax.Array:
    """Renders one synthetic photograph of each drawing, cropped to the sign and resized to a square.

    Args:
      key: the PRNG key.
      images: (b, side, side, 4) RGBA drawings as `load` returns them, uint8 or floats in [0, 1].
      size: the width and height of the result.

    Returns:
      (b, size, size, 3) float32 in [0, 1].

    Example:
      >>> import jax, numpy as np
      >>> from mlf_kelm_jax import drawings
      >>> red_squares = np.full((2, 64, 64, 4), (255, 0, 0, 255), np.uint8)
      >>> drawings.render(jax.random.key(0), red_squares).shape
      (2, 48, 48, 3)
    """
    textures = make_textures(images, size)
    return render_textures(sample_uniform(key, len(textures), size), textures, size)


def sample_uniform(key: jax.Array, image_count: int, size: int) -> jax.Array:
    """Returns one row per image, with all the random numbers that rendering it at `size` takes."""
    return jax.random.uniform(key, (image_count, _PARAMETER_SAMPLE_COUNT + size**2), jnp.float32)


def render_textures(samples: jax.Array, textures: jax.Array, size: int) -> jax.Array:
    """The deterministic part of `render`, for the results of `sample_uniform` and `make_textures`."""
    random = _RandomStream(samples, size)
    signs, plate_alpha = _warp_signs(random, textures)
    colours = _jitter_material(random, signs, plate_alpha)
    scene = _compose_scene(random, colours, plate_alpha, _make_background(random))
    return jnp.moveaxis(_simulate_camera(random, scene), 1, 3)


def photograph_scenes(key: jax.Array, scenes: jax.Array) -> jax.Array:
    """Applies only the camera stage to (b, size, size, 3) `scenes`, which are floats in [0, 1] like the result."""
    size = scenes.shape[1]
    random = _RandomStream(sample_uniform(key, len(scenes), size), size)
    return jnp.moveaxis(_simulate_camera(random, jnp.moveaxis(scenes, 3, 1)), 1, 3)


@functools.partial(jax.jit, static_argnames="size")
def render_sprites(key: jax.Array, images: jax.Array, size: int) -> jax.Array:
    """Applies only the geometry and material stages. Returns (b, size, size, 4) uint8 with premultiplied alpha."""
    random = _RandomStream(sample_uniform(key, len(images), size), size)
    signs, plate_alpha = _warp_signs(random, make_textures(images, size))
    sprites = jnp.concatenate([_jitter_material(random, signs, plate_alpha), plate_alpha], 1)
    return jnp.moveaxis(jnp.round(255 * jnp.clip(sprites, 0, 1)).astype(jnp.uint8), 1, 3)


@functools.partial(jax.jit, static_argnames="size")
def make_textures(images: jax.Array, size: int) -> jax.Array:
    """Packs (b, side, side, 4) drawings as (b, n, n) uint32 texels of premultiplied RGBA, with red in the low byte.

    The textures have a transparent border of one texel, and are downscaled if they would alias at `size`.
    """
    if images.ndim != 4 or images.shape[1] != images.shape[2] or images.shape[3] != 4:
        raise InputError(f"images must have shape (b, side, side, 4), got {images.shape}.")
    if size < 1:
        raise InputError(f"size must be positive, got {size}.")
    images = contrast.to_unit_range(images).astype(jnp.float32)
    images *= jnp.where(np.arange(4) < 3, images[..., 3:], 1)
    max_size = math.ceil(1.5 * size)
    if images.shape[1] > max_size:
        images = jax.image.resize(images, (len(images), max_size, max_size, 4), "linear")
    red, green, blue, alpha = jnp.unstack(jnp.round(255 * jnp.clip(images, 0, 1)).astype(jnp.uint32), axis=3)
    return jnp.pad(red | green << 8 | blue << 16 | alpha << 24, ((0, 0), (1, 1), (1, 1)))


def _sample_textures(textures: jax.Array, y: jax.Array, x: jax.Array, byte_offsets: np.ndarray) -> jax.Array:
    """Interpolates the channels at `byte_offsets` bilinearly, at (b, 1, size, size) offsets from the texture's centre.

    One gather of packed texels serves all channels, which is several times faster than a gather of floats.
    """
    batch_size, texture_size, _ = textures.shape
    y, x = (jnp.clip(offset + (texture_size - 1) / 2, 0, texture_size - 1) for offset in (y, x))
    top, left = (jnp.minimum(jnp.floor(position), texture_size - 2) for position in (y, x))
    first_rows = texture_size * np.arange(batch_size, dtype=np.int32).reshape(-1, 1, 1, 1)
    indices = (first_rows + top.astype(jnp.int32)) * texture_size + left.astype(jnp.int32)
    indices, y_fraction, x_fraction = jax.lax.optimization_barrier((indices, y - top, x - left))

    def read_channels(index_offset: int) -> jax.Array:
        texels = textures.ravel().at[indices + index_offset].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return (jax.lax.optimization_barrier(texels) >> byte_offsets & 255).astype(jnp.int32).astype(jnp.float32)

    upper = _interpolate(read_channels(0), read_channels(1), x_fraction)
    lower = _interpolate(read_channels(texture_size), read_channels(texture_size + 1), x_fraction)
    return _interpolate(upper, lower, y_fraction) / 255


def _interpolate(start: jax.Array, end: jax.Array, fraction: jax.Array) -> jax.Array:
    return start + fraction * (end - start)


def _make_unit_grid(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pixel centres' (1, 1, size, 1) y and (1, 1, 1, size) x coordinates, in (-1, 1)."""
    coordinates = (2 * np.arange(size, dtype=np.float32) + 1) / size - 1
    return coordinates.reshape(1, 1, -1, 1), coordinates.reshape(1, 1, 1, -1)


def _compute_luma(images: jax.Array) -> jax.Array:
    red_weight, green_weight, blue_weight = _LUMA_WEIGHTS
    return red_weight * images[:, :1] + green_weight * images[:, 1:2] + blue_weight * images[:, 2:3]


def _compute_extent(is_opaque: jax.Array, shear: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the centre and half of the length of the range of y + shear * x over a (b, 1, n, n) mask."""
    coordinates = jnp.arange(is_opaque.shape[2], dtype=jnp.float32) - (is_opaque.shape[2] - 1) / 2
    sheared = coordinates.reshape(1, 1, -1, 1) + shear * coordinates.reshape(1, 1, 1, -1)
    sheared = jnp.where(is_opaque, sheared, 0)
    low, high = sheared.min((2, 3), keepdims=True) - 0.5, sheared.max((2, 3), keepdims=True) + 0.5
    return (low + high) / 2, (high - low) / 2


def _warp_signs(random: _RandomStream, textures: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Rotates, deforms and crops the signs. Returns their premultiplied RGBA, and the alpha of the plates behind."""
    margin_sample, square_sample, scaling_sample, border_sample = random.take_uniform(4)
    rotation, shear = random.take_triangular(2)
    y_shear, x_shear = _MAX_ROTATION * (rotation + shear), -_MAX_ROTATION * rotation

    # The crop follows the bounding box of the rotated sign, as an annotation or a detection would.
    is_opaque = textures[:, None] >> 24 > 50
    centres, half_sizes = zip(
        _compute_extent(is_opaque, y_shear), _compute_extent(is_opaque.swapaxes(2, 3), x_shear), strict=True
    )

    margin = _MAX_CROP_MARGIN * jnp.maximum(margin_sample - _TIGHT_CROP_PROBABILITY, 0) / (1 - _TIGHT_CROP_PROBABILITY)
    box_coordinates = []  # y and x, from -1 to 1 across the bounding box.
    for grid_coordinates, half_size in zip(_make_unit_grid(random.size), half_sizes, strict=True):
        stretch, shift = random.take_triangular(2)
        scale = 1 + 2 * margin + 2 * _MAX_CROP_JITTER * stretch
        scale *= jnp.where(square_sample < _SQUARE_CROP_PROBABILITY, jnp.maximum(*half_sizes) / half_size, 1)
        box_coordinates.append(scale * grid_coordinates + 2 * _MAX_CROP_JITTER * shift)

    # Manufacturers vary the pictogram's size and shape, so the deformation falls to zero at the outline.
    deformation_weight = jnp.maximum(1 - box_coordinates[0] ** 2 - box_coordinates[1] ** 2, 0)
    scaling = _MAX_PICTOGRAM_SCALING * (2 * scaling_sample - 1)
    positions = []
    for centre, half_size, coordinates in zip(centres, half_sizes, box_coordinates, strict=True):
        displacement = scaling * coordinates + _PICTOGRAM_DEFORMATION * random.take_value_noise(1, 5)
        positions.append(centre + half_size * (coordinates + deformation_weight * displacement))
    sheared_y, sheared_x = positions
    inverse_determinant = 1 / (1 - y_shear * x_shear)
    y = (sheared_y - y_shear * sheared_x) * inverse_determinant
    x = (sheared_x - x_shear * sheared_y) * inverse_determinant
    # Sampling nearer to the centre enlarges the plate.
    plate_scale = jnp.where(border_sample < _BORDER_PROBABILITY, 0.97 - 0.08 * border_sample / _BORDER_PROBABILITY, 1)
    y, x, plate_scale = jax.lax.optimization_barrier((y, x, plate_scale))

    signs = jax.lax.optimization_barrier(_sample_textures(textures, y, x, _BYTE_OFFSETS))
    plate_alpha = _sample_textures(textures, plate_scale * y, plate_scale * x, _BYTE_OFFSETS[:, 3:])
    return signs, jax.lax.optimization_barrier(jnp.maximum(signs[:, 3:], plate_alpha))


def _jitter_stroke_width(colours: jax.Array, alpha: jax.Array, weight: jax.Array) -> jax.Array:
    """Dilates the light regions where `weight` is positive, and the dark regions where it is negative."""
    size = colours.shape[2]
    on_white = colours + 1 - alpha
    padded = jnp.pad(jnp.sign(weight) * on_white, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-1)
    neighbours = [padded[..., y : y + size, x : x + size] for y, x in ((0, 1), (1, 0), (1, 1), (1, 2), (2, 1))]
    dilated = functools.reduce(jnp.maximum, neighbours)
    return jax.lax.optimization_barrier(colours + alpha * (weight * dilated - jnp.abs(weight) * on_white))


def _jitter_material(random: _RandomStream, signs: jax.Array, plate_alpha: jax.Array) -> jax.Array:
    """Varies stroke width, hue, saturation and weathering. Returns RGB that is premultiplied by `plate_alpha`."""
    stroke_sample, desaturation, brightness, border_darkness, bleaching = random.take_uniform(5)
    alpha = signs[:, 3:]
    colours = _jitter_stroke_width(signs[:, :3], alpha, _MAX_STROKE_CHANGE * (2 * stroke_sample - 1))

    # Only chromatic paints vary in hue and brightness: white and black are unchanged.
    luma = _compute_luma(colours)
    chroma = colours - luma
    mixed_chroma = sum((2 * random.take_array(3, 1, 1) - 1) * chroma[:, channel, None] for channel in range(3))
    chroma += _MAX_CHANNEL_MIXING * mixed_chroma
    red, green, blue = jnp.split(colours, 3, axis=1)
    saturation = jnp.maximum(jnp.maximum(red, green), blue) - jnp.minimum(jnp.minimum(red, green), blue)
    colours = (luma + (1 - _MAX_DESATURATION * desaturation) * chroma) * (1 + saturation * (0.7 * brightness - 0.45))
    colours = jnp.clip(colours, 0, alpha) + (plate_alpha - alpha) * (1 - 0.7 * border_darkness**2)
    return jax.lax.optimization_barrier(_interpolate(colours, plate_alpha, _MAX_BLEACHING * bleaching**2))


def _draw_rectangle(random: _RandomStream, scene: jax.Array, probability: float, max_size: float) -> jax.Array:
    """Draws a rotated rectangle with `probability`. Its sides are at most `max_size` times the image's."""
    centre_y, centre_x, height, width, slope_sample, visibility_sample, brightness = random.take_uniform(7)
    y, x = _make_unit_grid(random.size)
    y, x = y - 2 * centre_y + 1, x - 2 * centre_x + 1
    slope = (2 * slope_sample - 1) ** 3
    is_inside = (jnp.abs(y + slope * x) < max_size * height) & (jnp.abs(x - slope * y) < max_size * width)
    colour = brightness * (0.6 + 0.4 * random.take_array(3, 1, 1))
    return jnp.where(is_inside & (visibility_sample < probability), colour, scene)


def _make_background(random: _RandomStream) -> jax.Array:
    """Approximates sky, foliage and buildings with value noise, two rectangles and a pole."""
    brightness, coarse_contrast, fine_contrast, pole_sample, pole_width, pole_brightness = random.take_uniform(6)
    log_pattern = 0.2 * coarse_contrast * random.take_value_noise(1, 4)
    log_pattern += 0.25 * fine_contrast**2 * random.take_value_noise(1, 14)
    scene = (0.08 + 0.9 * brightness**1.3) * jnp.exp(log_pattern + 0.1 * random.take_value_noise(3, 2))
    for _ in range(2):
        scene = _draw_rectangle(random, scene, probability=0.35, max_size=1.2)
    y, x = _make_unit_grid(random.size)
    pole_probability = np.where(y > 0, 0.6, 0.2).astype(np.float32)  # Higher below the sign than above it.
    is_pole = (np.abs(x) < 0.05 + 0.08 * pole_width) & (pole_sample < pole_probability)
    return jnp.minimum(jnp.where(is_pole, 0.1 + 0.6 * pole_brightness, scene), 1)


def _compose_scene(
    random: _RandomStream, colours: jax.Array, plate_alpha: jax.Array, background: jax.Array
) -> jax.Array:
    """Applies illumination, dirt and shadow to the signs, composites them over `background` and adds occluders."""
    illumination_sample, dirt, shadow_sample, shadow_strength = random.take_uniform(4)
    pattern = random.take_value_noise(1, 7)
    shadow = (0.2 + 0.5 * shadow_strength) * jnp.clip(0.5 + 2 * pattern, 0, 1)
    shadow = jnp.where(shadow_sample < _SHADOW_PROBABILITY, shadow, 0)
    stops = _MIN_ILLUMINATION_STOPS + (_MAX_ILLUMINATION_STOPS - _MIN_ILLUMINATION_STOPS) * illumination_sample
    colours *= 2**stops * (1 + 0.06 * dirt * pattern) * (1 - shadow)
    scene = _draw_rectangle(random, colours + (1 - plate_alpha) * background, _OCCLUSION_PROBABILITY, max_size=0.35)
    return jax.lax.optimization_barrier(scene)


def _simulate_camera(random: _RandomStream, scene: jax.Array) -> jax.Array:
    """Records `scene` on a sensor of random resolution, and resizes the result to the size of `scene`."""
    resolution_sample, defocus, sharpening, noise, monochrome_sample = random.take_uniform(5)
    gamma_sample, glare, red_sensitivity, chroma_blur = random.take_uniform(4)
    exposure, anisotropy = random.take_triangular(2)
    size = random.size

    scene *= 0.9 + 0.2 * random.take_array(3, 1, 1)  # White balance.
    scene += _MAX_VEILING_GLARE * glare**2 * (0.6 - scene)
    monochrome = _interpolate(_compute_luma(scene), scene[:, :1], 0.8 * red_sensitivity)
    scene = jax.lax.optimization_barrier(jnp.where(monochrome_sample < _MONOCHROME_PROBABILITY, monochrome, scene))

    # distances[b, 0, i, j] is from sensor pixel i to scene pixel j, in sensor pixels. To keep shapes static, the
    # sensor is padded to `size` with pixels that are infinitely far away.
    resolution = jnp.round(_MIN_RESOLUTION * (_MAX_RESOLUTION / _MIN_RESOLUTION) ** resolution_sample)
    pixel_pitch = jnp.maximum(size / resolution, 1)
    pixel_centres = np.arange(size, dtype=np.float32) + 0.5
    sensor_centres, scene_centres = pixel_centres.reshape(1, 1, -1, 1), pixel_centres.reshape(1, 1, 1, -1)
    distances = jnp.where(sensor_centres < resolution, jnp.abs(sensor_centres - scene_centres / pixel_pitch), jnp.inf)

    def make_lens_filter(radius: jax.Array) -> jax.Array:
        narrow, wide = _make_triangle_filter(distances, radius), _make_triangle_filter(distances, 2 * radius)
        return narrow + _MAX_SHARPENING * sharpening**2 * (narrow - wide)

    blur_radius = (1 + defocus**2) * size / (resolution * pixel_pitch)
    y_filter = make_lens_filter(blur_radius * jnp.exp(_MAX_LOG_BLUR_ANISOTROPY * anisotropy))
    x_filter = make_lens_filter(blur_radius * jnp.exp(-_MAX_LOG_BLUR_ANISOTROPY * anisotropy))
    sensor = _apply_separable_filter(scene, y_filter, x_filter)

    gamma = jnp.exp(_MAX_LOG_GAMMA * (2 * gamma_sample - 1))
    sensor = jnp.exp(gamma * jnp.log(jnp.maximum(sensor, 1e-6)))  # XLA vectorises exp and log on a CPU, but not pow.
    sensor *= 1 + _MAX_NOISE * noise**2 * (random.take_array(1, size, size) - 0.5)
    gain = 2 ** (exposure * jnp.where(exposure > 0, _MAX_OVEREXPOSURE_STOPS, _MAX_UNDEREXPOSURE_STOPS))
    max_gain = 0.9 / scene.mean((1, 2, 3), keepdims=True)  # Keeps a bright scene from saturating entirely.
    sensor = jax.lax.optimization_barrier(jnp.clip(sensor * jnp.minimum(gain, max_gain), 0, 1))

    # As with chroma subsampling in video and JPEG, chroma has less detail than luma.
    luma = _compute_luma(sensor)
    luma_filter = _make_triangle_filter(distances.swapaxes(2, 3), 1)
    chroma_filter = _make_triangle_filter(distances.swapaxes(2, 3), 1 + 1.5 * chroma_blur**2)
    resized_luma = _apply_separable_filter(luma, luma_filter, luma_filter)
    resized_chroma = _apply_separable_filter(sensor - luma, chroma_filter, chroma_filter)
    return jnp.clip(resized_luma + resized_chroma, 0, 1)


def _make_triangle_filter(distances: jax.Array, radius: jax.Array | float) -> jax.Array:
    """Returns weights that fall linearly to zero at a distance of `radius`, and sum to 1 along the last axis."""
    weights = jnp.maximum(1 - distances / radius, 0)
    return weights / jnp.maximum(weights.sum(3, keepdims=True), 1e-6)


def _apply_separable_filter(images: jax.Array, y_filter: jax.Array, x_filter: jax.Array) -> jax.Array:
    """Resamples each image along y and x with its own (1, output_size, input_size) filters."""
    return jnp.einsum("bih,bchw,bjw->bcij", y_filter[:, 0], images, x_filter[:, 0])
