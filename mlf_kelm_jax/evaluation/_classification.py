"""Metrics of classification, and the mapping from a dataset's class names to a model's labels."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.errors import InputError

_log = logging.getLogger(__name__)


def match(class_names: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Returns the index in a model's `class_names` of each name in `wanted`, ignoring case and separators.

    If every name in `wanted` is an integer and none in `class_names` is, the integers are used as the indices.

    Raises:
      InputError: if a name is not in `class_names`.

    Example:
      >>> from mlf_kelm_jax import evaluation
      >>> evaluation.match(["Stop", "Give way"], ["give_way", "STOP"]).tolist()
      [1, 0]
    """
    class_count = len(class_names)
    extended_names, labels = _class_names.encode_names(wanted, known=class_names)
    missing_names = extended_names[class_count:]
    if not missing_names:
        return labels

    keys = [_class_names.normalise_name(name) for name in extended_names]
    are_all_missing = labels.min() >= class_count
    are_valid_indices = all(key.isdecimal() and int(key) < class_count for key in keys[class_count:])
    model_has_numeric_name = any(key.isdecimal() for key in keys[:class_count])
    if are_all_missing and are_valid_indices and not model_has_numeric_name:
        _log.info("The classes are numbers, so they are read as the model's labels.")
        return np.array([int(keys[label]) for label in labels])
    missing_text = _class_names.format_examples([repr(name) for name in missing_names])
    known_text = _class_names.format_examples([repr(name) for name in class_names])
    raise InputError(f"The model has no class named {missing_text}. Its classes are {known_text}.")


def compute_confusion_matrix(labels: np.ndarray, predictions: np.ndarray, class_count: int) -> np.ndarray:
    """Returns counts with a row for each true class and a column for each predicted class."""
    counts = np.bincount(labels * class_count + predictions, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def summarise(
    class_names: Sequence[str], labels: np.ndarray, predictions: np.ndarray, unknown: np.ndarray | None = None
) -> dict[str, Any]:
    """Returns the accuracy, each class's precision and recall, and the confusion matrix, as JSON-serialisable values.

    Precision is None for a class that is never predicted, and recall is None for a class with no image.

    Args:
      class_names: the name of each label.
      labels: (n,) true labels.
      predictions: (n,) predicted labels.
      unknown: (n,) out-of-distribution flags, whose fraction and count are reported. They do not affect the accuracy.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import evaluation
      >>> metrics = evaluation.summarise(["Stop", "Give way"], np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]))
      >>> metrics["accuracy"], metrics["confusion"]
      (0.75, [[1, 1], [0, 2]])
    """
    if not len(labels):
        raise InputError("There are no images to evaluate: labels is empty.")
    confusion_matrix = compute_confusion_matrix(labels, predictions, len(class_names))
    correct_counts = confusion_matrix.diagonal().tolist()
    predicted_counts = confusion_matrix.sum(0).tolist()
    true_counts = confusion_matrix.sum(1).tolist()
    return {
        "accuracy": float(np.mean(labels == predictions)),
        "correct": sum(correct_counts),
        "images": len(labels),
        "unknown": None if unknown is None else float(np.mean(unknown)),
        "flagged": None if unknown is None else int(np.sum(unknown)),
        "classes": [
            {
                "label": label,
                "name": name,
                "images": true_counts[label],
                "precision": correct_counts[label] / predicted_counts[label] if predicted_counts[label] else None,
                "recall": correct_counts[label] / true_counts[label] if true_counts[label] else None,
            }
            for label, name in enumerate(class_names)
        ],
        "confusion": confusion_matrix.tolist(),
    }
