"""Seeded splits that keep the images of one physical sign together."""

import numpy as np

from mlf_kelm_jax.errors import InputError

__all__ = ["can_hold_out", "folds", "hold_out", "thin"]


def hold_out(labels: np.ndarray, groups: np.ndarray, *, fraction: float, seed: int) -> np.ndarray:
    """Returns a validation mask that covers about `fraction` of each class's groups, and never splits a group.

    A class with two groups or more has some on each side. A class with one keeps it for training.
    A group that contains several classes counts for the rarest.

    Args:
      labels: (n,) class indices.
      groups: (n,) ids shared by the images of one physical sign.
      fraction: between 0 and 1.
      seed: chooses the groups.

    Returns:
      An (n,) mask that is true for the held-out samples.

    Raises:
      InputError: no class has two groups.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax.data import splits
      >>> int(splits.hold_out(np.zeros(8, int), np.arange(8) // 2, fraction=0.25, seed=0).sum())
      2
    """
    if not 0 < fraction < 1:
        raise InputError(f"The held-out fraction must lie between 0 and 1, not {fraction}.")
    validation_groups = []
    for class_groups in _shuffle_class_groups(labels, groups, seed):
        validation_count = max(round(fraction * len(class_groups)), 1)
        validation_groups.append(class_groups[: min(validation_count, len(class_groups) - 1)])
    return np.isin(groups, np.concatenate(validation_groups))


def can_hold_out(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Returns whether some class has two groups, as `hold_out` and `folds` require."""
    return any(len(class_groups) > 1 for class_groups in _list_class_groups(labels, groups))


def folds(labels: np.ndarray, groups: np.ndarray, *, count: int, seed: int) -> list[np.ndarray]:
    """Returns up to `count` validation masks that hold each group out once, except a class's only group."""
    splittable = [class_groups for class_groups in _shuffle_class_groups(labels, groups, seed) if len(class_groups) > 1]
    masks = []
    for fold_index in range(count):
        validation_groups = np.concatenate([class_groups[fold_index::count] for class_groups in splittable])
        masks.append(np.isin(groups, validation_groups))
    return [mask for mask in masks if mask.any()]


def thin(groups: np.ndarray, count: int, *, seed: int) -> np.ndarray:
    """Returns the sorted indices of at most `count` rows, sampled round-robin from the (n,) `groups`."""
    row_count = len(groups)
    permutation = np.random.default_rng(seed).permutation(row_count)
    group_order = np.argsort(groups[permutation], kind="stable")
    sorted_groups = groups[permutation][group_order]
    group_starts = np.searchsorted(sorted_groups, sorted_groups)

    # Sorting by rank takes one row from every group before a second row from any.
    rank_in_group = np.empty(row_count, int)
    rank_in_group[group_order] = np.arange(row_count) - group_starts
    selected = np.argsort(rank_in_group, kind="stable")[:count]
    return np.sort(permutation[selected])


def _list_class_groups(labels: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Returns the group ids of each class. A group with several classes goes to the class with the fewest groups."""
    pair_groups, pair_labels = np.unique(np.stack([groups, labels], axis=1), axis=0).T
    rarest_first = np.argsort(np.bincount(pair_labels)[pair_labels], kind="stable")
    group_ids, first_indices = np.unique(pair_groups[rarest_first], return_index=True)
    group_labels = pair_labels[rarest_first][first_indices]
    return [group_ids[group_labels == label] for label in np.unique(group_labels)]


def _shuffle_class_groups(labels: np.ndarray, groups: np.ndarray, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    shuffled = [rng.permutation(class_groups) for class_groups in _list_class_groups(labels, groups)]
    if max(map(len, shuffled)) < 2:
        raise InputError("Nothing can be held out for validation: no class has two tracks, or two images that differ.")
    return shuffled
