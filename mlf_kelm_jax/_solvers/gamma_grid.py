"""Adapts the estimators' grid of γ to the data: its scale, and how far it extends."""

from typing import NamedTuple

import numpy as np

# A row is an outlier if its squared distance from the median is over this multiple of the median of those distances.
_OUTLIER_FACTOR = 100
# Medians and nearest neighbours are computed for at most this many rows.
_SAMPLE_SIZE = 256
# The ratio of consecutive values of γ beyond the initial grid.
_GAMMA_RATIO = 10**0.5
# A squared error under this fraction of the targets' variance is not worth a further trial.
_NEGLIGIBLE_ERROR = 0.002
# A fit is too smooth if its squared error exceeds this multiple of the noise variance,
_MAX_NOISE_RATIO = 1.5
# plus this fraction of the targets' variance.
_MAX_EXCESS_ERROR = 0.02
# A squared distance under this fraction of the squared norm is zero.
_ROUNDING_ERROR = 1e-13


class DataStatistics(NamedTuple):
    """What `select_next_gamma` needs to know about a training set.

    Attributes:
      squared_spacing: the median squared distance between distinct nearest neighbours.
      noise_variance: half the mean squared difference of nearest neighbours' targets. Sparse rows make it too high.
      target_variance: the total variance of the targets.
    """

    squared_spacing: float
    noise_variance: float
    target_variance: float


def compute_inlier_variance(x: np.ndarray, weights: np.ndarray) -> float:
    """Returns the total variance of the (n, d) rows that are not outliers, with (n,) `weights`."""
    centred = x - np.median(x[_sample_indices(len(x))], axis=0)[None]
    squared_norms = np.einsum("ij,ij->i", centred, centred, dtype=np.float64)
    inlier_weights = weights * (squared_norms <= _OUTLIER_FACTOR * np.median(squared_norms))
    inlier_weights = inlier_weights / inlier_weights.sum()
    mean = inlier_weights.astype(centred.dtype) @ centred
    return max(float(inlier_weights @ squared_norms - mean @ mean), 0)


def select_next_gamma(statistics: DataStatistics, max_gamma: float, best_gamma: float, error: float) -> float | None:
    """Returns the next γ to try above `max_gamma`, or None to end the search. `error` is that of `best_gamma`.

    The search continues if the best γ is the largest, or if its fit is too smooth. The second test finds structure so
    fine that every γ of the grid misses it equally. It ends before the kernel is narrower than the spacing of the rows,
    which in many dimensions is at once.
    """
    squared_spacing, noise_variance, target_variance = statistics
    is_on_edge = best_gamma == max_gamma and error > _NEGLIGIBLE_ERROR * target_variance
    is_too_smooth = error > _MAX_NOISE_RATIO * noise_variance + _MAX_EXCESS_ERROR * target_variance
    next_gamma = _GAMMA_RATIO * max_gamma
    return next_gamma if (is_on_edge or is_too_smooth) and 0 < next_gamma * squared_spacing < 1 else None


def compute_statistics(x: np.ndarray, t: np.ndarray, weights: np.ndarray) -> DataStatistics:
    """Measures (n, d) features with (n, k) targets and (n,) weights."""
    indices = _sample_indices(len(x))
    centred = (x - np.median(x[indices], axis=0)[None]).astype(np.float64, copy=False)
    squared_norms = np.einsum("ij,ij->i", centred, centred)
    squared_distances = squared_norms[indices, None] + squared_norms[None] - 2 * centred[indices] @ centred.T
    squared_distances[np.arange(len(indices)), indices] = np.inf
    neighbours = squared_distances.argmin(1)
    noise_variance = np.average(np.square(t[indices] - t[neighbours]).sum(1), weights=weights[indices]) / 2

    # Repeated measurements at one x show the noise, but not the spacing.
    is_distinct = squared_distances > _ROUNDING_ERROR * squared_norms[indices, None]
    squared_spacing = np.median(squared_distances.min(1, where=is_distinct, initial=np.inf))
    target_variance = np.average(np.square(t - np.average(t, 0, weights)[None]).sum(1), weights=weights)
    return DataStatistics(float(squared_spacing), float(noise_variance), float(target_variance))


def _sample_indices(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count)[:_SAMPLE_SIZE]
