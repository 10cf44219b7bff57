import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from helpers.drawing_files import BLUE, RED, TRANSPARENT, draw_ring, encode_image, load_drawing, make_svg
from mlf_kelm_jax.drawings import _segmentation
from mlf_kelm_jax.errors import InputError


@pytest.mark.parametrize(
    ("image", "image_format"),
    [
        (draw_ring("white"), "PNG"),
        (draw_ring("white", margin=0), "PNG"),
        (draw_ring("white").convert("RGB"), "JPEG"),
        (draw_ring("white").convert("CMYK"), "TIFF"),
        (draw_ring("black").convert("RGB").quantize(4), "GIF"),
        (draw_ring("green"), "PNG"),
        (draw_ring(TRANSPARENT, fill=None), "PNG"),
        (draw_ring(TRANSPARENT, margin=700), "PNG"),
    ],
)
def test_segment_sign_is_independent_of_background(tmp_path, image, image_format):
    expected = load_drawing(tmp_path / "expected.png", encode_image(draw_ring(TRANSPARENT, margin=0)))
    actual = load_drawing(tmp_path / f"a.{image_format}", encode_image(image, image_format))
    assert np.abs(actual[..., 3] - expected[..., 3]).mean() < 8
    assert np.abs(actual - expected)[expected[..., 3] == 255].mean() < 12
    assert actual[32, 32].min() > 245


def test_segment_sign_16_bit_grey(tmp_path):
    image = Image.fromarray(np.asarray(draw_ring("white").convert("L")).astype(np.uint16) * 257)
    actual = load_drawing(tmp_path / "a.png", encode_image(image))
    assert actual[0, 0, 3] == 0
    assert abs(actual[32, 3, 0] - 66) < 5


@pytest.mark.parametrize(
    ("base_colour", "border_colour", "draw_pictogram"),
    [
        (BLUE, None, lambda draw: draw.polygon([(40, 20), (10, 100), (70, 100)], "white")),
        ("white", None, lambda draw: draw.line([(20, 20), (20, 100), (60, 100)], "black", 8)),
        ("white", "black", lambda draw: None),
        ("white", "black", lambda draw: draw.line([(0, 120), (80, 0)], "black", 8)),
        ("yellow", RED, lambda draw: None),
        (BLUE, "white", lambda draw: None),
        ("white", None, lambda draw: draw.rectangle((0, 60, 80, 120), BLUE)),
        ("yellow", None, lambda draw: draw.polygon([(0, 50), (80, 20), (80, 45), (0, 75)], RED)),
        ("white", None, lambda draw: draw.polygon([(0, 50), (80, 20), (80, 45), (0, 75)], RED)),
        ("white", None, lambda draw: draw.rectangle((30, 0, 50, 120), RED)),
        ("white", None, lambda draw: draw.line([(0, 120), (80, 0)], RED, 20)),
        ("black", None, lambda draw: draw.ellipse((10, 30, 70, 90), None, RED, 5)),
    ],
)
def test_segment_sign_keeps_rectangle_that_fills_image(base_colour, border_colour, draw_pictogram):
    image = Image.new("RGB", (80, 120), base_colour)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 79, 119), base_colour, border_colour, 4)
    draw_pictogram(draw)
    actual = _segmentation.segment_sign(image, "a.png").astype(int)
    expected = np.asarray(image.resize((43, 64), Image.Resampling.HAMMING))
    assert (actual[..., 3] == 255).sum() == 64 * 43
    assert np.abs(actual[:, 10:53, :3] - expected).mean() < 1


@pytest.mark.parametrize(
    ("base_colour", "pictogram", "is_plate"),
    [
        ("#fc0", '<path d="M0 26L50 9V22L0 39Z" fill="#e02"/>', True),
        ("#fc0", '<circle cx="25" cy="50" r="20" fill="#e02"/>', True),
        ("white", '<path d="M0 0H50V30H0ZM0 45H50V100H0Z" fill="#00c"/>', True),
        ("white", '<circle cx="25" cy="50" r="25" fill="#e02"/>', False),
        ("#222", '<circle cx="25" cy="50" r="20" fill="#e02"/>', False),
    ],
)
def test_segment_sign_tells_svg_plate_from_page(tmp_path, base_colour, pictogram, is_plate):
    markup = make_svg(f'<rect width="50" height="100" fill="{base_colour}"/>{pictogram}', 'viewBox="0 0 50 100"')
    opaque_area = (load_drawing(tmp_path / "a.svg", markup)[..., 3] > 127).sum()
    assert opaque_area == pytest.approx(64 * 32 if is_plate else np.pi * 32**2, rel=0.03)


def test_segment_sign_octagon_that_touches_opposite_edges():
    image = Image.new("RGB", (160, 100), "white")
    ImageDraw.Draw(image).regular_polygon((80, 50, 54), 8, fill=RED)
    assert (_segmentation.segment_sign(image, "a.png")[..., 3] > 127).mean() == pytest.approx(0.83, abs=0.03)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Image.new("RGB", (20, 20), "white"), "a.png is blank"),
        (Image.new("RGBA", (20, 20)), "a.png is blank"),
        (draw_ring(TRANSPARENT, size=4, fill=RED), "a.png is less than 8 pixels"),
    ],
)
def test_segment_sign_without_usable_sign(image, message):
    with pytest.raises(InputError, match=message):
        _segmentation.segment_sign(image, "a.png")


def test_erode_mask_matches_scipy():
    mask = np.random.default_rng(0).random((30, 40)) < 0.8
    np.testing.assert_array_equal(_segmentation._erode_mask(mask), ndimage.binary_erosion(mask))


def test_select_edge_connected_complements_scipy_fill_holes():
    mask = np.random.default_rng(0).random((30, 40)) < 0.5
    np.testing.assert_array_equal(~_segmentation._select_edge_connected(~mask), ndimage.binary_fill_holes(mask))
