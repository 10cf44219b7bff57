import numpy as np
import pytest
from PIL import Image

from mlf_kelm_jax.scenes import _visualization
from mlf_kelm_jax.scenes._visualization import Detection

BLACK_IMAGE = Image.new("RGB", (300, 200))


@pytest.mark.parametrize(("is_unknown", "expected_colour"), [(False, (60, 240, 110)), (True, (255, 180, 40))])
def test_draw_detections_outlines_box_on_copy(is_unknown, expected_colour):
    actual = _visualization.draw_detections(BLACK_IMAGE, [Detection((50, 60, 90, 100), "Stop", 0.9, is_unknown)])
    assert [actual.getpixel(position) for position in [(49, 80), (90, 80), (70, 100)]] == [expected_colour] * 3
    assert BLACK_IMAGE.getbbox() is None


def test_draw_detections_captions_do_not_cover_signs_on_one_pole():
    detections = [Detection((100, y, 140, y + 40), "Priority road", None, False) for y in (0, 44, 88)]
    actual = np.asarray(_visualization.draw_detections(BLACK_IMAGE, detections))
    for x1, y1, x2, y2 in (detection.box for detection in detections):
        assert not actual[y1:y2, x1:x2].any()


@pytest.mark.parametrize(
    ("name", "confidence", "is_unknown", "expected"),
    [("Stop", 0.876, False, "Stop (88%)"), ("x" * 99, None, False, "x" * 60), ("Stop", 0.2, True, "unknown")],
)
def test_format_caption(name, confidence, is_unknown, expected):
    assert _visualization._format_caption(Detection((0, 0, 9, 9), name, confidence, is_unknown)) == expected


def test_draw_detections_covers_no_sign_of_dense_chart():
    positions = [(x, y) for x in range(100, 1100, 44) for y in range(100, 500, 44)]
    detections = [Detection((x, y, x + 40, y + 40), "Priority road", 0.9, False) for x, y in positions]
    actual = np.asarray(_visualization.draw_detections(Image.new("RGB", (3000, 600)), detections))
    assert not any(actual[y : y + 40, x : x + 40].any() for x, y in positions)
    assert actual[:90].any()


def test_draw_detections_shrinks_caption_to_fit_between_signs():
    detections = [Detection((0, y, 1920, y + 40), "Stop", None, False) for y in (0, 70)]
    actual = np.asarray(_visualization.draw_detections(Image.new("RGB", (1920, 110)), detections))
    assert actual[48:56].any()
