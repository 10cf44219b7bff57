"""Accuracy, precision, recall and the confusion matrix, with classes matched by name."""

from mlf_kelm_jax.evaluation._classification import compute_confusion_matrix as compute_confusion_matrix
from mlf_kelm_jax.evaluation._classification import match, summarise

__all__ = ["match", "summarise"]
