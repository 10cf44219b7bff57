import io
import os
import struct
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from helpers import limits
from helpers.images import PIXELS, decode_image, encode_16_bit_png, encode_image, encode_tiff, widen_samples
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

IMAGE = Image.fromarray(PIXELS)
SMOOTH_IMAGE = Image.fromarray(PIXELS[:2, :3]).resize((96, 64), Image.Resampling.BILINEAR)


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def transpose_with_pillow(image, orientation):
    image = image.copy()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image)


def assert_file_is_oriented(path, expected):
    """Checks both ways in which a file gets here: through `read_image`, and opened by the library's caller."""
    np.testing.assert_array_equal(image_io.apply_orientation(image_io.read_image(path, path)), expected)
    with Image.open(path) as opened_image:
        np.testing.assert_array_equal(image_io.apply_orientation(opened_image), expected)


def encode_rotated(image_format):
    pillow_heif.register_heif_opener()
    rotated_image = SMOOTH_IMAGE.transpose(Image.Transpose.ROTATE_90)
    return encode_image(rotated_image, image_format, quality=95, exif=make_exif(6).tobytes())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_orientation_matches_pillow(orientation):
    image = IMAGE.copy()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(image_io.apply_orientation(image), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_orientation_tiff(orientation, compression, tmp_path):
    for mode in "RGB", "RGBA", "L", "P", "CMYK":
        IMAGE.convert(mode).save(tmp_path / "sign.tiff", exif=make_exif(orientation), compression=compression)
        assert_file_is_oriented(tmp_path / "sign.tiff", transpose_with_pillow(IMAGE.convert(mode), orientation))


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_orientation_16_bit(orientation, channel_count, tmp_path):
    pixels = PIXELS[..., :channel_count]
    samples = widen_samples(pixels, 16)
    expected = transpose_with_pillow(Image.fromarray(pixels.squeeze()), orientation)
    for content in (
        encode_tiff(samples, extratags=[(ExifTags.Base.Orientation.value, "H", 1, orientation)]),
        encode_16_bit_png(samples, b"eXIf" + make_exif(orientation).tobytes()[6:]),
    ):
        (tmp_path / "sign").write_bytes(content)
        assert_file_is_oriented(tmp_path / "sign", expected)


def test_apply_orientation_ignores_mistyped_exif_tag():
    # The tag Make, which should be a string, is the integer 1. The orientation is 6.
    tags = struct.pack("<HHI4sHHI4s", 271, 3, 1, b"\1", 274, 3, 1, b"\6")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4)
    assert decode_image(encode_image(IMAGE, "JPEG", exif=exif)).shape == (24, 20, 3)


@pytest.mark.parametrize("has_generic_brand", [False, True])
@pytest.mark.parametrize("image_format", ["AVIF", "HEIF"])
def test_read_image_orients_avif_and_heic(image_format, has_generic_brand):
    content = encode_rotated(image_format)
    if has_generic_brand:
        content = content[:8] + b"mif1" + content[12:]
    assert np.abs(decode_image(content) - np.asarray(SMOOTH_IMAGE, int)).mean() < 3


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF", "PNG", "JPEG"])
def test_read_image_rejects_truncated_file(image_format):
    with pytest.raises(InputError, match=r"Cannot decode sign: \w|sign is empty, corrupt"):
        decode_image(encode_rotated(image_format)[:-200])


def test_read_image_heic_without_plugin_names_extra(monkeypatch):
    content = encode_rotated("HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r'sign is .*HEIC.*pip install "\.\[heic\]"'):
        decode_image(content)


@pytest.mark.parametrize("content", [b"", b"text", encode_image(IMAGE, "TGA")], ids=["empty", "text", "tga"])
def test_read_image_unsupported_content_lists_formats(content):
    with pytest.raises(InputError, match="not an image in a supported format: PPM, PNG, JPEG"):
        decode_image(content)


@pytest.mark.parametrize("width", [135_001, 500_000])
def test_read_image_rejects_too_many_pixels_before_decoding(width):
    with pytest.raises(InputError, match="sign has more than 135 million pixels"):
        decode_image(f"P6 {width} 1000 255 ".encode())


def test_read_image_missing_file(tmp_path):
    with pytest.raises(InputError, match="Cannot read sign: No such file"):
        image_io.read_image(tmp_path / "missing.png", "sign")


def test_read_image_propagates_memory_error(monkeypatch):
    def raise_memory_error(image):
        raise MemoryError

    content = encode_image(IMAGE, "PNG")
    monkeypatch.setattr(ImageFile.ImageFile, "load", raise_memory_error)
    with pytest.raises(MemoryError):
        decode_image(content)


def test_read_image_hides_size_warning(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", IMAGE.width * IMAGE.height - 1)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(decode_image(encode_image(IMAGE, "PNG")), PIXELS)


def test_read_image_in_threads_restores_warning_filters():
    class SlowFile(io.BytesIO):
        def read(self, size=-1):
            time.sleep(0.001)  # Lets the other threads run.
            return super().read(size)

    files = [SlowFile(encode_image(IMAGE, "PNG")) for _ in range(16)]
    expected = list(warnings.filters)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda file: image_io.read_image(file, "sign"), files))
    assert warnings.filters == expected


def test_read_image_reduces_large_jpeg():
    file = io.BytesIO(encode_image(IMAGE.resize((800, 400)), "JPEG"))
    assert image_io.read_image(file, "sign", min_size=100).size == (200, 100)


@limits.needs_linux
def test_read_image_from_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, encode_image(IMAGE, "PPM"))
    os.close(write_descriptor)
    actual = image_io.read_image(Path(f"/dev/fd/{read_descriptor}"), "pipe")
    os.close(read_descriptor)
    np.testing.assert_array_equal(actual, PIXELS)


@pytest.mark.parametrize("colour", [False, True])
def test_resize_to_format_replaces_transparent_pixels_with_grey(colour):
    image_format = ImageFormat(4, colour=colour)
    actual = image_io.resize_to_format(Image.new("RGBA", (9, 7), (255, 0, 0, 0)), image_format)
    np.testing.assert_array_equal(actual, np.full(image_format.shape, 128, np.uint8), strict=True)
