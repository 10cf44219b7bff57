"""Conversion of images with more than 8 bits per sample to 8 bits.

Integer samples range from 0 to 65535, or to the maximum in a PPM header, and float samples from 0 to 1. The range is
never inferred from the pixel values: an image that does not use it raises `BitDepthError`.

Pillow reduces 16-bit colour to its high byte while loading. It would clip greyscale to 255, so that is scaled here.
"""

from typing import Any

import numpy as np
from PIL import ExifTags, Image

from mlf_kelm_jax._io import ppm
from mlf_kelm_jax.errors import InputError

# 8-bit values up to this count as black. It is the most that 12-bit data in a 16-bit file converts to.
_BLACK_THRESHOLD = 16
# An image is rejected if no more than this fraction of its pixels is above black. Lower values let a few hot pixels
# hide an unscaled image, and higher values reject more night scenes.
_MAX_HOT_PIXEL_FRACTION = 0.005
# Samples may exceed their range by this fraction, as resampling causes, and are then clipped. More is an error.
_RANGE_TOLERANCE = 0.1
_MAX_UINT16 = 65535
_TIFF_SEPARATE_PLANES = 2
_RESCALE_ADVICE = "Rescale it to 8 bits, for example with ImageMagick: magick INPUT -auto-level -depth 8 OUTPUT.png"


class BitDepthError(InputError):
    """A valid image that cannot be converted to 8 bits per sample without losing its content."""


def load_as_8_bit(image: Image.Image) -> Image.Image:
    """Loads the pixels of `image`, and returns it with 8 bits per sample.

    The depth of a colour image is only known before it is loaded, so one that is already loaded is not checked.

    Raises:
      BitDepthError: if the result would be black, saturated or scrambled.
    """
    if image.mode.startswith(("I", "F")):
        converted_image = _scale_greyscale(image)
    elif _has_16_bit_channels(image):
        _check_interleaved(image)
        converted_image = image
    else:
        image.load()
        return image
    _check_not_black(converted_image)
    return converted_image


def _has_16_bit_channels(image: Any) -> bool:
    """Returns whether `image` is not loaded yet, and its file header declares more than 8 bits per sample."""
    if not getattr(image, "tile", None):
        return False
    if image.format == "PNG":
        return ";16" in image.tile[0].args
    if image.format == "TIFF":
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    return image.format == "PPM" and ppm.get_max_value(image) > 255


def _check_interleaved(image: Any) -> None:
    """Rejects uncompressed 16-bit TIFF planes, which Pillow reads as 8-bit planes without an error."""
    is_planar = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == _TIFF_SEPARATE_PLANES
    if is_planar and image.tile[0].codec_name == "raw":
        raise BitDepthError("The image has uncompressed 16-bit planes. Save it interleaved, compressed or as PNG.")


def _scale_greyscale(image: Image.Image) -> Image.Image:
    """Converts an image of mode I, I;16 or F to mode L, and keeps its EXIF orientation."""
    samples = np.asarray(image)
    is_float = image.mode == "F"
    white_level = 1 if is_float else _MAX_UINT16
    min_value, max_value = samples.min(initial=0), samples.max(initial=0)
    margin = _RANGE_TOLERANCE * white_level
    if not (-margin <= min_value and max_value <= white_level + margin):  # NaN fails too.
        raise BitDepthError(
            f"The image's samples must be in [0, {white_level}], got values from {samples.min():g} to {max_value:g}. "
            f"{_RESCALE_ADVICE}"
        )
    scaled_samples = np.rint(255 * samples) if is_float else samples >> 8
    converted_image = Image.fromarray(np.clip(scaled_samples, 0, 255).astype(np.uint8))
    converted_image.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return converted_image


def _check_not_black(image: Image.Image) -> None:
    is_visible = (np.asarray(image.convert("RGB")) > _BLACK_THRESHOLD).any(axis=2)
    if np.count_nonzero(is_visible) <= _MAX_HOT_PIXEL_FRACTION * is_visible.size:
        raise BitDepthError(
            f"The image would be black at 8 bits: its samples use under 1/{256 // _BLACK_THRESHOLD} of their range, "
            f"as 10-bit or 12-bit data in a 16-bit file does. {_RESCALE_ADVICE}"
        )
