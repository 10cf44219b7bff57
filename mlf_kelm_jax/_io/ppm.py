"""Properties of PPM, PGM and PBM files that Pillow does not expose. Each takes an image that is open but not loaded."""

import io
import math
from typing import Any


def get_max_value(image: Any) -> int:
    """Returns the header's `maxval`, the sample value of white."""
    if image.mode in ("1", "F"):
        return 1
    if image.tile[0].codec_name == "raw":
        return 65535 if image.mode == "I" else 255
    return image.tile[0].args[-1]


def has_crlf(image: Any) -> bool:
    """Returns whether LF was converted to CRLF in a binary file, which shifts all pixels after each inserted byte."""
    tile = image.tile[0]
    if tile.codec_name == "ppm_plain":
        return False
    expected_size = image.height * math.ceil(image.width * _get_bits_per_pixel(image) / 8)
    file_size = image.fp.seek(0, io.SEEK_END)
    if file_size <= tile.offset + expected_size:
        return False

    # The content starts at the single whitespace byte that ends the header.
    image.fp.seek(tile.offset - 1)
    content = image.fp.read()
    if content.startswith(b"\r\n"):
        return True
    has_crlf_in_pixels = b"\r\n" in content[: expected_size + 2]
    return has_crlf_in_pixels and content.count(b"\n") == content.count(b"\r\n")


def _get_bits_per_pixel(image: Any) -> int:
    if image.mode == "1":
        return 1
    if image.mode == "F":
        return 32
    return len(image.getbands()) * (16 if get_max_value(image) > 255 else 8)
