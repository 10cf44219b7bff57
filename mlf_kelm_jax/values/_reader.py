"""The pretrained reader: its file, and inference on crops of any size."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util
from PIL import Image

from mlf_kelm_jax._base import device
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.values import _decoding, _network

DEFAULT_READER_PATH = Path(__file__).parents[1] / "models" / "values.npz"
FORMAT = "mlf-kelm-jax reader"
# A reading with a lower confidence is not reported. It was selected on validation data.
MIN_CONFIDENCE = 0.65
# A crop whose number has a lower probability is read in all of `_VIEWS`. Raising it is slower.
SINGLE_VIEW_CONFIDENCE = 0.97
# A separator is easily missed, so 35 is not reported if any view reads 3.5 with this probability.
_MIN_DECIMAL_VETO_CONFIDENCE = 0.5
# Windows of a crop, as x1, y1, x2 and y2 in fractions of its size. Zooming in resolves small digits, and zooming out
# suits a crop without a margin. They were selected on validation data.
_VIEWS = (
    (0, 0, 1, 1),
    (0.07, 0.07, 0.93, 0.93),
    (0.12, 0.12, 0.88, 0.88),
    (0, 0.04, 0.96, 1),
    (-0.08, -0.08, 1.08, 1.08),
    (-0.15, -0.12, 1.15, 1.18),
    (-0.16, -0.03, 1.16, 1.08),
    (-0.1, 0.1, 1.1, 1.12),
)
# About half of the views suit any crop, so a number's confidence is the mean of its probabilities in its best views.
_BEST_VIEW_COUNT = 4
# The views are cut from a copy of this size, whose edges are extended by the padding.
_VIEW_SOURCE_SIZE = 96
_VIEW_PADDING = 18
# Every batch is padded to this size, so that one compiled program serves any number of crops.
_BATCH_SIZE = 8


class Readings(NamedTuple):
    """The (n,) most probable numbers, with NaN for none, and their (n,) probabilities, with 0 for none."""

    values: np.ndarray
    confidences: np.ndarray


def save_reader(variables: Any, path: Path) -> None:
    """Writes the network's variables. Parameters are rounded to float16, which halves the file."""
    arrays = {
        key: np.asarray(array, np.float16 if key.startswith("params/") else np.float32)
        for key, array in traverse_util.flatten_dict(variables, sep="/").items()
    }
    npz.save_arrays(path, arrays, {"format": FORMAT})


@functools.cache
def load_reader(path: Path = DEFAULT_READER_PATH) -> Any:
    """Returns the variables that `save_reader` wrote."""
    arrays, header = npz.load_arrays(path)
    if header.get("format") != FORMAT:
        raise InputError(f"{path} is not an mlf-kelm-jax reader of numbers.")
    variables = {key: array.astype(np.float32) for key, array in arrays.items()}
    return jax.device_put(traverse_util.unflatten_dict(variables, sep="/"))


def read_images(images: Sequence[Image.Image], variables: Any = None, expected_values: Any = np.nan) -> Readings:
    """Reads EXIF-oriented crops of any size and mode.

    `variables` are by default the pretrained ones. One view suffices for a crop in which it finds the crop's entry of
    the (n,) `expected_values`.
    """
    grey_images = [image_io.remove_alpha(image, "L") for image in images]
    if not grey_images:
        return Readings(np.empty(0), np.empty(0))
    readings, _ = run_network(np.stack([_resize_window(image) for image in grey_images]), variables)
    is_uncertain = (readings.confidences < SINGLE_VIEW_CONFIDENCE) & (readings.values != expected_values)
    for index in np.flatnonzero(is_uncertain):
        view_readings, _ = run_network(_make_views(grey_images[index]), variables)
        readings.values[index], readings.confidences[index] = average_readings(view_readings, _BEST_VIEW_COUNT)
    return readings


def average_readings(readings: Readings, view_count: int) -> tuple[float, float]:
    """Returns the number of one sign that has the highest mean probability in its best `view_count` views, and that."""
    probabilities = (readings.values[:, None] == readings.values) * readings.confidences
    mean_confidences = np.sort(probabilities, axis=1)[:, -view_count:].mean(1)
    value = float(readings.values[mean_confidences.argmax()])
    has_same_digits = np.isclose(readings.values[:, None], [value / 10, value / 100]).any(1)
    is_decimal_candidate = (readings.values % 1 > 0) & has_same_digits
    if (readings.confidences[is_decimal_candidate] >= _MIN_DECIMAL_VETO_CONFIDENCE).any():
        return np.nan, 0.0
    return value, float(mean_confidences.max())


def run_network(images: np.ndarray, variables: Any = None) -> tuple[Readings, np.ndarray]:
    """Returns the readings of (n, size, size) uint8 `images`, and their (n, size / 2, size / 2) mask logits."""
    variables = load_reader() if variables is None else variables
    batches = np.resize(images, (-(-len(images) // _BATCH_SIZE), _BATCH_SIZE, *images.shape[1:], 1))
    outputs = [_compile_forward_pass()(variables, batch) for batch in batches]
    probabilities, mask_logits = (np.concatenate(parts)[: len(images)] for parts in zip(*outputs, strict=True))
    return Readings(*_decoding.decode_numbers(probabilities)), mask_logits


def read_batch(variables: Any, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the token probabilities of each column of (b, size, size, 1) `images`, and their mask logits."""
    outputs: Any = _network.Network().apply(variables, images)
    return jax.nn.softmax(outputs.token_logits), outputs.mask_logits


def _make_views(grey_image: Image.Image) -> np.ndarray:
    source = grey_image.resize((_VIEW_SOURCE_SIZE, _VIEW_SOURCE_SIZE), Image.Resampling.BICUBIC)
    padded = Image.fromarray(np.pad(np.asarray(source), _VIEW_PADDING, "edge"))
    windows = _VIEW_PADDING + _VIEW_SOURCE_SIZE * np.array(_VIEWS)
    return np.stack([_resize_window(padded, window) for window in windows.tolist()])


def _resize_window(image: Image.Image, window: Any = None) -> np.ndarray:
    return np.asarray(image.resize((_network.IMAGE_SIZE, _network.IMAGE_SIZE), Image.Resampling.BILINEAR, window))


@functools.cache
def _compile_forward_pass() -> Callable[[Any, np.ndarray], tuple[jax.Array, jax.Array]]:
    """It is lazy because reading the device profile initialises the backend."""
    return jax.jit(read_batch, compiler_options=device.get_profile().fast_compile_options)
