"""Estimates a camera's heading and field of view from the signs that it sees twice.

Two views of a sign give the camera's motion in its own frame, since each box has a direction and a range. Comparing
that with the GPS track reveals how the camera is mounted, whether its compass is reliable, and its focal length.
"""

from collections.abc import Callable

import numpy as np

from mlf_kelm_jax.mapping import _evidence, _segments
from mlf_kelm_jax.mapping.association import Identities, normalise_rows
from mlf_kelm_jax.mapping.cameras import Rays
from mlf_kelm_jax.mapping.trajectories import Poses

__all__ = ["estimate_field_of_view", "estimate_headings"]

# A pair is two similar views this many metres apart. At most this many are used, from this many candidates each.
_MIN_BASELINE, _MAX_BASELINE = 3.0, 30.0
_MIN_SIMILARITY = 0.6
_MAX_PAIR_COUNT = 200
_MAX_CANDIDATE_COUNT = 200
# The log odds that a pair which agrees exactly shows one sign, before the precision of its views is counted.
_PAIR_LOG_ODDS = 3.0
# The standard deviations of a survey camera's recorded heading, and of a hand-held camera's.
_PRECISE_HEADING_ERROR, _COARSE_HEADING_ERROR = np.radians([1.5, 10])
# The negative log priors of a coarse heading, of a recorded heading that is useless, and of a rotated camera.
_COARSE_PENALTY, _UNRELIABLE_PENALTY, _ROTATION_PENALTY = 1.0, 3.0, 4.0
# An inertial system has this fraction of a survey camera's errors between frames, and this negative log prior.
_INERTIAL_ERROR_FRACTION, _INERTIAL_PENALTY = 0.3, 1.0
# The rotations that are tried, and then the corrections of the best one.
_COARSE_ROTATIONS, _FINE_ROTATIONS = np.radians(np.arange(0, 360, 6)), np.radians(np.arange(-3, 3.1, 0.25))
# A heading that fewer pairs confirm has at least the coarse error, unless it was recorded.
_MIN_CONFIRMING_PAIR_COUNT = 2
# In degrees: the prior on a field of view, which counts as this many pairs, and its range.
_TYPICAL_FIELD_OF_VIEW, _PRIOR_PAIR_COUNT = 75.0, 1
_FIELD_OF_VIEW_RANGE = 30.0, 140.0
_INITIAL_FIELDS_OF_VIEW = _TYPICAL_FIELD_OF_VIEW, 110.0, 50.0
_FIELD_OF_VIEW_STEP_COUNT = 4


def estimate_headings(
    travel: Poses, recorded_headings: np.ndarray, rays: Rays, identities: Identities, *, assume_forward: bool = True
) -> Poses:
    """Returns the poses of one camera's n views, with the headings that best explain them.

    The candidates are the recorded headings and the direction of travel, each with any constant rotation. Without
    evidence against them, the recorded headings are kept.

    Args:
      travel: the poses of `trajectories.estimate_poses`, in order of their odometers.
      recorded_headings: (n,) radians clockwise from north, or NaN where there is none.
      rays: the box of each view.
      identities: the appearance of each view.
      assume_forward: whether to use a direction of travel that no views confirm. Otherwise the headings are NaN.
    """
    candidates = _list_candidates(travel, recorded_headings)
    pairs = _select_pairs(travel, identities)
    best_score, best_poses = -np.inf, candidates[0][0]
    for poses, penalty in candidates if len(pairs) else []:
        scores = _score_pairs(poses, rays, pairs, _COARSE_ROTATIONS).sum(1)
        rotations = np.r_[0, _COARSE_ROTATIONS[scores.argmax()] + _FINE_ROTATIONS]
        scores = _score_pairs(poses, rays, pairs, rotations).sum(1) - penalty - _ROTATION_PENALTY * (rotations != 0)
        if scores.max() > best_score:
            best_score, best_poses = scores.max(), poses._replace(headings=poses.headings + rotations[scores.argmax()])

    is_confirmed = len(_keep_consistent(best_poses, rays, pairs)) >= _MIN_CONFIRMING_PAIR_COUNT
    if is_confirmed or np.isfinite(recorded_headings).any():
        return best_poses
    return best_poses._replace(
        headings=best_poses.headings * (1 if assume_forward else np.nan),
        heading_errors=np.maximum(best_poses.heading_errors, _COARSE_HEADING_ERROR),
    )


