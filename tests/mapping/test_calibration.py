import numpy as np
import pytest

from helpers import surveys
from mlf_kelm_jax.mapping import calibration, cameras

STREET = [{"position": ((-1) ** index * 5, 25 + 14 * index), "label": index} for index in range(8)]


def estimate_degrees(rotation, recorded_degrees, **options):
    travel, rays, identities, _ = surveys.simulate_passes(
        STREET, rotation=np.radians(rotation), field_of_view=360, length=140, **options
    )
    recorded_headings = np.radians(np.resize(recorded_degrees, len(travel.points)))
    return np.degrees(calibration.estimate_headings(travel, recorded_headings, rays, identities).headings) % 360


@pytest.mark.parametrize("rotation", [20, 90, 180, 253])
def test_rotated_camera_without_heading_is_calibrated(rotation):
    np.testing.assert_allclose(estimate_degrees(rotation, np.nan), rotation, atol=1.5)


@pytest.mark.parametrize("recorded_degrees", [30, 210, [30, np.nan], [0, 140, 260, 75, 310]])
def test_recorded_heading_is_kept_only_if_views_confirm_it(recorded_degrees):
    np.testing.assert_allclose(estimate_degrees(30, recorded_degrees), 30, atol=1.5)


def test_recorded_heading_is_kept_without_repeated_views():
    np.testing.assert_allclose(estimate_degrees(30, 77, step=45), 77)


def test_unconfirmed_direction_of_travel_is_used_only_if_assumed():
    travel, rays, identities, _ = surveys.simulate_passes(STREET, step=45, length=140)
    for assume_forward in True, False:
        arguments = travel, np.full(len(travel.points), np.nan), rays, identities
        headings = calibration.estimate_headings(*arguments, assume_forward=assume_forward).headings
        assert np.isfinite(headings).all() == assume_forward


@pytest.mark.parametrize("field_of_view", [50, 110])
def test_field_of_view_is_estimated_from_sign_sizes(field_of_view):
    travel, boxes, identities, _ = surveys.simulate_pass(STREET, length=140, field_of_view=field_of_view)
    actual = calibration.estimate_field_of_view(
        travel,
        np.full(len(boxes), np.nan),
        lambda angle: cameras.cast_rays(boxes, surveys.IMAGE_SIZE, angle),
        identities,
    )
    assert actual == pytest.approx(field_of_view, abs=6)
