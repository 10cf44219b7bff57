"""Turns GPS fixes into camera poses: interpolation, smoothing and the direction of travel."""

from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.mapping import geodesy

__all__ = ["DEFAULT_GPS_ERROR", "Poses", "estimate_noise", "estimate_poses", "find_spikes", "interpolate_track"]

# A consumer receiver's standard deviation on each axis, in metres.
DEFAULT_GPS_ERROR = 2.5
# A noisy track also has a larger offset. This multiple of its noise is added in quadrature, up to this many metres.
_OFFSET_PER_NOISE, _MAX_NOISE_OFFSET = 5.0, 5.0
# A spike is a detour of at least this many metres, this many median steps, and this many metres per second.
_MIN_SPIKE_METRES, _SPIKE_STEPS, _MIN_SPIKE_SPEED = 20.0, 4.0, 10.0
# A longer gap between fixes has no position, unless the receiver moved less than `_MAX_STATIONARY_METRES` in it.
MAX_GAP_SECONDS = 10.0
_MAX_STATIONARY_METRES = 15.0
# A frame this long before a first fix or after a last one is still located.
_MAX_EXTRAPOLATION_SECONDS = 1.0
# The spectral density of a vehicle's acceleration, in m²/s³. A lower one smooths a noisy track more.
_ACCELERATION_DENSITY = 0.5
_MIN_SMOOTHED_FIX_COUNT = 5
_MIN_NOISE_METRES = 0.02
# The direction of travel is that of a chord which extends this far each way, or this many times the noise.
_MIN_HALF_CHORD_METRES = 1.5
_HALF_CHORD_PER_NOISE = 6.0
# The error of a camera's heading on a straight road, and the fraction of the turn within the chord that adds to it.
_STRAIGHT_HEADING_ERROR = np.radians(0.7)
_TURN_ERROR_FRACTION = 0.3
# A vehicle points where its rear axle moves, and so where a receiver this many metres ahead of that moved before.
_AXLE_DISTANCE = 1.2
# The error of a heading that is carried over a standstill.
_STATIONARY_HEADING_ERROR = np.radians(5)


class Poses(NamedTuple):
    """Where a camera was for each of n frames or detections. Errors are standard deviations.

    Attributes:
      points: (n, 3) ECEF positions.
      headings: (n,) the direction of the image's centre, in radians clockwise from north, or NaN if it is not known.
      heading_errors: (n,) in radians.
      gps_errors: (n,) in metres on each axis: the offset that the positions of one pass share.
      jitters: (n,) in metres on each axis: the part of the error that differs between neighbouring frames.
      odometers: (n,) the metres travelled. Readings over 100 m apart belong to different passes.
    """

    points: np.ndarray
    headings: np.ndarray
    heading_errors: np.ndarray
    gps_errors: np.ndarray
    jitters: np.ndarray
    odometers: np.ndarray


def estimate_noise(points: np.ndarray) -> float:
    """Returns the standard deviation in metres of the white noise on consecutive (n, 3) ECEF `points`.

    It is read from the fourth differences across the direction of travel, which neither speed nor irregular timing
    affects. Their median ignores corners.
    """
    if len(points) < _MIN_SMOOTHED_FIX_COUNT:
        return _MIN_NOISE_METRES
    centres = points[2:-2]
    differences = geodesy.compute_offsets(centres, centres + np.diff(points, 4, axis=0))
    bearings = geodesy.compute_bearings(geodesy.compute_offsets(points[:-4], points[4:]))
    lateral = differences[:, 0] * np.cos(bearings) - differences[:, 1] * np.sin(bearings)
    # A fourth difference has 70 times the variance of white noise, and the median of |N(0, 1)| is 0.6745.
    return max(float(np.median(np.abs(lateral))) / 0.6745 / np.sqrt(70), _MIN_NOISE_METRES)


