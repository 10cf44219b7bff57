"""Raises the weight of added images that a refit still misclassifies."""

from collections.abc import Callable

import numpy as np

from mlf_kelm_jax import kelm

# The weights that such an image gets in successive refits.
_WEIGHTS = (8.0, 64.0, 512.0)
# An image counts as misclassified unless its label's score exceeds every other by this much.
_MIN_MARGIN = 0.1
# Its weight stops rising once its label's score exceeds every other by this much.
_TARGET_MARGIN = 0.3
# A refit is rejected if it lowers the accuracy on the reference samples by more than this.
_MAX_ACCURACY_LOSS = 0.02


def compute_label_margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each row's score for its label minus its highest other score."""
    is_label = labels[:, None] == np.arange(scores.shape[1])
    return scores[is_label] - np.where(is_label, -np.inf, scores).max(1)


def fit_with_corrections(
    fit_weighted: Callable[[np.ndarray], kelm.State],
    rows: np.ndarray,
    labels: np.ndarray,
    reference_rows: np.ndarray,
    reference_labels: np.ndarray,
) -> tuple[kelm.State, np.ndarray]:
    """Returns a kernel ELM that classifies as many of the added images as it can, and their (n,) weights in it.

    Args:
      fit_weighted: fits the kernel ELM with (n,) weights of the added images.
      rows: (n, r) the features of the added images.
      labels: (n,).
      reference_rows: (m, r) the features of samples that the model was fitted on before.
      reference_labels: (m,).
    """

    def compute_margins(state: kelm.State) -> np.ndarray:
        return compute_label_margins(np.asarray(kelm.scores(state, rows)), labels)

    def compute_reference_accuracy(state: kelm.State) -> float:
        return float(np.mean(np.asarray(kelm.scores(state, reference_rows)).argmax(1) == reference_labels))

    weights = np.ones(len(rows), np.float32)
    state = fit_weighted(weights)
    if not len(rows) or not (is_pending := compute_margins(state) < _MIN_MARGIN).any():
        return state, weights

    min_accuracy = compute_reference_accuracy(state) - _MAX_ACCURACY_LOSS
    for weight in _WEIGHTS:
        candidate_weights = np.where(is_pending, np.float32(weight), weights)
        candidate = fit_weighted(candidate_weights)
        if compute_reference_accuracy(candidate) < min_accuracy:
            break
        state, weights = candidate, candidate_weights
        is_pending &= compute_margins(state) < _TARGET_MARGIN
        if not is_pending.any():
            break
    return state, weights
