import numpy as np
import pytest

from helpers import surveys
from mlf_kelm_jax.mapping import _segments, geodesy, triangulation


def measure_error(poses, rays, position, origin=surveys.ORIGIN):
    locations = triangulation.triangulate_signs(poses, rays, np.zeros(len(poses.points), int))
    return np.linalg.norm(locations.points - surveys.convert_offsets(position, origin)), locations.errors[0]


@pytest.mark.parametrize("position", [(4, 40), (0, 40), (-7, 35)])
@pytest.mark.parametrize("size", [0.4, 0.7, 1.5])
def test_sign_of_any_size_is_located_even_without_parallax(position, size):
    poses, rays, *_ = surveys.simulate_passes([{"position": position, "size": size}])
    assert measure_error(poses, rays, position)[0] < 1


def test_sign_is_located_across_antimeridian():
    origin = geodesy.convert_to_ecef([-16.8], [179.99999])
    poses, rays, *_ = surveys.simulate_passes([{"position": (4, 40)}], origin=origin)
    assert measure_error(poses, rays, (4, 40), origin)[0] < 0.2


def test_single_view_uses_size_prior_and_has_larger_error():
    poses, rays, *_ = surveys.simulate_passes([{"position": (4, 40), "size": 0.8}])
    error, reported_error = measure_error(*(_segments.take_rows(table, slice(1)) for table in (poses, rays)), (4, 40))
    assert 2 < error < 5
    assert reported_error > 2 * measure_error(poses, rays, (4, 40))[1]


def test_outlier_is_discounted():
    poses, rays, *_ = surveys.simulate_passes([{"position": (4, 40)}], step=2)
    rays.azimuths[-2] -= 0.4
    assert measure_error(poses, rays, (4, 40))[0] < 0.2


def test_sign_that_moves_with_camera_stays_within_its_apparent_range():
    poses, rays, *_ = surveys.simulate_passes([{"position": (4, 40)}])
    rays = _segments.take_rows(rays, np.full(len(poses.points), 5))
    locations = triangulation.triangulate_signs(poses, rays, np.zeros(len(poses.points), int))
    assert np.linalg.norm(poses.points - locations.points, axis=1).min() < 1.1 * 0.7 / rays.angular_heights[0]


def test_passes_average_their_gps_offsets():
    sign = {"position": (4, 40)}
    one_pass = measure_error(*surveys.simulate_passes([sign], [(1, 2)])[:2], (4, 40))
    two_passes = measure_error(*surveys.simulate_passes([sign], [(1, 2), (-1, -2)])[:2], (4, 40))
    assert one_pass[0] == pytest.approx(np.hypot(1, 2), abs=0.2)
    assert two_passes[0] < 0.2
    assert two_passes[1] < one_pass[1]


def test_view_without_heading_gives_camera_position_with_range_as_error():
    poses, rays, *_ = (
        _segments.take_rows(table, slice(1)) for table in surveys.simulate_passes([{"position": (0, 20)}])[:2]
    )
    locations = triangulation.triangulate_signs(poses._replace(headings=np.array([np.nan])), rays, np.zeros(1, int))
    np.testing.assert_allclose(locations.points, poses.points, rtol=0, atol=0.01)
    assert locations.errors[0] > 20
    assert np.isnan(locations.facings[0])


@pytest.mark.parametrize("facing", [180, 215])
def test_facing_follows_foreshortening(facing):
    sign = {"position": (5, 40), "facing": np.radians(facing), "size": 1.2}
    poses, rays, _, sign_indices = surveys.simulate_passes([sign], step=2, field_of_view=360)
    assert np.degrees(triangulation.triangulate_signs(poses, rays, sign_indices).facings[0]) == pytest.approx(
        facing, abs=10
    )
