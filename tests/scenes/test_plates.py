import numpy as np
import pytest

from mlf_kelm_jax.scenes._plates import find_parent_signs

SIGN = (100, 100, 160, 160)
PLATE = (102, 162, 158, 186)


@pytest.mark.parametrize(
    ("sign_boxes", "expected"),
    [
        pytest.param([], [], id="no boxes"),
        pytest.param([PLATE], [-1], id="plate alone"),
        pytest.param([SIGN, PLATE], [-1, 0], id="one plate"),
        pytest.param([SIGN, (115, 161, 145, 191)], [-1, 0], id="small square plate"),
        pytest.param([SIGN, (95, 161, 165, 206)], [-1, 0], id="plate with several lines"),
        pytest.param([(102, 188, 158, 212), PLATE, SIGN], [2, 2, -1], id="second plate"),
        pytest.param([(96, 40, 164, 99), SIGN, PLATE], [-1, -1, 1], id="two signs on one post"),
        pytest.param([SIGN, (106, 161, 154, 209)], [-1, -1], id="smaller sign below"),
        pytest.param([SIGN, (102, 74, 158, 98)], [-1, -1], id="above"),
        pytest.param([SIGN, (142, 162, 198, 186)], [-1, -1], id="beside the post"),
        pytest.param([SIGN, (102, 200, 158, 224)], [-1, -1], id="far below"),
        pytest.param([SIGN, (102, 132, 158, 156)], [-1, -1], id="inside"),
        pytest.param([SIGN, (122, 162, 138, 170)], [-1, -1], id="distant sign"),
        pytest.param([SIGN, (60, 162, 200, 186)], [-1, -1], id="direction board below"),
        pytest.param([(0, 0, 120, 40), (0, 41, 120, 61)], [-1, -1], id="stacked direction boards"),
        pytest.param([(5, 5, 5, 5), (5, 5, 5, 5)], [-1, -1], id="empty boxes"),
    ],
)
def test_find_parent_signs(sign_boxes, expected):
    assert find_parent_signs(sign_boxes).tolist() == expected


def test_parents_do_not_depend_on_scale_or_viewing_angle():
    sign_boxes = np.array([SIGN, PLATE, (102, 188, 158, 212)])
    assert find_parent_signs(sign_boxes * (2, 5, 2, 5)).tolist() == [-1, 0, 0]
