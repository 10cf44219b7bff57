"""Estimates each sign's position, its error and its facing from the views that show it."""

from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.mapping import _evidence, _segments, geodesy
from mlf_kelm_jax.mapping.cameras import Rays
from mlf_kelm_jax.mapping.trajectories import Poses

__all__ = ["Locations", "triangulate_signs"]

# Views that are closer together than this many metres have correlated errors, and share the weight of one.
_INDEPENDENT_VIEW_SPACING = 2.0
_MIN_VIEW_WEIGHT = 1e-3
_REWEIGHTING_STEP_COUNT = 4
# The degrees of freedom of the Student's t distribution of the residuals. Fewer discount outliers more.
_DEGREES_OF_FREEDOM = 4.0
# A fit that keeps less of its views' weight has failed.
_MIN_INLIER_FRACTION = 0.7
# The standard deviation of a box's aspect ratio, and of the prior on the facing, in radians.
_ASPECT_RATIO_ERROR = 0.1
_FACING_PRIOR_ERROR = 0.35


class Locations(NamedTuple):
    """The estimates for m signs.

    Attributes:
      points: (m, 3) ECEF positions.
      errors: (m,) the root mean square horizontal error, in metres, including that of the GPS.
      facings: (m,) the bearing that each sign faces, in radians clockwise from north, or NaN if no view has a heading.
    """

    points: np.ndarray
    errors: np.ndarray
    facings: np.ndarray


def triangulate_signs(poses: Poses, rays: Rays, sign_indices: np.ndarray) -> Locations:
    """Locates signs from n views. One view is enough, and outliers are discounted.

    The views of one pass share a GPS offset, so each pass is fitted alone, and the passes are then averaged.

    Args:
      poses: the camera of each view.
      rays: the box of each view.
      sign_indices: (n,) the sign that each view shows. They are contiguous from 0, as `associate_views` returns them.
    """
    pass_indices, view_weights = split_passes(poses.odometers, sign_indices)
    points, covariances = _evidence.compute_positions(fit_passes(poses, rays, pass_indices, view_weights))
    gps_errors = _segments.average_groups(poses.gps_errors, pass_indices)
    covariances += gps_errors[:, None, None] ** 2 * np.eye(2)[None]

    pass_signs = np.empty(len(points), int)
    pass_signs[pass_indices] = sign_indices
    points, errors = _average_passes(points, covariances, pass_signs)
    return Locations(points, errors, _estimate_facings(poses, rays, sign_indices, view_weights))


def split_passes(odometers: np.ndarray, sign_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (n,) index of each view's pass by its sign, and the (n,) weights that discount redundant views."""
    order = np.lexsort((odometers, sign_indices))
    spacings = np.diff(odometers[order], prepend=-np.inf)
    starts_pass = (spacings > _evidence.MAX_PASS_GAP) | (np.diff(sign_indices[order], prepend=-1) > 0)
    pass_indices, weights = np.empty(len(order), int), np.empty(len(order))
    pass_indices[order] = np.cumsum(starts_pass) - 1
    weights[order] = np.where(starts_pass, 1, np.clip(spacings / _INDEPENDENT_VIEW_SPACING, _MIN_VIEW_WEIGHT, 1))
    return pass_indices, weights


def fit_passes(poses: Poses, rays: Rays, pass_indices: np.ndarray, view_weights: np.ndarray) -> _evidence.Gaussians:
    """Fits each pass by iteratively reweighted least squares.

    If no fixed sign of a plausible size explains a pass, its poses are wrong or the sign moves. It then gets the
    estimate of its most precise view alone.
    """
    views = _evidence.make_view_evidence(poses, rays)
    measurements = _evidence.solve_states(views).means
    weights = view_weights
    for _ in range(_REWEIGHTING_STEP_COUNT):
        states = _evidence.solve_states(_evidence.combine_evidence(views, pass_indices, weights))
        residuals = (
            _evidence.move_origins(_segments.take_rows(states, pass_indices), views.origins).means - measurements
        )
        squared_residuals = np.vecdot(residuals, np.matvec(views.matrices, residuals))
        weights = view_weights * np.minimum((_DEGREES_OF_FREEDOM + 3) / (_DEGREES_OF_FREEDOM + squared_residuals), 1)

    sizes = 1 / states.means[:, _evidence.INVERSE_SIZE]
    is_implausible = np.isclose(sizes, _evidence.MIN_SIZE) | np.isclose(sizes, _evidence.MAX_SIZE)
    is_implausible |= np.bincount(pass_indices, weights) < _MIN_INLIER_FRACTION * np.bincount(
        pass_indices, view_weights
    )
    weights = weights * ~is_implausible[pass_indices]
    weights[_segments.select_best_rows(rays.angular_heights / rays.box_errors, pass_indices)[is_implausible]] = 1
    return _evidence.solve_states(_evidence.combine_evidence(views, pass_indices, weights))


def _average_passes(points: np.ndarray, covariances: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each sign's precision-weighted mean of its passes' `points`, and the error of that mean."""
    precisions = np.linalg.inv(covariances)
    origins = points[_segments.select_best_rows(np.linalg.trace(precisions), signs)]
    offsets = geodesy.compute_offsets(origins[signs], points)
    mean_covariances = np.linalg.inv(_segments.sum_groups(precisions, signs))
    mean_offsets = np.matvec(mean_covariances, _segments.sum_groups(np.matvec(precisions, offsets), signs))

    # Passes that disagree by more than their covariances allow raise the error.
    residuals = offsets - mean_offsets[signs]
    chi_squared = np.bincount(signs, np.vecdot(residuals, np.matvec(precisions, residuals)))
    inflations = np.maximum(chi_squared / np.maximum(2 * np.bincount(signs) - 2, 1), 1)
    return geodesy.apply_offsets(origins, mean_offsets), np.sqrt(np.linalg.trace(mean_covariances) * inflations)


def _estimate_facings(poses: Poses, rays: Rays, sign_indices: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
    """Fits the foreshortening: a view's aspect ratio is the sign's, times the cosine of its angle to the facing.

    That is linear in the sign's normal, scaled by its aspect ratio. The prior is that a sign faces its distant views,
    which lie along the road.
    """
    has_heading = np.isfinite(poses.headings)
    bearings = np.where(has_heading, poses.headings, 0) + rays.azimuths
    directions = -np.column_stack([np.sin(bearings), np.cos(bearings)])
    weights = view_weights * has_heading
    prior_normals = _segments.sum_groups(directions * (weights / rays.angular_heights**2)[:, None], sign_indices)
    prior_bearings = geodesy.compute_bearings(prior_normals)

    angles = geodesy.compute_bearings(directions) - prior_bearings[sign_indices]
    design = np.column_stack([np.cos(angles), np.sin(angles)])
    precisions = weights / (_ASPECT_RATIO_ERROR**2 + (2 * rays.box_errors) ** 2)
    aspect_ratios = rays.aspect_ratios / _segments.average_groups(rays.aspect_ratios, sign_indices)[sign_indices]
    matrices = _segments.sum_groups(_evidence.compute_outer_products(design, precisions), sign_indices)
    vectors = _segments.sum_groups(design * (precisions * aspect_ratios)[:, None], sign_indices)
    matrices += np.diag([1, _FACING_PRIOR_ERROR**-2])[None]
    normals = np.linalg.solve(matrices, (vectors + np.array([[1, 0]]))[..., None])[..., 0]
    facings = prior_bearings + np.arctan2(normals[:, 1], normals[:, 0])
    return np.where(prior_normals.any(1), facings % (2 * np.pi), np.nan)
