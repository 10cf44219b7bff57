"""The linear Gaussian model of a sign that both triangulation and association use.

A box gives a sign's offset from the camera in units of the sign's own height s: its direction divided by its angular
height. For a sign at X and a camera at C, that offset is X/s - C/s. It is linear in the state (east/s, north/s, up/s,
1/s), so the views of a sign combine by adding their information matrices, with no initial guess and no iteration. Both
parallax and growth determine 1/s. Where neither does, a prior on the size does.
"""

from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.mapping import _segments, geodesy
from mlf_kelm_jax.mapping.cameras import Rays
from mlf_kelm_jax.mapping.trajectories import Poses

# The indices in the state.
HORIZONTAL, UP, INVERSE_SIZE = slice(0, 2), 2, 3
# Views whose odometers differ by more than this many metres belong to different passes.
MAX_PASS_GAP = 100.0
# The typical height of a sign, in metres. One that is wider than a triangle is a plate or a board, down to half as
# high.
_TYPICAL_SIZE = 0.7
_TRIANGLE_ASPECT_RATIO = 1.15
# The relative standard deviation of the prior on 1/s.
_SIZE_PRIOR_ERROR = 0.3
# The range of plausible heights, in metres.
MIN_SIZE, MAX_SIZE = 0.1, 3.0
# A detector's heights are biased at small sizes, and that does not average out. So their error counts this many times.
_HEIGHT_ERROR_FACTOR = 3.0
# The standard deviation of the camera's pitch, which is not measured.
_PITCH_ERROR = np.radians(2)


class Evidence(NamedTuple):
    """What is known about the states of m signs, in information form.

    Attributes:
      origins: (m, 3) the ECEF point from which each state's east and north are measured.
      matrices: (m, 4, 4) information matrices, without the prior.
      vectors: (m, 4) information vectors, without the prior.
      prior_means: (m,) the prior's 1/s.
      prior_precisions: (m,) its inverse variance.
    """

    origins: np.ndarray
    matrices: np.ndarray
    vectors: np.ndarray
    prior_means: np.ndarray
    prior_precisions: np.ndarray


class Gaussians(NamedTuple):
    """The (m, 4) means and the (m, 4, 4) covariances of m states, relative to (m, 3) ECEF origins."""

    origins: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def make_view_evidence(poses: Poses, rays: Rays) -> Evidence:
    """Returns the evidence of each view alone, with its camera as the origin."""
    prior_means = 1 / (_TYPICAL_SIZE * np.clip(_TRIANGLE_ASPECT_RATIO / rays.aspect_ratios, 0.5, 1))
    ranges = 1 / rays.angular_heights
    shared_variances = (prior_means * poses.jitters) ** 2
    radial_variances = (_HEIGHT_ERROR_FACTOR * ranges * rays.box_errors) ** 2 + shared_variances
    lateral_variances = (ranges * poses.heading_errors) ** 2 + rays.box_errors**2 + shared_variances

    # Without a heading, the sign is anywhere on a circle around the camera.
    has_heading = np.isfinite(poses.headings)
    bearings = np.where(has_heading, poses.headings, 0) + rays.azimuths
    radial_variances, lateral_variances = np.where(has_heading, [radial_variances, lateral_variances], ranges**2)
    radial = np.column_stack([np.sin(bearings), np.cos(bearings)])
    lateral = radial[:, ::-1] * [[1, -1]]

    matrices = np.zeros((len(ranges), 4, 4))
    matrices[:, HORIZONTAL, HORIZONTAL] = compute_outer_products(radial, 1 / radial_variances)
    matrices[:, HORIZONTAL, HORIZONTAL] += compute_outer_products(lateral, 1 / lateral_variances)
    matrices[:, UP, UP] = 1 / (
        (ranges * _PITCH_ERROR) ** 2 + (rays.box_errors * (1 + ranges * np.abs(rays.slopes))) ** 2
    )
    measurements = np.column_stack([radial * (ranges * has_heading)[:, None], ranges * rays.slopes, 0 * ranges])
    prior_precisions = 1 / (_SIZE_PRIOR_ERROR * prior_means) ** 2
    return Evidence(poses.points, matrices, np.matvec(matrices, measurements), prior_means, prior_precisions)