def estimate_field_of_view(
    travel: Poses, recorded_headings: np.ndarray, cast_rays: Callable[[float], Rays], identities: Identities
) -> float:
    """Returns the horizontal field of view, in degrees, at which the measured signs have their typical size.

    A sign's growth on approach determines the product of its size and the focal length. `cast_rays` returns the rays
    for a field of view, and the other arguments are those of `estimate_headings`.
    """
    all_pairs = _select_pairs(travel, identities)
    starts = [
        (angle, estimate_headings(travel, recorded_headings, cast_rays(angle), identities))
        for angle in _INITIAL_FIELDS_OF_VIEW
    ]
    field_of_view, poses = max(
        starts, key=lambda start: len(_keep_consistent(start[1], cast_rays(start[0]), all_pairs))
    )
    # A camera that looks sideways measures sizes by parallax, whatever its focal length.
    all_pairs = all_pairs[np.abs(np.cos(poses.headings - travel.headings))[all_pairs[:, 0]] > np.sqrt(0.5)]
    if not len(all_pairs):
        return _TYPICAL_FIELD_OF_VIEW
    typical_tangent = np.tan(np.radians(_TYPICAL_FIELD_OF_VIEW / 2))
    log_scale = np.log(typical_tangent / np.tan(np.radians(field_of_view / 2)))
    for _ in range(_FIELD_OF_VIEW_STEP_COUNT):
        rays = cast_rays(field_of_view)
        if not len(pairs := _keep_consistent(poses, rays, all_pairs)):
            break
        views = _evidence.make_view_evidence(
            _segments.take_rows(poses, pairs.ravel()), _segments.take_rows(rays, pairs.ravel())
        )
        evidence = _evidence.combine_evidence(views, np.arange(pairs.size) // 2, np.ones(pairs.size))
        size_ratios = evidence.prior_means / _evidence.solve_states(evidence).means[:, _evidence.INVERSE_SIZE]
        log_scale = (log_scale + np.median(np.log(size_ratios))) * len(pairs) / (len(pairs) + _PRIOR_PAIR_COUNT)
        half_angle = np.arctan(typical_tangent / np.exp(log_scale))
        field_of_view = float(np.clip(np.degrees(2 * half_angle), *_FIELD_OF_VIEW_RANGE))
    return field_of_view


def _list_candidates(travel: Poses, recorded_headings: np.ndarray) -> list[tuple[Poses, float]]:
    """Returns each source of headings with its negative log prior, the likeliest first."""
    coarse_travel = travel._replace(heading_errors=np.hypot(travel.heading_errors, _COARSE_HEADING_ERROR))
    is_recorded = np.isfinite(recorded_headings)
    if not is_recorded.any():
        return [(travel, 0), (coarse_travel, _COARSE_PENALTY)]
    rotation = np.angle(np.nansum(np.exp(1j * (recorded_headings - travel.headings))))
    headings = np.where(is_recorded, recorded_headings, travel.headings + rotation)
    precise, coarse = (
        travel._replace(headings=headings, heading_errors=np.where(is_recorded, error, coarse_travel.heading_errors))
        for error in (_PRECISE_HEADING_ERROR, _COARSE_HEADING_ERROR)
    )
    inertial = precise._replace(
        heading_errors=np.where(is_recorded, _INERTIAL_ERROR_FRACTION, 1) * precise.heading_errors,
        jitters=_INERTIAL_ERROR_FRACTION * precise.jitters,
    )
    return [(precise, 0), (inertial, _INERTIAL_PENALTY), (coarse, _COARSE_PENALTY), (travel, _UNRELIABLE_PENALTY)]


def _select_pairs(travel: Poses, identities: Identities) -> np.ndarray:
    """Returns (p, 2) views that probably show one sign: evenly spaced ones, with their best predecessors."""
    track_indices = _segments.renumber_groups(identities.tracks)
    # A track's anchor is three quarters along it, since its last views may be truncated.
    positions = _segments.average_groups(np.arange(len(track_indices)), track_indices)
    ends = _segments.select_best_rows(np.arange(len(track_indices)), track_indices)
    targets = ((positions + ends) / 2)[track_indices]
    anchors = _segments.select_best_rows(-np.abs(np.arange(len(track_indices)) - targets), track_indices)

    pairs = []
    for anchor in anchors[:: len(anchors) // _MAX_PAIR_COUNT + 1]:
        start, stop = np.searchsorted(travel.odometers, travel.odometers[anchor] - [_MAX_BASELINE, _MIN_BASELINE])
        candidates = np.arange(max(start, stop - _MAX_CANDIDATE_COUNT), stop)
        descriptors = normalise_rows(identities.descriptors[np.r_[anchor, candidates]])
        similarities = descriptors[1:] @ descriptors[0] + (track_indices[candidates] == track_indices[anchor])
        if similarities.max(initial=0) >= _MIN_SIMILARITY:
            pairs.append((candidates[similarities.argmax()], anchor))
    return np.array(pairs, int).reshape(-1, 2)


def _score_pairs(poses: Poses, rays: Rays, pairs: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Returns the (rotations, pairs) log likelihood ratios of "one sign or unrelated" to "unrelated"."""
    states = []
    for indices in np.tile(pairs.T, len(rotations)):
        pair_poses = _segments.take_rows(poses, indices)
        pair_poses = pair_poses._replace(headings=pair_poses.headings + rotations.repeat(len(pairs)))
        evidence = _evidence.make_view_evidence(pair_poses, _segments.take_rows(rays, indices))
        states.append(_evidence.solve_for_comparison(evidence))
    squared_distances, log_determinants = _evidence.compare_states(*states)
    return np.logaddexp(0, _PAIR_LOG_ODDS - (squared_distances + log_determinants) / 2).reshape(len(rotations), -1)


def _keep_consistent(poses: Poses, rays: Rays, pairs: np.ndarray) -> np.ndarray:
    """Returns the `pairs` that more probably show one sign than not."""
    return pairs[_score_pairs(poses, rays, pairs, np.zeros(1))[0] > np.log(2)] if len(pairs) else pairs
