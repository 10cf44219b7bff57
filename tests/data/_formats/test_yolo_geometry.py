import pytest

from helpers.detection_layouts import write_images
from helpers.layouts import write_text
from mlf_kelm_jax.data import folders

pytestmark = pytest.mark.usefixtures("working_directory")

BOX = "0 0.7 0.6 0.2 0.2"


def read_corners(text, **options):
    write_images("images")
    write_text("labels/a.txt", text)
    return [pytest.approx(entry.box.corners) for entry in folders.listing(".", **options)]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"{BOX} 0.93 1", id="score and first track"),
        pytest.param(f"{BOX} 0.93 17\n{BOX} 0.5", id="score and track"),
        pytest.param(f"{BOX} 17", id="track"),
        pytest.param("0 0.6 0.7 0.7 0.5 0.8 0.7 0.93 4", id="polygon, score and track"),
        pytest.param(f"{BOX} 0.6 0.5 0.8 0.7 0 0", id="keypoints"),
        pytest.param(f"{BOX} 0.6 0.5 2 0.8 0.7 1 0 0 0", id="keypoints with visibility"),
        pytest.param(f"{BOX} 0.6 0.5 0.99 0.8 0.7 0.98 0.9 3", id="predicted keypoints"),
    ],
)
def test_parse_boxes_ignores_numbers_after_box(text):
    assert read_corners(text) == [(0.6, 0.5, 0.8, 0.7)]


@pytest.mark.parametrize("class_names", [None, "data.yaml"])
def test_parse_boxes_follows_keypoint_shape(class_names):
    write_text("data.yaml", "names: [stop]\nkpt_shape: [2, 2]\n")
    assert read_corners(f"{BOX} 0.1 0.1 0 0", class_names=class_names) == [(0.6, 0.5, 0.8, 0.7)]


def test_parse_boxes_keeps_triangle_at_bottom_edge():
    text = "0 0.1 0.6 0.3 0.6 0.2 1\n0 0.6 0.7 0.7 0.5 0.8 0.7"
    assert read_corners(text) == [(0.1, 0.6, 0.3, 1), (0.6, 0.5, 0.8, 0.7)]
