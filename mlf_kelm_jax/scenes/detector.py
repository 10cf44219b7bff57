"""A small single-scale network that detects the signs of any country as one class, and its file format."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from mlf_kelm_jax._base import flax_adapters
from mlf_kelm_jax._io import npz
from mlf_kelm_jax._pixels import contrast, convolution
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _rescoring, boxes

__all__ = ["Detector", "Network", "apply", "load", "save"]

DEFAULT_DETECTOR_PATH = Path(__file__).parents[1] / "models" / "detector.npz"
FORMAT = "mlf-kelm-jax detector"
FORMAT_VERSION = 1
# The size of an output cell in pixels.
STRIDE = 8
# The stride of the coarsest feature maps. An input's height and width must be multiples of it.
SIZE_MULTIPLE = 16
# The range of signs that the network is trained to detect, by their longer side in pixels.
MIN_SIGN_SIZE = 11
MAX_SIGN_SIZE = 64
# The pixel value that pads an image.
PADDING_VALUE = 128

# The file format. An array's key is its Flax key path, after the prefix of its `Detector` field.
_ARRAY_PREFIX_BY_DETECTOR_FIELD = {"variables": "", "checker": "checker/"}
# The keys under "network" in the file's header.
_HEADER_KEY_BY_NETWORK_FIELD = {"widths": "widths", "depths": "depths"}

# Subtracted from the square root of the pixels, so that the inputs of a street scene have a mean near zero.
_INPUT_MEAN = 0.6
# The initial logit of every cell: a probability of 1%, so that background cells do not dominate the first gradients.
_INITIAL_LOGIT = -4.6


class Network(nn.Module):
    """Maps (b, h, w, 3) images to (b, h / 8, w / 8, 5): each cell's logit and its box, as `boxes.encode` gives it.

    It downsamples by space-to-depth, so all layers but its 3×3 convolutions are matrix products.

    Attributes:
      widths: the numbers of channels at strides 4, 8 and 16.
      depths: the numbers of residual 3×3 convolutions at strides 8 and 16.
    """

    widths: tuple[int, ...] = (24, 32, 64)
    depths: tuple[int, ...] = (1, 3)

    @nn.compact
    def __call__(
        self,
        images: jax.Array,
        *,
        train: bool = False,
        convolve: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    ) -> jax.Array:
        """Runs the network. `convolve(maps, kernel)` replaces its padded convolution of (h, w, b, c) maps."""
        if convolve is None:
            # The matrix products have the faster gradient, and XLA's operator can be exported with symbolic shapes.
            convolve = functools.partial(convolution.convolve if train else convolution.convolve_with_xla, padding=1)

        def normalise_and_activate(name: str, rows: jax.Array) -> jax.Array:
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.95, name=f"{name}_norm")(rows))

        def apply_pointwise(name: str, maps: jax.Array, width: int) -> jax.Array:
            rows = nn.Dense(width, use_bias=False, name=name)(maps.reshape(-1, maps.shape[-1]))
            return normalise_and_activate(name, rows).reshape(*maps.shape[:-1], width)

        def apply_residual_blocks(name: str, maps: jax.Array, depth: int) -> jax.Array:
            width = maps.shape[-1]
            for index in range(depth):
                kernel = self.param(f"{name}{index}_kernel", nn.initializers.lecun_normal(), (3, 3, width, width))
                rows = convolve(maps, kernel).reshape(-1, width)
                maps += normalise_and_activate(f"{name}{index}", rows).reshape(maps.shape)
            return maps

        stem_width, fine_width, coarse_width = self.widths[0], self.widths[1], self.widths[2]
        patches = _space_to_depth(jnp.moveaxis(images, 0, 2), 4)
        # The square root expands dark values, where signs in shadow have all their contrast.
        stem = apply_pointwise("stem", jnp.sqrt(contrast.to_unit_range(patches)) - _INPUT_MEAN, stem_width)
        fine = apply_pointwise("to_fine", _space_to_depth(stem, 2), fine_width)
        fine = apply_residual_blocks("fine", fine, self.depths[0])
        coarse = apply_pointwise("to_coarse", _space_to_depth(fine, 2), coarse_width)
        coarse = apply_residual_blocks("coarse", coarse, self.depths[1])
        upsampled = _depth_to_space(apply_pointwise("back", coarse, 4 * fine_width), 2)
        merged = apply_pointwise("merge", fine + upsampled, fine_width)

        initial_bias = nn.initializers.constant(np.array([_INITIAL_LOGIT, 0, 0, 0, 0]))
        head = nn.Dense(5, kernel_init=nn.initializers.normal(0.01), bias_init=initial_bias, name="affine")
        return jnp.moveaxis(head(merged.reshape(-1, fine_width)).reshape(*merged.shape[:-1], 5), 2, 0)


def _space_to_depth(maps: jax.Array, block_size: int) -> jax.Array:
    """Moves each square block of (h, w, b, c) `maps` into the channels of one pixel."""
    height, width, batch_size, channel_count = maps.shape
    row_count, column_count = height // block_size, width // block_size
    blocks = maps.reshape(row_count, block_size, column_count, block_size, batch_size, channel_count)
    return blocks.transpose(0, 2, 4, 1, 3, 5).reshape(
        row_count, column_count, batch_size, block_size**2 * channel_count
    )


def _depth_to_space(maps: jax.Array, block_size: int) -> jax.Array:
    """Inverts `_space_to_depth`."""
    height, width, batch_size, depth = maps.shape
    channel_count = depth // block_size**2
    blocks = maps.reshape(height, width, batch_size, block_size, block_size, channel_count)
    return blocks.transpose(0, 3, 1, 4, 2, 5).reshape(
        block_size * height, block_size * width, batch_size, channel_count
    )


@flax.struct.dataclass
class Detector:
    """A network that proposes boxes, and a classifier that rescores them. It is a pytree whose leaves are variables.

    Attributes:
      network: the module.
      variables: its parameters and batch statistics.
      checker: the variables of the rescorer, which `scenes.find` runs on a 32 × 32 crop of each box, or None.
    """

    network: Network = flax.struct.field(pytree_node=False)
    variables: dict[str, Any] = flax.struct.field(repr=False)
    checker: dict[str, Any] | None = flax.struct.field(default=None, repr=False)


def compute_cell_centres(row_count: int, column_count: int) -> jax.Array:
    """Returns the (row_count × column_count, 2) x and y of the cells' centres in pixels, in row-major order."""
    indices = [jax.lax.broadcasted_iota(jnp.float32, (row_count, column_count, 1), axis) for axis in (1, 0)]
    return STRIDE * (jnp.concatenate(indices, 2).reshape(row_count * column_count, 2) + 0.5)


