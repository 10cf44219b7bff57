import functools

import numpy as np
import pytest
from PIL import Image

from helpers.images import PIXELS, decode_image, encode_16_bit_png, encode_16_bit_ppm, encode_tiff, widen_samples
from mlf_kelm_jax._io import bit_depth
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

ENCODERS = {
    "png": encode_16_bit_png,
    "ppm": encode_16_bit_ppm,
    "plain ppm": functools.partial(encode_16_bit_ppm, plain=True),
    "tiff": functools.partial(encode_tiff, rowsperstrip=7),
    "big-endian tiff": functools.partial(encode_tiff, byteorder=">"),
    "compressed tiff": functools.partial(encode_tiff, compression="zlib", predictor=True),
    "compressed big-endian tiff": functools.partial(encode_tiff, compression="zlib", byteorder=">"),
    "tiled tiff": functools.partial(encode_tiff, tile=(16, 16)),
    "compressed planar tiff": functools.partial(encode_tiff, planar=True, compression="zlib"),
}
GREY_PIXELS = PIXELS[..., 0]


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("encoding", ENCODERS)
def test_load_as_8_bit_scales_16_bit_samples(encoding, channel_count):
    expected = PIXELS[..., :channel_count]
    actual = decode_image(ENCODERS[encoding](widen_samples(expected, 16)))
    # Pillow rounds the samples of a colour PPM, and truncates the others.
    np.testing.assert_allclose(actual.astype(int), expected.squeeze(), atol=1)


@pytest.mark.parametrize("bit_count", [8, 12])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("encoding", ENCODERS)
def test_load_as_8_bit_rejects_image_that_would_be_black(encoding, channel_count, bit_count):
    content = ENCODERS[encoding](widen_samples(PIXELS[..., :channel_count], bit_count))
    with pytest.raises(InputError, match=r"Cannot read sign.*would be black.*Rescale it"):
        decode_image(content)


@pytest.mark.parametrize("channel_count", [2, 4])
def test_load_as_8_bit_ignores_alpha_in_black_check(channel_count):
    opaque = np.full(GREY_PIXELS.shape, 65535, np.uint16)
    samples = np.dstack([widen_samples(PIXELS[..., : channel_count - 1], 12), opaque])
    with pytest.raises(InputError, match="would be black"):
        decode_image(encode_16_bit_png(samples))


def test_load_as_8_bit_ignores_hot_pixel_in_black_check():
    samples = widen_samples(PIXELS, 10)
    samples[0, 0] = 65535
    with pytest.raises(InputError, match="would be black"):
        decode_image(encode_16_bit_png(samples))


def test_load_as_8_bit_keeps_alpha():
    expected = PIXELS[..., [0, 1, 2, 1]]
    np.testing.assert_array_equal(decode_image(encode_16_bit_png(widen_samples(expected, 16))), expected)


def test_load_as_8_bit_accepts_black_8_bit_image():
    image = Image.new("RGB", (4, 4))
    assert bit_depth.load_as_8_bit(image) is image


@pytest.mark.parametrize("channel_count", [1, 3])
def test_load_as_8_bit_uses_ppm_max_value(channel_count):
    expected = PIXELS[..., :channel_count]
    actual = decode_image(encode_16_bit_ppm(np.rint(expected / 255 * 4095), 4095))
    np.testing.assert_array_equal(actual, expected.squeeze())


def test_load_as_8_bit_rejects_uncompressed_planar_tiff():
    with pytest.raises(InputError, match="uncompressed 16-bit planes"):
        decode_image(encode_tiff(widen_samples(PIXELS, 16), planar=True))


def test_load_as_8_bit_scales_floats_and_clips_overshoot():
    image = Image.fromarray(np.array([[-0.02, 0.2, 1, 1.02]], np.float32))
    assert np.asarray(bit_depth.load_as_8_bit(image)).tolist() == [[0, 51, 255, 255]]


@pytest.mark.parametrize(
    "samples",
    [np.float32([0, 255]), np.float32([-1, 1]), np.float32([np.nan, 1]), np.int32([0, 2**24]), np.int32([-30000, 9])],
)
def test_load_as_8_bit_rejects_samples_out_of_range(samples):
    with pytest.raises(bit_depth.BitDepthError, match=r"samples must be in \[0, (1|65535)\], got .*Rescale it"):
        bit_depth.load_as_8_bit(Image.fromarray(samples[None]))


def test_resize_to_format_accepts_dark_box_of_16_bit_image():
    samples = np.full((8, 8), 60_000, np.uint16)
    samples[:4] = 1000
    actual = image_io.resize_to_format(Image.fromarray(samples), ImageFormat(crop=True), (0, 0, 8, 4))
    np.testing.assert_array_equal(actual, 1000 // 256)
