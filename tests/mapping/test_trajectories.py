import numpy as np

from helpers import surveys
from mlf_kelm_jax.mapping import geodesy, trajectories


def locate_on_circle(times):
    return surveys.convert_offsets(50 * np.column_stack([1 - np.cos(times / 5), np.sin(times / 5)]))


def test_interpolation_follows_curve_and_gives_its_heading():
    fix_times, times = np.arange(20.0), np.arange(2, 17, 0.1)
    points = trajectories.interpolate_track(fix_times, locate_on_circle(fix_times), times)
    assert np.linalg.norm(points - locate_on_circle(times), axis=1).max() < 0.02
    headings = trajectories.estimate_poses(points, noise=0.02).headings
    np.testing.assert_allclose(headings[4:-3], times[4:-3] / 5 - 1.2 / 50, atol=0.002)


def test_noisy_track_is_smoothed():
    times = np.arange(200.0)
    offsets = np.column_stack([0 * times, 10 * times])
    noisy_points = surveys.convert_offsets(offsets + np.random.default_rng(0).normal(0, 2, offsets.shape))
    assert 1.6 < trajectories.estimate_noise(noisy_points) < 2.4
    errors = trajectories.interpolate_track(times, noisy_points, times) - surveys.convert_offsets(offsets)
    assert np.sqrt(np.mean(errors**2) * 3 / 2) < 1.2


def test_gap_has_no_position_unless_receiver_stood_still():
    fix_times, north = np.array([0.0, 1, 61, 62, 122, 123]), np.array([0, 10, 500, 510, 512, 520])
    fix_points = surveys.convert_offsets(np.column_stack([0 * north, north]))
    points = trajectories.interpolate_track(fix_times, fix_points, np.array([-5, 0.5, 30, 92, 130]))
    np.testing.assert_allclose(
        geodesy.compute_offsets(surveys.ORIGIN.repeat(5, 0), points)[:, 1], [np.nan, 5, np.nan, 511, np.nan]
    )


def test_heading_is_carried_over_standstill_and_missing_without_motion():
    points = surveys.convert_offsets([(east, 0) for east in (0, 5, 10, 10, 10, 10, 15)])
    np.testing.assert_allclose(trajectories.estimate_poses(points, noise=0.1).headings, np.pi / 2, atol=1e-4)
    assert np.isnan(trajectories.estimate_poses(points[2:6], noise=0.1).headings).all()


def test_spike_is_found_but_slow_detour_and_u_turn_are_not():
    north = [0, 5, 10, 15, 20, 25, 20, 15, 10]
    points = surveys.convert_offsets([(60 * (index == 2), value) for index, value in enumerate(north)])
    assert np.flatnonzero(trajectories.find_spikes(points, np.arange(9.0))).tolist() == [2]
    assert not trajectories.find_spikes(points, 60 * np.arange(9.0)).any()