def decode_maps(maps: Any) -> tuple[jax.Array, jax.Array]:
    """Converts the output of `Network` to the scores and boxes that `apply` returns."""
    batch_size, row_count, column_count, _ = maps.shape
    cells = maps.reshape(batch_size, row_count * column_count, 5)
    return nn.sigmoid(cells[..., 0]), boxes.decode(
        cells[..., 1:], compute_cell_centres(row_count, column_count)[None], STRIDE
    )


def apply(detector: Detector, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns a score and a box for each 8 × 8 cell. It is a pure function for `jit`, `vmap` and `jax.export`.

    It detects signs of 11 to 64 pixels, each in several cells. `scenes.find` adds the image pyramid, non-maximum
    suppression and the rescorer.

    Args:
      detector: an argument of the transformed function, or a constant that it closes over.
      images: (b, h, w, 3) RGB, uint8 or floats from 0 to 1. h and w are multiples of 16. b, h and w may be symbolic.

    Returns:
      (b, h × w / 64) scores from 0 to 1, and (b, h × w / 64, 4) boxes in the images' pixels.

    Raises:
      InputError: if `images` has another shape.
    """
    if images.ndim != 4 or images.shape[3] != 3 or images.shape[1] % SIZE_MULTIPLE or images.shape[2] % SIZE_MULTIPLE:
        raise InputError(
            f"images must have shape (b, h, w, 3), where h and w are multiples of {SIZE_MULTIPLE}, got {images.shape}."
        )
    return decode_maps(detector.network.apply(detector.variables, jnp.asarray(images)))


def save(detector: Detector, path: str | Path, *, replace: bool = True) -> None:
    """Writes a detector atomically, as an `.npz` file of plain arrays with a JSON header.

    Raises:
      FileExistsError: if `path` exists and `replace` is false.
    """
    arrays = {
        prefix + flax_adapters.format_key_path(key_path): np.asarray(leaf)
        for field, prefix in _ARRAY_PREFIX_BY_DETECTOR_FIELD.items()
        for key_path, leaf in jax.tree.leaves_with_path(getattr(detector, field))
    }
    settings = {key: getattr(detector.network, field) for field, key in _HEADER_KEY_BY_NETWORK_FIELD.items()}
    header = {"format": FORMAT, "version": FORMAT_VERSION, "network": settings}
    npz.save_arrays(Path(path), arrays, header, replace=replace)


def load(path: str | Path = DEFAULT_DETECTOR_PATH) -> Detector:
    """Reads a detector that `save` wrote, by default the pretrained one. It runs no code from the file.

    Raises:
      InputError: if the file is corrupt, is not a detector or has a newer format.
    """
    arrays, header = npz.load_arrays(Path(path))
    if header.get("format") != FORMAT:
        raise InputError(f"{path} is not an mlf-kelm-jax detector.")
    if header.get("version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has detector format {header.get('version')}, and this release reads {FORMAT_VERSION}. "
            "Upgrade mlf-kelm-jax."
        )
    try:
        settings: dict[str, Any] = {
            field: tuple(header["network"][key]) for field, key in _HEADER_KEY_BY_NETWORK_FIELD.items()
        }
        detector = Detector(Network(**settings), **_unflatten_fields(arrays))
        if path != DEFAULT_DETECTOR_PATH:  # Tracing would slow every start, and the tests validate that file.
            _validate_shapes(detector)
    except (flax.errors.FlaxError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is an incomplete detector ({error}).") from error
    for key, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"{path} is damaged: some values of {key} are not finite.")
    return jax.device_put(detector)


def _unflatten_fields(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Returns the nested variables of each `Detector` field that has any, by the longest prefix of each key."""
    prefixes = _ARRAY_PREFIX_BY_DETECTOR_FIELD
    fields: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        field = max((field for field in prefixes if key.startswith(prefixes[field])), key=prefixes.__getitem__)
        fields.setdefault(field, {})[key.removeprefix(prefixes[field])] = array
    return {field: traverse_util.unflatten_dict(field_arrays, sep="/") for field, field_arrays in fields.items()}


def _validate_shapes(detector: Detector) -> None:
    """Traces both networks, which raises an error if a variable is missing or has the wrong shape."""
    jax.eval_shape(detector.network.apply, detector.variables, np.zeros((1, SIZE_MULTIPLE, SIZE_MULTIPLE, 3), np.uint8))
    if detector.checker is not None:
        _rescoring.compute_class_logits.eval_shape(detector.checker, np.zeros(_rescoring.BATCH_SHAPE, np.uint8))
