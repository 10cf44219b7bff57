"""Refits a recogniser after `add` or `edit` has changed its stored training data."""

import jax
import numpy as np

from mlf_kelm_jax import kelm, nystrom
from mlf_kelm_jax._base import linalg
from mlf_kelm_jax.fitting import _calibration, _prototypes
from mlf_kelm_jax.fitting._features import find_image_rows
from mlf_kelm_jax.fitting._sampling import NO_CLASS, SampleIndex
from mlf_kelm_jax.recognizer._model import Recognizer
from mlf_kelm_jax.recognizer._prototypes import normalise_rows

# The key in `Memory.settings` of the lowest of the `sources` that came from `add`. It is part of the file format.
FIRST_ADDED_IMAGE_KEY = "first_added_image"
# The threshold on the prototypes' novelty for a class that is added to a model without prototypes.
_ADDED_CLASS_THRESHOLD = 0.17
# A negative above this cosine similarity to its nearest class, if that shows a number, is that sign with some number.
_MAX_NUMBERED_NEGATIVE_SIMILARITY = 0.5
# In a catalogue of at least this many classes, which has its own similar signs,
_MIN_CATALOGUE_CLASS_COUNT = 100
# a negative above this similarity to any class is mostly another drawing of that class.
_MAX_CATALOGUE_NEGATIVE_SIMILARITY = 0.75


def fit_nystrom(
    state: kelm.State, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, centres: np.ndarray, c: float
) -> kelm.State:
    """Returns the Nyström kernel ELM with the kernel and the γ of `state`."""
    batch = (rows, targets) if weights is None else (rows, targets, weights)
    return nystrom.fit([batch], centres=centres, gamma=state.gamma, c=c, kernel=state.kernel)


def extend_prototypes(model: Recognizer, rows: np.ndarray, samples: SampleIndex) -> Recognizer:
    """Returns `model`, which stores no training data, with prototypes for the (n, r) `rows` of added `samples`.

    A model without prototypes, such as the pretrained one, gets them for the new classes only.
    """
    prototypes = model.prototypes
    if prototypes is None:
        if model.negative_features is None or model.calibration is None:
            return model
        scale = model.calibration.threshold / _ADDED_CLASS_THRESHOLD
        prototypes = _prototypes.make_empty_prototypes(model.negative_features, scale)
    has_prototype = (samples.labels >= len(model.class_names)) | np.isin(samples.labels, prototypes.labels)
    if not has_prototype.any():
        return model
    rows, samples = rows[has_prototype], samples.take(has_prototype)
    prototypes = _prototypes.add_classes(prototypes, rows, samples.labels)
    prototypes = _prototypes.reselect_negatives(prototypes, model.negative_features)
    prototypes = _prototypes.add_exemplars(prototypes, rows[samples.real_mask], samples.labels[samples.real_mask])
    return model._replace(prototypes=jax.device_put(prototypes))


def relabel_prototypes(model: Recognizer, label_map: np.ndarray) -> Recognizer:
    """Returns `model` with the prototypes of class i given to class `label_map[i]`, or deleted for `NO_CLASS`."""
    if model.prototypes is None:
        return model
    prototypes = linalg.to_numpy(model.prototypes)
    labels = label_map[prototypes.labels]
    keep = labels != NO_CLASS
    if prototypes.scale is not None:  # They would flag the signs of a class without prototypes that is merged in.
        keep &= ~np.isin(labels, np.delete(label_map, prototypes.labels))
    if not keep.any():
        return model._replace(prototypes=None)
    prototypes = prototypes._replace(class_vectors=prototypes.class_vectors[keep], labels=labels[keep])
    if not keep.all():
        prototypes = _prototypes.reselect_negatives(prototypes, model.negative_features)
    return model._replace(prototypes=jax.device_put(prototypes))


def remove_own_negatives(model: Recognizer) -> Recognizer:
    """Returns `model` without the negatives that, by its `class_metadata`, are signs of its own classes."""
    if model.prototypes is None or model.class_metadata is None:
        return model
    prototypes = linalg.to_numpy(model.prototypes)
    similarities = linalg.matmul(normalise_rows(prototypes.negative_vectors), prototypes.class_vectors.T)
    is_catalogue = len(model.class_names) >= _MIN_CATALOGUE_CLASS_COUNT
    max_similarities = np.where(
        [metadata.shows_number for metadata in model.class_metadata],
        _MAX_NUMBERED_NEGATIVE_SIMILARITY,
        _MAX_CATALOGUE_NEGATIVE_SIMILARITY if is_catalogue else np.inf,
    )
    keep = similarities.max(1) <= max_similarities[prototypes.labels[similarities.argmax(1)]]
    prototypes = prototypes._replace(negative_vectors=prototypes.negative_vectors[keep])
    return model._replace(prototypes=jax.device_put(prototypes))


def update_unknown_flag(model: Recognizer) -> Recognizer:
    """Returns `model` with prototypes that match its `memory`, and a calibration of an earlier format tightened."""
    calibration, training_data = model.calibration, model.memory
    if calibration is not None and calibration.min_confidence is None:
        calibration = calibration._replace(min_confidence=_calibration.MIN_CONFIDENCE, false_alarms=None)
        if training_data is not None:
            calibration = calibration._replace(threshold=min(calibration.threshold, _calibration.KERNEL_BOUNDS.upper))
        model = model._replace(calibration=calibration)
    if model.prototypes is None or training_data is None or model.negative_features is None:
        return remove_own_negatives(model)

    rows, labels = model.training_rows(), training_data.labels
    prototypes = _prototypes.fit_prototypes(rows, labels, model.negative_features)
    if training_data.sources is not None:
        image_indices, row_indices = find_image_rows(training_data.sources, labels)
        # Exemplars for the fit's own hardest images would let more other signs pass than the fit did.
        is_added = image_indices >= training_data.settings.get(FIRST_ADDED_IMAGE_KEY, np.inf)
        if training_data.weights is not None:
            is_added |= training_data.weights[row_indices] > 1
        row_indices = row_indices[is_added]
        prototypes = _prototypes.add_exemplars(prototypes, rows[row_indices], labels[row_indices])
    return remove_own_negatives(model._replace(prototypes=jax.device_put(prototypes)))
