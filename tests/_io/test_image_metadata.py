import io

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from mlf_kelm_jax._io.image_metadata import strip_metadata

IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 56, 3), dtype=np.uint8))
# Long enough for several JPEG segments.
PROFILE = bytes(range(256)) * 300


def encode(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, icc_profile=PROFILE, **options)
    return buffer.getvalue()


def make_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "artist"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (10.0, 0.0, 0.0)
    return exif


def make_segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True}),
        ("L", {"restart_marker_blocks": 1}),
        ("CMYK", {}),
    ],
)
def test_strip_metadata_gives_jpeg_that_was_saved_without_it(mode, options):
    image = IMAGE.convert(mode)
    content = encode(image, "JPEG", exif=make_exif(), comment="comment", xmp=b"xmp", **options)
    thumbnail = make_segment(0xE0, b"JFXX\0\x10" + encode(IMAGE, "JPEG")[-900:])
    after_last_scan = make_segment(0xED, b"Photoshop 3.0\0") + b"\xff" + make_segment(0xFE, b"\xff\xd9")
    content = content[:2] + thumbnail + content[2:-2] + after_last_scan + content[-2:] + b"motion photo" + content
    assert strip_metadata(content) == encode(image, "JPEG", **options)


def test_strip_metadata_drops_jfif_thumbnail():
    expected = encode(IMAGE, "JPEG")
    content = expected[:2] + make_segment(0xE0, expected[6:18] + b"\1\1RGB") + expected[20:]
    assert strip_metadata(content) == expected


def test_strip_metadata_drops_second_image_of_mpo():
    assert strip_metadata(encode(IMAGE, "MPO", save_all=True, append_images=[IMAGE])) == encode(IMAGE, "JPEG")


@pytest.mark.parametrize(("mode", "options"), [("RGB", {}), ("P", {"transparency": 3})])
def test_strip_metadata_gives_png_that_was_saved_without_it(mode, options):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Author", "author", zip=True)
    chunks.add_itxt("XML:com.adobe.xmp", "xmp")
    chunks.add(b"prVt", b"private", after_idat=True)
    content = encode(IMAGE.convert(mode), "PNG", exif=make_exif(), pnginfo=chunks, **options)
    assert strip_metadata(content + content) == encode(IMAGE.convert(mode), "PNG", **options)