def convert_to_evidence(gaussians: Gaussians) -> Evidence:
    """Returns `gaussians` in information form. They already include a prior, so no other is added."""
    matrices = np.linalg.inv(gaussians.covariances)
    inverse_sizes = gaussians.means[:, INVERSE_SIZE]
    return Evidence(gaussians.origins, matrices, np.matvec(matrices, gaussians.means), inverse_sizes, 0 * inverse_sizes)


def combine_evidence(evidence: Evidence, groups: np.ndarray, weights: np.ndarray) -> Evidence:
    """Returns the weighted sum of each group's evidence, with one prior and the origin of its highest-weight row."""
    origins = evidence.origins[_segments.select_best_rows(weights, groups)]
    shifts = _make_shifts(origins[groups], evidence.origins)
    matrices = shifts.mT @ evidence.matrices @ shifts * weights[:, None, None]
    vectors = np.vecmat(evidence.vectors, shifts) * weights[:, None]
    return Evidence(
        origins,
        _segments.sum_groups(matrices, groups),
        _segments.sum_groups(vectors, groups),
        _segments.average_groups(evidence.prior_means, groups, weights),
        _segments.average_groups(evidence.prior_precisions, groups, weights),
    )


def solve_states(evidence: Evidence) -> Gaussians:
    """Returns the posteriors. A mean with an implausible size is conditioned on the nearest plausible one."""
    matrices, vectors = evidence.matrices.copy(), evidence.vectors.copy()
    matrices[:, INVERSE_SIZE, INVERSE_SIZE] += evidence.prior_precisions
    vectors[:, INVERSE_SIZE] += evidence.prior_precisions * evidence.prior_means
    covariances = np.linalg.inv(matrices)
    means = np.matvec(covariances, vectors)

    corrections = np.clip(means[:, INVERSE_SIZE], 1 / MAX_SIZE, 1 / MIN_SIZE) - means[:, INVERSE_SIZE]
    means += covariances[:, INVERSE_SIZE] * (corrections / covariances[:, INVERSE_SIZE, INVERSE_SIZE])[:, None]
    return Gaussians(evidence.origins, means, covariances)


def solve_for_comparison(evidence: Evidence) -> Gaussians:
    """Returns the posteriors under half of the prior, so that `compare_states` counts it once for a pair."""
    return solve_states(evidence._replace(prior_precisions=evidence.prior_precisions / 2))


def compute_positions(gaussians: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (m, 3) ECEF positions, and their (m, 2, 2) covariances east and north, in m²."""
    sizes = 1 / gaussians.means[:, INVERSE_SIZE]
    offsets = gaussians.means[:, HORIZONTAL] * sizes[:, None]
    jacobians = np.zeros((len(sizes), 2, 4))
    jacobians[:, :, HORIZONTAL] = sizes[:, None, None] * np.eye(2)[None]
    jacobians[:, :, INVERSE_SIZE] = -offsets * sizes[:, None]
    return geodesy.apply_offsets(gaussians.origins, offsets), jacobians @ gaussians.covariances @ jacobians.mT


def move_origins(gaussians: Gaussians, origins: np.ndarray) -> Gaussians:
    """Returns the same distributions, relative to other nearby (m, 3) `origins`."""
    shifts = _make_shifts(gaussians.origins, origins)
    return Gaussians(origins, np.matvec(shifts, gaussians.means), shifts @ gaussians.covariances @ shifts.mT)


def compare_states(first: Gaussians, second: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (m,) squared Mahalanobis distances between the pairs, and the log-determinants of their metric."""
    second = move_origins(second, first.origins)
    covariances, differences = first.covariances + second.covariances, first.means - second.means
    squared_distances = np.vecdot(differences, np.linalg.solve(covariances, differences[..., None])[..., 0])
    return squared_distances, np.linalg.slogdet(covariances).logabsdet


def compute_outer_products(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the (n, d, d) outer product of each of the (n, d) `vectors` with itself, times its weight."""
    return np.einsum("n,ni,nj->nij", weights, vectors, vectors)


def _make_shifts(old_origins: np.ndarray, new_origins: np.ndarray) -> np.ndarray:
    """Returns the (m, 4, 4) matrices that convert states from `old_origins` to `new_origins`."""
    shifts = np.tile(np.eye(4), (len(old_origins), 1, 1))
    shifts[:, HORIZONTAL, INVERSE_SIZE] = -geodesy.compute_offsets(old_origins, new_origins)
    return shifts
