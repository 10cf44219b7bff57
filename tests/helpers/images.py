"""Encoders for test images, including the 16-bit colour formats that Pillow cannot write."""

import io
import struct
import zlib

import numpy as np
import tifffile

from mlf_kelm_jax._io import images as image_io

PIXELS = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)


def decode_image(content):
    """Returns the pixels of an image file's content, with its EXIF orientation applied. Errors call it "sign"."""
    return np.asarray(image_io.apply_orientation(image_io.read_image(io.BytesIO(content), "sign")))


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def widen_samples(pixels, bit_count):
    """Returns uint16 samples of `bit_count` bits, whose top 8 are `pixels` and whose others are random."""
    low_bits = np.random.default_rng(1).integers(2 ** (bit_count - 8), size=pixels.shape, dtype=np.uint16)
    return pixels.astype(np.uint16) << (bit_count - 8) | low_bits


def encode_16_bit_png(samples, *extra_chunks):
    def encode_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width, channel_count = samples.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    header = struct.pack(">IIBB3x", width, height, 16, colour_type)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    chunks = [b"IHDR" + header, *extra_chunks, b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, chunks))


def encode_16_bit_ppm(samples, max_value=65535, *, plain=False):
    height, width, channel_count = samples.shape
    magic_number = (2 if plain else 5) + (channel_count == 3)
    body = " ".join(map(str, samples.ravel())).encode() if plain else samples.astype(">u2").tobytes()
    return f"P{magic_number}\n{width} {height}\n{max_value}\n".encode() + body


def encode_tiff(samples, *, planar=False, **options):
    photometric = "minisblack" if samples.shape[2] == 1 else "rgb"
    if planar and photometric == "rgb":
        samples = np.moveaxis(samples, 2, 0)
        options["planarconfig"] = "separate"
    file = io.BytesIO()
    tifffile.imwrite(file, samples.squeeze(), photometric=photometric, **options)
    return file.getvalue()
