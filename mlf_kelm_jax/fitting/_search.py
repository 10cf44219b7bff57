"""The cross-validated grid search over γ and C."""

import numpy as np

from mlf_kelm_jax import selection
from mlf_kelm_jax._base import linalg
from mlf_kelm_jax.fitting import _host_solver
from mlf_kelm_jax.fitting._classifier import subsample_by_group
from mlf_kelm_jax.fitting._features import TrainingFeatures, one_hot
from mlf_kelm_jax.fitting._recipe import Recipe

# Each fold is scored on at most this many samples.
MAX_VALIDATION_SAMPLES = 8000
# Up to this many training samples per fold, one Cholesky factorisation per candidate on the host is faster than
# compiling `selection.search`.
_MAX_HOST_SEARCH_SAMPLES = 1600


def search_hyperparameters(
    training: TrainingFeatures, groups: np.ndarray, folds: list[np.ndarray], class_count: int, recipe: Recipe
) -> list[selection.Trial]:
    """Returns a trial for each γ and C of `recipe`, averaged over the folds, best first.

    Args:
      training: the samples. The search does not use the extra rows.
      groups: (n,) the group of each image.
      folds: (n,) masks of validation images. Each is scored by a fit on a subsample of the other images' samples.
      class_count: the number of classes.
      recipe: gives the grid, the subsample's size and the seed.
    """
    sample_groups = groups[training.samples.image_indices]
    sample_masks = [fold[training.samples.image_indices] for fold in folds]
    # All folds get the same shapes, so that `selection.search` is compiled once.
    train_count = min(recipe.search_rows, *(int(np.sum(~mask)) for mask in sample_masks))
    validation_count = min(MAX_VALIDATION_SAMPLES, max(int(np.sum(mask)) for mask in sample_masks))

    fold_trials = []
    for mask in sample_masks:
        train_indices = subsample_by_group(sample_groups, ~mask, train_count, recipe.seed)
        validation_indices = subsample_by_group(sample_groups, mask, validation_count, recipe.seed)
        if train_count <= _MAX_HOST_SEARCH_SAMPLES:
            trials = _search_on_host(training, train_indices, validation_indices, class_count, recipe)
        else:
            trials = _search_on_device(
                training, train_indices, validation_indices, validation_count, class_count, recipe
            )
        fold_trials.append(sorted(trials))  # Sorted by γ and C, so that the folds' trials line up.

    mean_trials = [
        trials[0]._replace(
            accuracy=float(np.mean([trial.accuracy for trial in trials])),
            squared_error=float(np.mean([trial.squared_error for trial in trials])),
        )
        for trials in zip(*fold_trials, strict=True)
    ]
    return selection.rank_trials(mean_trials)


def _search_on_host(
    training: TrainingFeatures,
    train_indices: np.ndarray,
    validation_indices: np.ndarray,
    class_count: int,
    recipe: Recipe,
) -> list[selection.Trial]:
    train_features = training.features[train_indices]
    train_targets = one_hot(training.samples.labels[train_indices], class_count)
    validation_features = training.features[validation_indices]
    validation_labels = training.samples.labels[validation_indices]
    validation_targets = one_hot(validation_labels, class_count)
    train_distances = _host_solver.compute_float64_distances(train_features, train_features)
    validation_distances = _host_solver.compute_float64_distances(validation_features, train_features)

    trials = []
    for gamma in map(float, recipe.gammas):
        train_kernel = np.exp(-gamma * train_distances)
        validation_kernel = np.exp(-gamma * validation_distances)
        for c in set(map(float, recipe.cs)):
            scores = linalg.matmul(validation_kernel, _host_solver.solve_dual(train_kernel, train_targets, c))
            accuracy = np.mean(scores.argmax(1) == validation_labels)
            squared_error = np.square(scores - validation_targets).sum(1).mean()
            trials.append(selection.Trial(gamma, c, float(accuracy), float(squared_error)))
    return trials


def _search_on_device(
    training: TrainingFeatures,
    train_indices: np.ndarray,
    validation_indices: np.ndarray,
    padded_count: int,
    class_count: int,
    recipe: Recipe,
) -> list[selection.Trial]:
    """Calls `selection.search`, with the validation samples padded to `padded_count` by rows of weight 0."""
    padded_indices = np.resize(validation_indices, padded_count)
    return selection.search(
        training.features[train_indices],
        one_hot(training.samples.labels[train_indices], class_count),
        training.features[padded_indices],
        one_hot(training.samples.labels[padded_indices], class_count),
        gammas=recipe.gammas,
        cs=recipe.cs,
        validation_weight=(np.arange(padded_count) < len(validation_indices)).astype(np.float32),
    )
