"""Finds suspected label errors in a recogniser's training images, and renames or removes its classes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mlf_kelm_jax import kelm
from mlf_kelm_jax.data import _class_names, splits
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _classifier, _host_solver, _refitting
from mlf_kelm_jax.fitting._features import NO_IMAGE, find_image_rows, one_hot
from mlf_kelm_jax.fitting._recipe import RefitSettings
from mlf_kelm_jax.fitting._sampling import NO_CLASS
from mlf_kelm_jax.recognizer._model import Memory, Recognizer, remap_class_metadata

__all__ = ["Doubts", "doubts", "remove", "rename"]

# The folds of the cross-validation that scores each image.
_FOLD_COUNT = 5
# Each fold's kernel ELM is fitted on at most this many images, which bounds its time.
_MAX_TRAINING_IMAGES = 3000
# Longer features are reduced to this many principal components.
_MAX_FEATURE_COUNT = 256
# An image is reported if another class's out-of-fold score exceeds its label's by more than this.
_MIN_MARGIN = 0.2
# The cross-validation's γ and C. Label errors push a model's own towards a fit too smooth to give large margins.
_GAMMA = 0.3
_C = 30.0
# A model without training data has no labels for its centres. One with this score for a removed class is removed too.
_MIN_REMOVED_CENTRE_SCORE = 0.15
# The C with which that model's remaining centres are fitted to its scores. A higher one changes those scores less.
_DISTILLATION_C = 1000.0


class Doubts(NamedTuple):
    """Suspected label errors, sorted by decreasing margin.

    Attributes:
      images: (m,) their indices among the model's training images.
      labels: (m,) the predicted class of each.
      leads: (m,) the margin: that class's score minus the score of the image's label. About 1 is a confident one.
    """

    images: np.ndarray
    labels: np.ndarray
    leads: np.ndarray


def doubts(model: Recognizer, groups: np.ndarray | None = None) -> Doubts:
    """Returns the training images that cross-validation assigns to another class by a clear margin.

    Synthetic images, and the images of a class with only one group, are never reported.

    Args:
      model: from `own_signs.fit`, `fitting.fit` or `adding.add`.
      groups: (n,) the group of each training image, as in a `Split`. By default each image is a group of its own.

    Raises:
      InputError: if the model does not record its training images, or if `groups` is too short.
    """
    training_data = model.memory
    if training_data is None or training_data.sources is None:
        raise InputError("This model does not record its training images. Fit it again.")
    image_indices, row_indices = find_image_rows(training_data.sources, training_data.labels)
    if groups is not None and len(groups) <= image_indices.max(initial=-1):
        raise InputError(
            f"groups must have an entry for each of {image_indices.max() + 1:,} training images, got {len(groups):,}."
        )
    groups = image_indices if groups is None else np.asarray(groups)[image_indices]
    labels = training_data.labels[row_indices]
    if not splits.can_hold_out(labels, groups):
        return Doubts(image_indices[:0], labels[:0], np.zeros(0, np.float32))

    rows = _reduce_dimension(model.training_rows()[row_indices])
    folds = splits.folds(labels, groups, count=_FOLD_COUNT, seed=0)
    targets = one_hot(labels, len(model.class_names))
    scores = _score_out_of_fold(rows, labels, targets, folds)
    margins = _compute_margins(scores, labels)
    if margins.max() > _MIN_MARGIN:
        # Similar images with the same wrong label support each other, so a second pass zeroes the suspects' targets.
        scores = _score_out_of_fold(rows, labels, np.where(margins[:, None] > 0, 0, targets), folds)
        margins = _compute_margins(scores, labels)
    order = np.argsort(-margins, kind="stable")[: np.sum(margins > _MIN_MARGIN)]
    return Doubts(image_indices[order], scores[order].argmax(1), margins[order])


def _score_out_of_fold(
    rows: np.ndarray, labels: np.ndarray, targets: np.ndarray, folds: list[np.ndarray]
) -> np.ndarray:
    """Returns each row's scores from a fit on the other folds' `targets`. A row in no fold scores 1 for its label."""
    scores = one_hot(labels, targets.shape[1])
    train_count = min(_MAX_TRAINING_IMAGES, *(int(np.sum(~fold)) for fold in folds))
    for fold in folds:
        train_indices = _classifier.subsample_by_group(labels, ~fold, train_count, seed=0)
        scores[fold] = _host_solver.fit_and_score(rows[train_indices], targets[train_indices], rows[fold], _GAMMA, _C)
    return scores


def _compute_margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each row's highest score minus the score of its label."""
    return scores.max(1) - scores[np.arange(len(labels)), labels]


def _reduce_dimension(rows: np.ndarray) -> np.ndarray:
    """Projects long rows onto their leading principal directions, found by one randomised power iteration."""
    if rows.shape[1] <= _MAX_FEATURE_COUNT:
        return rows
    centred = rows - rows.mean(0)
    sketch = centred @ np.random.default_rng(0).standard_normal((rows.shape[1], _MAX_FEATURE_COUNT), np.float32)
    column_basis = np.linalg.qr(sketch).Q
    directions = np.linalg.qr(centred.T @ column_basis).Q
    return centred @ directions


