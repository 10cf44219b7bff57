"""The reader's network: a small CNN whose columns are decoded by connectionist temporal classification (CTC)."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._pixels import contrast, convolution

# The characters by token index. Token 0 is CTC's blank, and "." stands for a decimal point or a decimal comma.
ALPHABET = "_0123456789."
# The width and height of the network's input.
IMAGE_SIZE = 48
# The size in pixels of a cell of `Outputs.mask_logits`.
MASK_STRIDE = 2
# The standard deviation, in pixels, of the window in which contrast is normalised.
_CONTRAST_WINDOW = 5.0
# Added to the local standard deviation, so that quantisation noise in a flat region is not amplified.
_CONTRAST_FLOOR = 2 / 255


class Outputs(NamedTuple):
    """The network's outputs for b images of size × size pixels.

    Attributes:
      token_logits: (b, size / 4, len(ALPHABET)) for each column.
      mask_logits: (b, size / 2, size / 2) the log-odds that a cell lies in the number's bounding box. They are trained
        on drawings only.
    """

    token_logits: jax.Array
    mask_logits: jax.Array


class Network(nn.Module):
    """Reads the number in (b, size, size, 1) grey images.

    A maximum over each column makes the result independent of the number's vertical position, and all columns share
    their weights, so it reads combinations of digits that it was not trained on.
    """

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool = False) -> Outputs:
        # The matrix products have the faster gradient, and XLA's operator compiles faster.
        convolve = functools.partial(convolution.convolve if train else convolution.convolve_with_xla, padding=1)
        # Flax traces each initialiser to check shapes, which for random ones takes half of the time of the first call.
        kernel_init = nn.initializers.lecun_normal() if train else nn.initializers.zeros
        make_dense = functools.partial(nn.Dense, kernel_init=kernel_init)

        def normalise_and_activate(name: str, maps: jax.Array) -> jax.Array:
            batch_norm = nn.BatchNorm(use_running_average=not train, momentum=0.95, name=f"{name}_norm")
            return nn.relu(batch_norm(maps.reshape(-1, maps.shape[-1]))).reshape(maps.shape)

        def project(name: str, parts: list[jax.Array], width: int) -> jax.Array:
            maps = jnp.concatenate(parts, -1)
            rows = make_dense(width, use_bias=False, name=name)(maps.reshape(-1, maps.shape[-1]))
            return normalise_and_activate(name, rows).reshape(*maps.shape[:-1], width)

        def add_residual(name: str, maps: jax.Array) -> jax.Array:
            kernel = self.param(f"{name}_kernel", kernel_init, (3, 3, *2 * maps.shape[-1:]))
            return maps + normalise_and_activate(name, convolve(maps, kernel))

        # Feature maps have shape (height, width, b, channels). The stem's 8 × 8 patches have a stride of 4.
        batch_size, size = images.shape[:2]
        pixels = jnp.pad(_normalise_contrast(contrast.to_unit_range(images)[..., 0]), ((0, 0), (2, 2), (2, 2)))
        cells = pixels.reshape(batch_size, size // 4 + 1, 4, size // 4 + 1, 4).transpose(1, 3, 0, 2, 4)
        cells = cells.reshape(*cells.shape[:3], 16)
        fine = project("stem", [cells[:-1, :-1], cells[:-1, 1:], cells[1:, :-1], cells[1:, 1:]], 48)
        fine = add_residual("fine", fine)
        row_pairs = fine.reshape(size // 8, 2, *fine.shape[1:])
        coarse = project("to_coarse", [row_pairs[:, 0], row_pairs[:, 1]], 64)
        coarse = add_residual("coarse1", add_residual("coarse0", coarse))

        columns = project("to_columns", [coarse], 96).max(0)
        for index in range(2):
            padded = jnp.pad(columns, ((1, 1), (0, 0), (0, 0)))
            context = jnp.broadcast_to(columns.max(0), columns.shape)
            columns += project(f"columns{index}", [padded[:-2], columns, padded[2:], context], 96)
        token_logits = make_dense(len(ALPHABET), name="softmax")(columns).swapaxes(0, 1)

        mask_cells = make_dense(8, name="affine")(coarse).reshape(*coarse.shape[:3], 4, 2)
        mask_size = size // MASK_STRIDE
        return Outputs(token_logits, mask_cells.transpose(2, 0, 3, 1, 4).reshape(batch_size, mask_size, mask_size))


def _normalise_contrast(images: jax.Array) -> jax.Array:
    """Gives (b, size, size) `images` a local mean of 0 and a local deviation near 1, which reveals a backlit sign."""
    positions = np.arange(images.shape[1], dtype=np.float32)
    window = np.exp(-0.5 * ((positions[:, None] - positions) / _CONTRAST_WINDOW) ** 2)
    window /= window.sum(1, keepdims=True)

    def blur(maps: jax.Array) -> jax.Array:
        return jnp.einsum("ih,bhw,jw->bij", window, maps, window)

    centred = images - blur(images)
    return centred / (jnp.sqrt(blur(centred**2)) + _CONTRAST_FLOOR)
