"""Bilinear resampling of (b, h, w, c) images."""

import jax
import jax.numpy as jnp


def make_centred_grid(images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the (1, h, 1) y and (1, 1, w) x coordinates of the pixels, relative to the image's centre."""
    y, x = (jnp.arange(length, dtype=images.dtype) - (length - 1) / 2 for length in images.shape[1:3])
    return y[None, :, None], x[None, None, :]


def sample_bilinear(images: jax.Array, y: jax.Array, x: jax.Array) -> jax.Array:
    """Samples `images` at (b, h, w) coordinates relative to the centre. Coordinates outside are clamped to the edge."""
    batch_size, height, width, channel_count = images.shape
    pixels = images.reshape(-1, channel_count)
    first_rows = jnp.arange(batch_size, dtype=jnp.int32)[:, None, None] * height
    column_neighbours = _find_neighbours(x, width)

    terms = []
    for row, y_weight in _find_neighbours(y, height):
        for column, x_weight in column_neighbours:
            pixel_indices = (first_rows + row) * width + column
            values = pixels.at[pixel_indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
            terms.append(values * (y_weight * x_weight)[..., None])
    return sum(terms[1:], terms[0])


def _find_neighbours(centred_coordinates: jax.Array, length: int) -> list[tuple[jax.Array, jax.Array]]:
    """Returns the index and the interpolation weight of the lower and of the upper neighbour along one axis."""
    coordinates = jnp.clip(centred_coordinates + (length - 1) / 2, 0, length - 1)
    floor = jnp.floor(coordinates)
    lower_index = floor.astype(jnp.int32)
    upper_index = jnp.minimum(lower_index + 1, length - 1)
    return [(lower_index, 1 + floor - coordinates), (upper_index, coordinates - floor)]


def warp(images: jax.Array, matrices: jax.Array) -> jax.Array:
    """Resamples `images` through (b, 2, 3) affine `matrices`, which map an output (y, x, 1) to an input (y, x).

    Coordinates are relative to the centre, and the translations are fractions of the height and the width.
    """
    y, x = make_centred_grid(images)
    _, height, width, _ = images.shape
    entries = matrices[..., None, None]
    source_y = entries[:, 0, 0] * y + entries[:, 0, 1] * x + entries[:, 0, 2] * height
    source_x = entries[:, 1, 0] * y + entries[:, 1, 1] * x + entries[:, 1, 2] * width
    return sample_bilinear(images, source_y, source_x)