def rename(model: Recognizer, new_names: Mapping[str, str]) -> Recognizer:
    """Returns a recogniser with some classes renamed. Classes that end up with the same name are merged.

    Its scores are those of a fit with the new names. After a merge, the labels are renumbered to stay consecutive.

    Raises:
      InputError: for an old name that the model lacks, an empty new name, or if only one class would be left.

    Example:
      >>> from mlf_kelm_jax import mending, recognizer
      >>> mending.rename(recognizer.load(), {"give way": "Yield"}).class_names[13]
      'Yield'
    """
    for old_name, new_name in new_names.items():
        if not new_name.strip():
            raise InputError(f"The new name of the class {old_name!r} must not be empty.")
    renamed_labels = _find_labels(model, list(new_names))
    requested_names = [name.strip() for name in new_names.values()]
    # A new name that matches an unchanged class, in any spelling, takes that class's spelling and so merges with it.
    unchanged_names = [name for label, name in enumerate(model.class_names) if label not in renamed_labels]
    all_names, name_indices = _class_names.encode_names(requested_names, known=unchanged_names)

    names = list(model.class_names)
    for label, name_index in zip(renamed_labels, name_indices, strict=True):
        names[label] = all_names[name_index]
    return _relabel_classes(model, names)


def remove(model: Recognizer, class_names: Sequence[str]) -> Recognizer:
    """Returns a recogniser without some classes. The other labels are renumbered to stay consecutive.

    The removed classes' training samples, centres and prototypes are deleted, and the kernel ELM is refitted without
    them. Their signs are then flagged like any that the model lacks. The CNN, the scaler and the projection stay.

    Raises:
      InputError: for a name that the model lacks, or if fewer than two classes would be left.
    """
    removed_labels = _find_labels(model, class_names)
    names = [None if label in removed_labels else name for label, name in enumerate(model.class_names)]
    new_model = _relabel_classes(model, names)
    if not removed_labels:
        return new_model
    if model.memory is None:
        removed_scores = np.asarray(kelm.scores(model.classifier, model.classifier.uncentred()))[:, removed_labels]
        new_model = _delete_centres(new_model, removed_scores.max(1) >= _MIN_REMOVED_CENTRE_SCORE)
    else:
        assert new_model.memory is not None
        new_model = _delete_samples(new_model, new_model.memory, np.isin(model.memory.labels, removed_labels))
    return _refitting.update_unknown_flag(new_model)


def _delete_samples(model: Recognizer, training_data: Memory, is_deleted: np.ndarray) -> Recognizer:
    """Returns `model` refitted without the training samples in the mask `is_deleted`."""
    if training_data.sources is not None:
        # In a model of format 3 or earlier, the images of a removed class are stored as negatives.
        is_deleted = is_deleted | ((training_data.labels == NO_CLASS) & (training_data.sources != NO_IMAGE))
    state, all_rows = model.classifier, model.training_rows()
    settings = RefitSettings.from_dict(training_data.settings)
    training_data = jax.tree.map(lambda array: array[~is_deleted], training_data)
    rows, targets = all_rows[~is_deleted], one_hot(training_data.labels, len(model.class_names))
    if training_data.features is None:
        state = kelm.fit(
            rows,
            targets,
            gamma=state.gamma,
            c=settings.c,
            kernel=state.kernel,
            sample_weight=training_data.weights,
            solver=settings.solver,
        )
    else:
        centres = state.uncentred()
        centres = centres[~is_deleted[_host_solver.find_nearest(centres, all_rows)]]
        state = _refitting.fit_nystrom(state, rows, targets, training_data.weights, centres, settings.c)
    return model._replace(classifier=state, memory=training_data)


def _delete_centres(model: Recognizer, is_deleted: np.ndarray) -> Recognizer:
    """Returns `model` without the centres in the mask `is_deleted`, and with nearly the same scores at all centres."""
    state = model.classifier
    centres = state.uncentred()
    scores = np.asarray(kelm.scores(state, centres))
    new_state = _refitting.fit_nystrom(state, centres, scores, None, centres[~is_deleted], _DISTILLATION_C)
    return model._replace(classifier=new_state._replace(is_regression=state.is_regression))


def _find_labels(model: Recognizer, class_names: Sequence[str]) -> list[int]:
    """Returns the label of each name, which may be in any spelling."""
    all_names, labels = _class_names.encode_names(class_names, known=model.class_names)
    if missing_names := all_names[len(model.class_names) :]:
        examples = _class_names.format_examples(model.class_names, 8)
        raise InputError(f"The model has no class named {missing_names[0]!r}. It has {examples}.")
    return labels.tolist()


def _relabel_classes(model: Recognizer, new_names: Sequence[str | None]) -> Recognizer:
    """Names class i `new_names[i]`, or removes it for None. α is linear in the targets, so no refit is needed."""
    class_names = tuple(dict.fromkeys(name for name in new_names if name is not None))
    if len(class_names) < 2:
        raise InputError(f"A model needs at least two classes, but this change would leave {len(class_names)}.")
    label_by_name = {name: label for label, name in enumerate(class_names)}
    label_map = np.array([NO_CLASS if name is None else label_by_name[name] for name in new_names], np.int32)

    state = model.classifier
    column_map = one_hot(label_map, len(class_names)).astype(np.float64)
    state = state.with_weights(state.weights() @ column_map, np.asarray(state.total) @ column_map)

    training_data = model.memory
    if training_data is not None:
        old_labels = training_data.labels
        training_data = training_data._replace(labels=np.where(old_labels == NO_CLASS, NO_CLASS, label_map[old_labels]))
    return _refitting.relabel_prototypes(model, label_map)._replace(
        class_names=class_names,
        class_metadata=remap_class_metadata(model, label_map, len(class_names)),
        classifier=state,
        memory=training_data,
    )
