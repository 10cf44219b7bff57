"""Converts files, Pillow images and arrays of any size to a model's input format."""

import io
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.data import _loading
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import Recognizer


def prepare(model: Recognizer, pictures: Any) -> np.ndarray:
    """Resizes and converts images of any size, each already cropped to one sign, to a model's input format.

    A file yields the same pixels as on the command line.

    Args:
      model: the recogniser, whose `image_format` sets the size and the channels.
      pictures: one image, an iterable of images, or an (n, h, w, c) array. An image is a path, a Pillow image, or an
        (h, w) or (h, w, c) array of uint8 or of floats from 0 to 1. The channels are grey, grey and alpha, RGB or RGBA.

    Returns:
      (n, size, size, channels) uint8, where n is 1 for a single image.

    Raises:
      InputError: if a file cannot be read, or an array has another shape, dtype or range.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import recognizer
      >>> recognizer.prepare(recognizer.load(), np.ones((90, 120))).shape
      (1, 48, 48, 3)
    """
    images = [_convert_image(source, model.image_format) for source in split_sources(pictures)]
    return np.array(images, np.uint8).reshape(-1, *model.image_format.shape)


def split_sources(sources: Any) -> Iterable[Any]:
    """Returns the argument of `prepare` as an iterable of single images."""
    if isinstance(sources, str | bytes | os.PathLike | io.IOBase | Image.Image):
        return [sources]
    if hasattr(sources, "__array__"):
        array = np.asarray(sources)
        # A 1-dimensional array holds paths, and a 4-dimensional one is a batch.
        return array if array.ndim in (1, 4) else [array]
    return sources if isinstance(sources, Iterable) else [sources]


def load_image(source: Any, image_format: ImageFormat) -> Image.Image:
    """Returns a path, a Pillow image or an array as an EXIF-oriented image, with enough pixels for `image_format`."""
    if isinstance(source, str | os.PathLike):
        return _loading.decode_full_image(File(os.fsdecode(source)), image_format)
    return image_io.apply_orientation(source if isinstance(source, Image.Image) else convert_array_to_image(source))


def _convert_image(source: Any, image_format: ImageFormat) -> np.ndarray:
    if isinstance(source, str | os.PathLike):
        return _loading.read_full_image(File(os.fsdecode(source)), image_format)
    return image_io.resize_to_format(load_image(source, image_format), image_format)


def convert_array_to_image(value: Any) -> Image.Image:
    """Converts an (h, w) or (h, w, c) array of uint8 or of floats from 0 to 1 to a Pillow image."""
    if not hasattr(value, "__array__"):
        raise InputError(f"An image must be a path, a Pillow image or an array, not {type(value).__name__}.")
    array = np.asarray(value)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not array.size or not has_image_shape:
        raise InputError(
            "An array of one image must have shape (height, width) or (height, width, channels), with up to 4 "
            f"channels last, not {array.shape}. Pass several images as a list, or as (n, height, width, channels)."
        )
    contrast.check_range(array)
    if array.dtype != np.uint8:
        array = np.round(255 * np.clip(array.astype(np.float32), 0, 1)).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
