"""Convolution and 2×2 max pooling on (height, width, batch, channels) arrays.

XLA's CPU convolution has slow gradients, especially inside a compiled loop, and on a batch it is slower than
Winograd's algorithm. On a CPU, `convolve` therefore uses matrix products. With the spatial axes first, a transform
along either axis is a plain matrix product too. The products are laid out for one batch size, so a symbolic batch
size uses XLA's convolution.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device
from mlf_kelm_jax._pixels import winograd

# With fewer images or channels, Winograd's transforms cost more than they save.
_MIN_WINOGRAD_BATCH_SIZE = 8
_MIN_WINOGRAD_CHANNELS = 8


def convolve(images: jax.Array, weights: jax.Array, *, padding: int = 0) -> jax.Array:
    """Cross-correlates (h, w, b, c) `images` with (k, k, c, m) `weights`, after zero `padding` on all sides."""
    if not device.get_profile().is_host or any(map(jax.export.is_symbolic_dim, images.shape)):
        return convolve_with_xla(images, weights, padding)
    # A `jax.export` that is traced on a CPU may target another platform. Only one branch is compiled.
    return jax.lax.platform_dependent(
        images,
        weights,
        cpu=functools.partial(_convolve_on_cpu, padding=padding),
        default=functools.partial(convolve_with_xla, padding=padding),
    )


def convolve_with_xla(images: jax.Array, weights: jax.Array, padding: int) -> jax.Array:
    """Computes `convolve` with XLA's convolution operator."""
    layout = ("HWNC", "HWIO", "HWNC")
    return jax.lax.conv_general_dilated(images, weights, (1, 1), [(padding, padding)] * 2, dimension_numbers=layout)


def _convolve_on_cpu(images: jax.Array, weights: jax.Array, padding: int) -> jax.Array:
    _, _, batch_size, channel_count = images.shape
    if batch_size < _MIN_WINOGRAD_BATCH_SIZE:
        return _convolve_small_batch(images, weights, padding)
    if channel_count >= _MIN_WINOGRAD_CHANNELS and winograd.supports_kernel_size(len(weights)):
        # Without the barrier, XLA fuses the previous layer's activation into the transform's flattened input, and
        # the index arithmetic of that loop prevents vectorisation.
        return winograd.convolve(jax.lax.optimization_barrier(images), weights, padding)
    if batch_size < channel_count:
        return _convolve_channel_patches(images, weights, padding)
    return _convolve_batch_patches(images, weights, padding)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _convolve_small_batch(images: jax.Array, weights: jax.Array, padding: int) -> jax.Array:
    """Uses XLA's convolution, which compiles faster than im2col, and im2col only under differentiation."""
    return convolve_with_xla(images, weights, padding)


@_convolve_small_batch.defjvp
def _differentiate_small_batch(padding: int, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return jax.jvp(functools.partial(_convolve_channel_patches, padding=padding), primals, tangents)


def _pad_spatial_axes(images: jax.Array, padding: int) -> jax.Array:
    return jnp.pad(images, [(padding, padding), (padding, padding), (0, 0), (0, 0)])


def _convolve_channel_patches(images: jax.Array, weights: jax.Array, padding: int) -> jax.Array:
    """Convolves by im2col with the channels contiguous, which suits more channels than images."""
    images = _pad_spatial_axes(images, padding)
    height, width, batch_size, _ = images.shape
    kernel_size = len(weights)
    output_height, output_width = height - kernel_size + 1, width - kernel_size + 1

    row_patches = jnp.concatenate([images[:, j : j + output_width] for j in range(kernel_size)], axis=3)
    patches = jnp.concatenate([row_patches[i : i + output_height] for i in range(kernel_size)], axis=3)
    filters = weights.reshape(-1, weights.shape[3])
    return (patches.reshape(-1, len(filters)) @ filters).reshape(output_height, output_width, batch_size, -1)


def _convolve_batch_patches(images: jax.Array, weights: jax.Array, padding: int) -> jax.Array:
    """Convolves by im2col with the batch contiguous, which suits a first layer's few channels."""
    images = _pad_spatial_axes(images, padding)
    height, width, batch_size, channel_count = images.shape
    kernel_size = len(weights)
    output_height, output_width = height - kernel_size + 1, width - kernel_size + 1

    planes = jnp.moveaxis(images, 3, 1).reshape(height, channel_count, width * batch_size)
    shifted_planes = [planes[..., j * batch_size : (j + output_width) * batch_size] for j in range(kernel_size)]
    row_patches = jnp.concatenate(shifted_planes, axis=1)
    patches = jnp.concatenate([row_patches[i : i + output_height] for i in range(kernel_size)], axis=1)

    # One product per output row keeps the weight gradient in the cache.
    filters = weights.reshape(-1, weights.shape[3])
    row_filters = jnp.broadcast_to(filters, (output_height, *filters.shape))
    outputs = jax.lax.dot_general(patches, row_filters, (((1,), (1,)), ((0,), (0,))))
    return outputs.reshape(output_height, output_width, batch_size, -1)


def max_pool(maps: jax.Array) -> jax.Array:
    """Returns the maximum of each 2×2 window of (h, w, b, c) `maps`. An odd last row or column is dropped."""
    return _compute_window_max(_split_windows(maps))


def average_pool(maps: jax.Array) -> jax.Array:
    """Returns the mean of each 2×2 window of (h, w, b, c) `maps`. An odd last row or column is dropped."""
    top_left, top_right, bottom_left, bottom_right = _get_corners(_split_windows(maps))
    return (top_left + top_right + bottom_left + bottom_right) / 4


def _split_windows(maps: jax.Array) -> jax.Array:
    """Reshapes (h, w, b, c) `maps` to (h // 2, 2, w // 2, 2, b, c)."""
    row_count, column_count = maps.shape[0] // 2, maps.shape[1] // 2
    return maps[: 2 * row_count, : 2 * column_count].reshape(row_count, 2, column_count, 2, *maps.shape[2:])


def _get_corners(windows: jax.Array) -> list[jax.Array]:
    return [windows[:, row, :, column] for row in (0, 1) for column in (0, 1)]


@jax.custom_vjp
def _compute_window_max(windows: jax.Array) -> jax.Array:
    top_left, top_right, bottom_left, bottom_right = _get_corners(windows)
    return jnp.maximum(jnp.maximum(top_left, top_right), jnp.maximum(bottom_left, bottom_right))


def _compute_window_max_forward(windows: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The backward pass needs only the index of the maximum: one byte per window in place of four floats.
    maximum = _compute_window_max(windows)
    top_left, top_right, bottom_left, _ = _get_corners(windows)
    bottom_index = jnp.where(bottom_left == maximum, 2, 3)
    corner_index = jnp.where(top_left == maximum, 0, jnp.where(top_right == maximum, 1, bottom_index))
    return maximum, corner_index.astype(jnp.int8)


def _compute_window_max_backward(corner_index: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    corner_indices = np.arange(4, dtype=np.int8).reshape(1, 2, 1, 2, 1, 1)
    return (jnp.where(corner_index[:, None, :, None] == corner_indices, gradient[:, None, :, None], 0),)


_compute_window_max.defvjp(_compute_window_max_forward, _compute_window_max_backward)
