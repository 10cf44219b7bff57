"""A 3×3 convolution for one large image on a CPU: Winograd's F(4, 3) along the rows.

Six 1×3 convolutions give four output rows, which halves the multiplications. `_pixels.convolution` transforms both
axes, which pays only for a batch of small images.
"""

import jax
import jax.numpy as jnp
import numpy as np

_OUTPUT_ROWS = 4
_INPUT_ROWS = 6
# The matrices B^T, G and A^T of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", section 4.3.
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_TRANSFORM = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


@jax.jit  # Layers of one shape share a trace.
def convolve_rows(maps: jax.Array, kernel: jax.Array) -> jax.Array:
    """Cross-correlates (h, w, 1, c) maps with a (3, 3, c, m) kernel, after one pixel of zero padding on all sides."""
    height, width, _, channel_count = maps.shape
    block_count = -(-height // _OUTPUT_ROWS)
    bottom_padding = (block_count + 1) * _OUTPUT_ROWS - height - 1
    padded = jnp.pad(maps, ((1, bottom_padding), (0, 0), (0, 0), (0, 0)))
    # Without the barrier, XLA repeats the padding inside each of the six input transforms.
    blocks = jax.lax.optimization_barrier(padded.reshape(block_count + 1, _OUTPUT_ROWS, width, channel_count))
    input_rows = [blocks[:-1, index] for index in range(_OUTPUT_ROWS)]
    input_rows += [blocks[1:, index] for index in range(_INPUT_ROWS - _OUTPUT_ROWS)]
    flat_kernels = _KERNEL_TRANSFORM.astype(kernel.dtype) @ kernel.reshape(3, -1)
    kernels = flat_kernels.reshape(_INPUT_ROWS, 1, *kernel.shape[1:])

    output_terms = []
    for index, coefficients in enumerate(_INPUT_TRANSFORM):
        terms = [coefficient * rows for coefficient, rows in zip(coefficients, input_rows, strict=True) if coefficient]
        transformed = sum(terms[1:], terms[0])
        [product] = jax.lax.conv_general_dilated(
            transformed[None], kernels[index], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        output_terms.append(_OUTPUT_TRANSFORM[None, :, index, None, None].astype(maps.dtype) * product[:, None])
    outputs = sum(output_terms[1:], output_terms[0])
    return outputs.reshape(block_count * _OUTPUT_ROWS, width, 1, -1)[:height]
