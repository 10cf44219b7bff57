"""Winograd's minimal filtering algorithm for convolution, as matrix products.

An output tile is Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A for a filter g and an input tile d. A 6×6 tile of a 3×3 convolution then
takes 64 multiplications per pair of channels in place of 324. G and A are Vandermonde matrices of the interpolation
points, and B is the inverse of one.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

# The finite interpolation points. Infinity is always added as the last. With all nine, float32 errors are near 3e-5.
_FINITE_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 4.0)
_MAX_POINT_COUNT = len(_FINITE_POINTS) + 1
# The largest output tile. A larger one saves multiplications, but needs more points, which increases rounding errors.
_MAX_TILE_SIZE = 6


def supports_kernel_size(kernel_size: int) -> bool:
    """Returns whether the interpolation points allow tiles that save multiplications with this `kernel_size`."""
    return 1 < kernel_size < _MAX_POINT_COUNT - 1


def convolve(images: jax.Array, weights: jax.Array, padding: int) -> jax.Array:
    """Cross-correlates (h, w, b, c) `images` with (k, k, c, m) `weights`, after zero `padding` on all sides."""
    height, width, batch_size, channel_count = images.shape
    kernel_size = len(weights)
    output_height, output_width = (length + 2 * padding - kernel_size + 1 for length in (height, width))
    tile_size = min(_MAX_TILE_SIZE, _MAX_POINT_COUNT - kernel_size + 1, max(output_height, output_width))
    point_count = tile_size + kernel_size - 1
    tile_rows, tile_columns = math.ceil(output_height / tile_size), math.ceil(output_width / tile_size)

    # Bᵀ d B, as (points², tiles × batch, channels).
    tiles = _transform_both_axes(
        _make_input_transform(height, tile_rows, tile_size, point_count, padding),
        _make_input_transform(width, tile_columns, tile_size, point_count, padding),
        images,
    )
    tiles = tiles.reshape(point_count, tile_rows, point_count, -1).swapaxes(1, 2)
    tiles = tiles.reshape(point_count**2, -1, channel_count)

    # G g Gᵀ, as (points², channels, maps). XLA hoists it out of a loop over batches.
    filter_transform = _make_vandermonde(point_count, kernel_size)
    filters = jnp.asarray(np.kron(filter_transform, filter_transform), images.dtype)
    filters = (filters @ weights.reshape(kernel_size**2, -1)).reshape(point_count**2, channel_count, -1)

    # The matrix product at each point is the elementwise product, summed over the input channels.
    products = (tiles @ filters).reshape(point_count, point_count, -1)

    output_transform = _make_vandermonde(point_count, tile_size).T
    outputs = _transform_both_axes(output_transform, output_transform, products)
    outputs = outputs.reshape(tile_size, tile_size, tile_rows, tile_columns, -1).transpose(2, 0, 3, 1, 4)
    outputs = outputs.reshape(tile_rows * tile_size, tile_columns * tile_size, batch_size, -1)
    return outputs[:output_height, :output_width]


def _transform_both_axes(y_matrix: np.ndarray, x_matrix: np.ndarray, values: jax.Array) -> jax.Array:
    """Applies (p, h) `y_matrix` and (q, w) `x_matrix` to (h, w, ...) `values`, and returns (p, q, remaining size)."""
    height, width = values.shape[:2]
    values = jnp.asarray(y_matrix, values.dtype) @ values.reshape(height, -1)
    # A batched product avoids the transposition that contracting the middle axis would need.
    x_matrices = jnp.broadcast_to(jnp.asarray(x_matrix, values.dtype), (len(y_matrix), *x_matrix.shape))
    return x_matrices @ values.reshape(len(y_matrix), width, -1)


def _make_vandermonde(point_count: int, coefficient_count: int) -> np.ndarray:
    """Returns the matrix that evaluates a polynomial at the first `point_count` - 1 points and at infinity."""
    finite_rows = np.vander(_FINITE_POINTS[: point_count - 1], coefficient_count, increasing=True)
    return np.vstack([finite_rows, np.eye(coefficient_count)[-1]])


def _make_input_transform(length: int, tile_count: int, tile_size: int, point_count: int, padding: int) -> np.ndarray:
    """Returns the (point_count × tile_count, length) matrix that pads an axis, tiles it and applies Bᵀ to each tile."""
    tile_transform = np.linalg.inv(_make_vandermonde(point_count, point_count)).T
    padded_length = (tile_count - 1) * tile_size + point_count
    matrix = np.zeros((point_count, tile_count, padded_length))
    for tile_index in range(tile_count):
        start = tile_index * tile_size
        matrix[:, tile_index, start : start + point_count] = tile_transform
    return matrix[:, :, padding : padding + length].reshape(-1, length)
