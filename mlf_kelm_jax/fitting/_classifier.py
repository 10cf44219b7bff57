"""Fits the exact or the Nyström kernel ELM on training rows, and selects the Nyström centres."""

from typing import NamedTuple

import numpy as np

from mlf_kelm_jax import kelm, nystrom
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.fitting import _host_solver
from mlf_kelm_jax.fitting._features import one_hot
from mlf_kelm_jax.fitting._sampling import NO_CLASS

# With fewer centres per class, samples alone represent a class poorly, so each class's mean is a centre.
_MIN_SAMPLED_CENTRES_PER_CLASS = 7
# The fraction of the centres that is sampled evenly from the classes. A pilot fit on those selects the others.
_PILOT_FRACTION = 0.25
# Added to each row's squared error under the pilot fit, so that rows which it fits well can still become centres.
_MIN_SAMPLING_WEIGHT = 0.03
# A centre within this squared distance of another adds nothing, and would force the whole fit into float64.
_DUPLICATE_SQUARED_DISTANCE = 1e-3


class Hyperparameters(NamedTuple):
    """The RBF kernel's γ, and the inverse ridge C."""

    gamma: float
    c: float


def subsample_by_group(groups: np.ndarray, mask: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns the indices of at most `count` of the entries in `mask`, sampled round-robin from their `groups`."""
    return np.flatnonzero(mask)[splits.thin(groups[mask], count, seed=seed)]


def fit_classifier(
    rows: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    hyperparameters: Hyperparameters,
    *,
    centre_count: int,
    solver: str,
    seed: int,
) -> kelm.State:
    """Fits (n, r) `rows` with at most `centre_count` Nyström centres, or exactly with `solver` if that is 0."""
    gamma, c = hyperparameters
    targets = one_hot(labels, class_count)
    if not centre_count:
        return kelm.fit(rows, targets, gamma=gamma, c=c, solver=solver)
    if class_count < centre_count < _MIN_SAMPLED_CENTRES_PER_CLASS * class_count:
        class_means = np.stack([rows[labels == label].mean(0) for label in np.unique(labels[labels != NO_CLASS])])
        centres = np.concatenate([class_means, rows[splits.thin(labels, centre_count - len(class_means), seed=seed)]])
    else:
        centres = rows[_select_centres(rows, labels, targets, hyperparameters, centre_count, seed)]
    return nystrom.fit([(rows, targets)], centres=remove_near_duplicates(centres), gamma=gamma, c=c)


def remove_near_duplicates(centres: np.ndarray) -> np.ndarray:
    """Returns `centres` without those that nearly equal an earlier one, as the features of blank images do."""
    indices, neighbour_indices = _host_solver.find_close_pairs(centres, centres, _DUPLICATE_SQUARED_DISTANCE)
    return np.delete(centres, indices[indices > neighbour_indices], axis=0)


def _select_centres(
    rows: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    hyperparameters: Hyperparameters,
    centre_count: int,
    seed: int,
) -> np.ndarray:
    """Returns row indices: some evenly from the classes, and the rest in proportion to a pilot fit's squared error."""
    pilot_indices = splits.thin(labels, max(int(_PILOT_FRACTION * centre_count), 1), seed=seed)
    remaining_count = min(centre_count, len(rows)) - len(pilot_indices)
    if not remaining_count:
        return pilot_indices

    pilot_centres = remove_near_duplicates(rows[pilot_indices])
    pilot = nystrom.fit([(rows, targets)], centres=pilot_centres, gamma=hyperparameters.gamma, c=hyperparameters.c)
    squared_errors = np.square(np.asarray(kelm.scores(pilot, rows)) - targets).sum(1, dtype=np.float64)
    weights = squared_errors + _MIN_SAMPLING_WEIGHT
    weights[pilot_indices] = 0
    rng = np.random.default_rng(seed)
    sampled_indices = rng.choice(len(rows), remaining_count, replace=False, p=weights / weights.sum())
    return np.concatenate([pilot_indices, sampled_indices])
