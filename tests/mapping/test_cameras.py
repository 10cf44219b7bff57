import numpy as np
import pytest

from helpers import surveys
from mlf_kelm_jax.mapping import cameras


@pytest.mark.parametrize("field_of_view", [90, 360])
def test_rays_recover_direction_and_size(field_of_view):
    box = surveys.project_sign(np.array([6.0, 8.0]), 0, field_of_view=field_of_view)
    rays = cameras.cast_rays(box, surveys.IMAGE_SIZE, field_of_view)
    np.testing.assert_allclose(np.ravel(rays[:4]), [np.arctan2(6, 8), 0.1, 0.07, 0.8], rtol=0.01)


def test_box_at_edge_has_large_error_except_in_panorama():
    boxes = np.array([[0, 400, 60, 460], [300, 400, 360, 460]])
    flat, panorama = (cameras.cast_rays(boxes, (2000, 1000), angle).box_errors for angle in (60, 360))
    assert flat[0] > 10 * flat[1]
    assert panorama[0] == panorama[1]
