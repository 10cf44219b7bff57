import itertools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mlf_kelm_jax.scenes import boxes


@st.composite
def draw_box(draw):
    x, y = draw(st.integers(0, 12)), draw(st.integers(0, 12))
    return x, y, x + draw(st.integers(1, 12)), y + draw(st.integers(1, 12))


BOX_LISTS = st.lists(draw_box(), min_size=1, max_size=12)
NESTED_BOXES = [[0, 0, 50, 50], [10, 10, 20, 20]]


def compute_iou_from_pixels(first_box, second_box):
    first, second = (set(itertools.product(range(x1, x2), range(y1, y2))) for x1, y1, x2, y2 in (first_box, second_box))
    return len(first & second) / len(first | second)


@given(BOX_LISTS, BOX_LISTS)
def test_iou_equals_ratio_of_pixel_counts(first_boxes, second_boxes):
    expected = [[compute_iou_from_pixels(first, second) for second in second_boxes] for first in first_boxes]
    np.testing.assert_allclose(boxes.iou(first_boxes, second_boxes), expected)


def test_iou_under_jit_with_zero_area_box():
    corners = np.array([[0, 0, 4, 4], [2, 0, 6, 4], [3, 3, 3, 3]])
    expected = [[1, 1 / 3, 0], [1 / 3, 1, 0], [0, 0, 0]]
    np.testing.assert_allclose(jax.jit(boxes.iou)(corners, corners), expected)


def test_iou_of_empty_list():
    assert boxes.iou([], NESTED_BOXES).shape == (0, 2)


@given(BOX_LISTS)
def test_suppress_keeps_box_unless_better_kept_box_overlaps(corners):
    scores = np.random.default_rng(0).random(len(corners))
    kept_indices = boxes.suppress(corners, scores, 0.2)
    overlaps = boxes.iou(corners, corners) > 0.2
    assert np.all(np.diff(scores[kept_indices]) < 0)
    for index in range(len(corners)):
        better_indices = kept_indices[scores[kept_indices] > scores[index]]
        assert (index in kept_indices) != overlaps[index, better_indices].any()


def test_suppress_keeps_nested_box_by_default():
    assert boxes.suppress(NESTED_BOXES, [0.9, 0.8]).tolist() == [0, 1]


def test_suppress_drops_nested_box_on_request():
    assert boxes.suppress(NESTED_BOXES, [0.9, 0.8], nested=0.7).tolist() == [0]


def test_suppress_empty_list():
    assert boxes.suppress([], []).tolist() == []


def test_match_takes_best_unmatched_ground_truth():
    detections = [[50, 0, 60, 10], [2, 0, 12, 10], [2, 0, 12, 10], [2, 0, 12, 10]]
    assert boxes.match(detections, [[0, 0, 10, 10], [2, 0, 12, 10]]).tolist() == [-1, 1, 0, -1]


def test_match_without_ground_truth():
    assert boxes.match(NESTED_BOXES, []).tolist() == [-1, -1]


@given(BOX_LISTS)
def test_decode_inverts_encode(corners):
    expected, centre = np.array(corners), np.array([4.0, 12.0])
    actual = boxes.decode(boxes.encode(expected, centre, 8), centre, 8)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