def find_spikes(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns which of the consecutive (n, 3) ECEF `points` are GPS errors: long, fast detours between two neighbours.

    `times` are in seconds, and may be NaN. The first and the last point are never spikes.
    """
    is_spike = np.zeros(len(points), bool)
    if len(points) > 2:
        steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
        median_step = np.quantile(steps, 0.5, method="lower")
        detours = steps[:-1] + steps[1:] - np.linalg.norm(points[2:] - points[:-2], axis=1)
        is_slow = detours < _MIN_SPIKE_SPEED * (times[2:] - times[:-2])
        # A spike also lengthens its neighbours' detours, but by less.
        is_longest = (detours >= np.r_[0, detours[:-1]]) & (detours >= np.r_[detours[1:], 0])
        is_spike[1:-1] = is_longest & ~is_slow & (detours > max(_MIN_SPIKE_METRES, _SPIKE_STEPS * median_step))
    return is_spike


def interpolate_track(fix_times: np.ndarray, fix_points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns the (n, 3) ECEF positions at `times`, on a cubic spline that smooths the fixes according to their noise.

    Args:
      fix_times: (m,) strictly increasing seconds.
      fix_points: (m, 3) ECEF positions.
      times: (n,) seconds on the same clock.

    Returns:
      The positions, which are NaN outside the track and in its gaps.
    """
    points = np.full((len(times), 3), np.nan)
    if not len(fix_times):
        return points
    is_gap = np.diff(fix_times) > MAX_GAP_SECONDS
    for indices in np.split(np.arange(len(fix_times)), np.flatnonzero(is_gap) + 1):
        first, last = indices[0], indices[-1]
        is_covered = np.abs(times - np.clip(times, fix_times[first], fix_times[last])) <= _MAX_EXTRAPOLATION_SECONDS
        if is_covered.any():
            points[is_covered] = _evaluate_spline(fix_times[indices], fix_points[indices], times[is_covered])
        # Loggers pause at a standstill.
        if first and np.linalg.norm(fix_points[first] - fix_points[first - 1]) < _MAX_STATIONARY_METRES:
            pair = slice(first - 1, first + 1)
            is_in_pause = (times > fix_times[first - 1]) & (times < fix_times[first])
            points[is_in_pause] = _evaluate_spline(fix_times[pair], fix_points[pair], times[is_in_pause])
    return points


def estimate_poses(points: np.ndarray, noise: float) -> Poses:
    """Returns the poses of a camera that looks in its direction of travel.

    Args:
      points: (n, 3) consecutive ECEF positions.
      noise: the standard deviation of their white noise, in metres.

    Returns:
      The poses. Their headings are NaN if the camera never moves.
    """
    gps_error = np.hypot(DEFAULT_GPS_ERROR, min(_OFFSET_PER_NOISE * noise, _MAX_NOISE_OFFSET))
    odometers = np.cumsum(np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1))
    half_chord = max(_MIN_HALF_CHORD_METRES, _HALF_CHORD_PER_NOISE * noise)
    previous = np.maximum(np.searchsorted(odometers, odometers - half_chord, side="right") - 1, 0)
    following = np.minimum(np.searchsorted(odometers, odometers + half_chord), len(points) - 1)
    backward = -geodesy.compute_offsets(points, points[previous])
    forward = geodesy.compute_offsets(points, points[following])
    chord_lengths = np.linalg.norm(backward + forward, axis=1)

    turns = np.angle(np.exp(1j * (geodesy.compute_bearings(forward) - geodesy.compute_bearings(backward))))
    turns = np.where(backward.any(1) & forward.any(1), turns, 0)
    noise_errors = np.sqrt(2) * noise / np.maximum(chord_lengths, half_chord)
    heading_errors = np.sqrt(_STRAIGHT_HEADING_ERROR**2 + (_TURN_ERROR_FRACTION * turns) ** 2 + noise_errors**2)

    is_moving = chord_lengths >= half_chord
    headings = np.full(len(points), np.nan)
    if is_moving.any():
        moving_headings = np.unwrap(geodesy.compute_bearings(backward + forward)[is_moving])
        headings = np.interp(odometers - _AXLE_DISTANCE, odometers[is_moving], moving_headings)
    heading_errors = np.where(is_moving, heading_errors, _STATIONARY_HEADING_ERROR)
    return Poses(
        points, headings, heading_errors, np.full(len(points), gps_error), np.full(len(points), noise), odometers
    )


def _evaluate_spline(fix_times: np.ndarray, fix_points: np.ndarray, times: np.ndarray) -> np.ndarray:
    from scipy import interpolate  # It is slow to import, and photographs do not need it.

    knots, offsets = fix_times - fix_times[0], fix_points - fix_points[0]
    if len(knots) < _MIN_SMOOTHED_FIX_COUNT:
        return np.column_stack([np.interp(times, fix_times, coordinates) for coordinates in fix_points.T])
    # With this penalty, the spline is the Kalman smoother of a constant-velocity model.
    penalty = estimate_noise(fix_points) ** 2 / _ACCELERATION_DENSITY
    return fix_points[0] + interpolate.make_smoothing_spline(knots, offsets, lam=penalty)(times - fix_times[0])
