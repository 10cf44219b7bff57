import pytest
from PIL import Image

from helpers.images import PIXELS, decode_image, encode_image
from mlf_kelm_jax.errors import InputError


@pytest.mark.parametrize("mode", ["RGB", "L", "1", "I;16", "F"])
def test_has_crlf_detects_converted_file(mode):
    content = encode_image(Image.fromarray(PIXELS).convert("L").convert(mode), "PPM")
    with pytest.raises(InputError, match=r"sign.*converted to CRLF"):
        decode_image(content.replace(b"\n", b"\r\n"))


@pytest.mark.parametrize(
    "content",
    [b"P6\r\n24 20\r\n255\r\n" + PIXELS.tobytes(), b"P6 24 20 255 " + PIXELS.tobytes().replace(b"\n", b"\r\n")],
    ids=["header", "pixels"],
)
def test_has_crlf_detects_conversion_in_one_section(content):
    with pytest.raises(InputError, match="converted to CRLF"):
        decode_image(content)


@pytest.mark.parametrize(
    "content",
    [
        b"P6\r2 1\r255\r\n\r\n\1\2\3",
        b"P6\r\n# A comment\r\n2 1\r\n255\n\n\r\n\1\2\3\r\n",
        b"P3\r\n2 1\r\n255\r\n10 13 10\r\n1 2 3\r\n",
    ],
)
def test_has_crlf_accepts_valid_file_with_crlf_bytes(content):
    assert decode_image(content).tolist() == [[[10, 13, 10], [1, 2, 3]]]
