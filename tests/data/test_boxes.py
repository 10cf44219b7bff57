import pytest
from PIL import Image

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import _boxes
from mlf_kelm_jax.errors import InputError


def resolve_box(corners, image_size, actual_size=(400, 200)):
    annotation = _boxes.BoxAnnotation(corners, image_size, origin="t.csv, line 2")
    return _boxes.resolve_box(annotation, Image.new("L", actual_size), actual_size, "f.png")


@pytest.mark.parametrize(
    ("box", "margin", "expected_size", "expected_box"),
    [
        pytest.param((200, 40, 300, 120), 0.1, (120, 96), (10, 8, 110, 88), id="a tenth"),
        pytest.param((200, 40, 220, 49), 0.1, (30, 15), (5, 3, 25, 12), id="five pixels or a third"),
        pytest.param((2, 150, 102, 200), 0.1, (112, 55), (2, 5, 102, 55), id="at the edges"),
        pytest.param((200, 40, 300, 120), 0, (100, 80), (0, 0, 100, 80), id="no margin"),
        pytest.param((200, 40, 300, 120), None, (400, 200), (200, 40, 300, 120), id="full image"),
    ],
)
def test_crop_box_adds_margin(box, margin, expected_size, expected_box):
    crop, actual_box = _boxes.crop_box(Image.new("L", (400, 200)), box, margin)
    assert (crop.size, actual_box) == (expected_size, expected_box)


def test_resolve_box_clips_to_image():
    assert resolve_box((-5, 150, 50, 210), None) == (0, 150, 50, 200)


@pytest.mark.parametrize(
    ("corners", "image_size", "message"),
    [
        ((380, 1, 420, 9), None, "lies outside f.png"),
        ((1, 1, 2, 9), None, "less than 2 pixels"),
        ((4, 5, 404, 205), None, "not the sign's"),
        ((1, 1, 30, 30), (640, 480), "an image of 640×480.*delete the box columns"),
        ((1, 1, 30, 30), (4000, 2000), "an image of 4000×2000"),
        ((20, 40, 180, 360), (200, 400), "axes are swapped"),
    ],
)
def test_resolve_box_rejects_invalid_box(corners, image_size, message):
    with pytest.raises(InputError, match=f"t.csv, line 2: .*{message}"):
        resolve_box(corners, image_size)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_resolve_box_orients_box_on_raw_image(orientation):
    raw_image = Image.new("L", (400, 200))
    raw_image.paste(255, (200, 40, 300, 120))
    raw_image.getexif()[274] = orientation
    oriented_image = image_io.apply_orientation(raw_image)
    annotation = _boxes.BoxAnnotation((200, 40, 300, 120), raw_image.size)
    assert _boxes.resolve_box(annotation, raw_image, oriented_image.size, "f.png") == oriented_image.getbbox()


@pytest.mark.parametrize("image_size", [None, (201, 200)])
def test_resolve_box_keeps_box_on_nearly_square_oriented_image(image_size):
    raw_image = Image.new("L", (200, 201))
    raw_image.getexif()[274] = 6
    annotation = _boxes.BoxAnnotation((8, 160, 32, 184), image_size)
    assert _boxes.resolve_box(annotation, raw_image, (201, 200), "f.png") == (8, 160, 32, 184)
