"""Scores the validation samples, and fits the softmax temperature and the unknown threshold on those scores."""

import bisect
import functools
import math
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax import kelm
from mlf_kelm_jax._base import linalg
from mlf_kelm_jax.fitting import _host_solver, _prototypes
from mlf_kelm_jax.fitting._classifier import Hyperparameters
from mlf_kelm_jax.fitting._features import TrainingFeatures, one_hot
from mlf_kelm_jax.fitting._sampling import SampleIndex
from mlf_kelm_jax.recognizer import _confidence
from mlf_kelm_jax.recognizer._prototypes import compute_novelty as compute_prototype_novelty

# An input whose highest probability is lower is flagged as unknown.
MIN_CONFIDENCE = 0.7
# Within its `ThresholdBounds`, the threshold on the novelty flags this fraction of the real validation images.
_BOUNDED_FALSE_ALARM_RATE = 0.04
# The same fraction without bounds, for the models of `experiments`, which are validated on thousands of images.
_TARGET_FALSE_ALARM_RATE = 0.01
# The scores of a known sign sum to about 1, and those of a negative to about 0. The floor on that sum is at most this.
_MAX_SCORE_FLOOR = 0.4
# The floor is also at most this fraction of the lowest sum of any validation image.
_SCORE_FLOOR_MARGIN = 0.8
# The candidate temperatures, about 6% apart.
_TEMPERATURES = np.geomspace(0.003, 3, 120)


class ThresholdBounds(NamedTuple):
    """The range of the threshold on the novelty.

    Attributes:
      lower: keeps easy validation images from getting ordinary ones flagged.
      upper: keeps a few hard validation images from letting other signs pass.
    """

    lower: float
    upper: float


# For the novelty of a model with prototypes, and for that of the kernel ELM alone.
PROTOTYPE_BOUNDS = ThresholdBounds(0.17, 0.23)
KERNEL_BOUNDS = ThresholdBounds(0.2, 0.35)


class ValidationOutputs(NamedTuple):
    """A kernel ELM's outputs on m samples that it was not fitted on.

    Attributes:
      scores: (m, classes).
      novelty: (m,) their out-of-distribution scores.
      labels: (m,) their true classes.
      clean: (m,) whether each is an image without augmentation.
      synthetic: (m,) whether its image was rendered from a drawing.
    """

    scores: np.ndarray
    novelty: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    synthetic: np.ndarray

    @property
    def real_mask(self) -> np.ndarray:
        """The real images without augmentation."""
        return self.clean & ~self.synthetic

    @property
    def reported_mask(self) -> np.ndarray:
        """The samples that metrics are reported on: the real images or, if there are none, the synthetic ones."""
        return self.real_mask if self.real_mask.any() else self.clean

    @property
    def correct(self) -> np.ndarray:
        """Whether each reported sample is classified correctly."""
        return (self.scores.argmax(1) == self.labels)[self.reported_mask]

    @property
    def squared_error(self) -> float:
        """The mean squared distance between the reported samples' scores and their one-hot targets."""
        residuals = self.scores - one_hot(self.labels, self.scores.shape[1])
        return float(np.square(residuals[self.reported_mask]).sum(1).mean())


def score_fold(training: TrainingFeatures, state: kelm.State, fold: np.ndarray) -> ValidationOutputs:
    """Returns the outputs of `state` on the samples of the images in the (n,) mask `fold`."""
    sample_mask = fold[training.samples.image_indices]
    queries = training.features[sample_mask]
    scores = np.asarray(kelm.scores(state, queries))
    nearest_distances = np.asarray(kelm.nearest(state, queries))
    return _make_outputs(scores, nearest_distances, training.samples.take(sample_mask))


def cross_validate_on_host(
    training: TrainingFeatures, class_count: int, hyperparameters: Hyperparameters, folds: list[np.ndarray]
) -> list[ValidationOutputs]:
    """Returns `score_fold` of each fold under the exact kernel ELM without it. All folds share one kernel matrix."""
    targets = one_hot(training.get_labels(), class_count)
    rows = training.get_rows()
    squared_distances = _host_solver.compute_float64_distances(rows, rows)
    kernel_matrix = np.exp(-hyperparameters.gamma * squared_distances)

    outputs = []
    for fold in folds:
        validation_indices = np.flatnonzero(fold[training.samples.image_indices])
        train_indices = np.delete(np.arange(len(targets)), validation_indices)
        train_block = np.ix_(train_indices, train_indices)
        validation_block = np.ix_(validation_indices, train_indices)
        alpha = _host_solver.solve_dual(kernel_matrix[train_block], targets[train_indices], hyperparameters.c)
        scores = linalg.matmul(kernel_matrix[validation_block], alpha)
        nearest_distances = squared_distances[validation_block].min(1)
        outputs.append(_make_outputs(scores, nearest_distances, training.samples.take(validation_indices)))
    return outputs


def _make_outputs(scores: np.ndarray, nearest_distances: np.ndarray, samples: SampleIndex) -> ValidationOutputs:
    novelty = _confidence.compute_novelty(scores, nearest_distances)
    return ValidationOutputs(scores, novelty, samples.labels, ~samples.augmented, samples.synthetic)


def cross_validate_prototypes(
    training: TrainingFeatures,
    folds: list[np.ndarray],
    outputs: ValidationOutputs,
    negative_features: np.ndarray,
) -> np.ndarray:
    """Returns the novelty of each fold's samples under prototypes without that fold, in the order of `outputs`."""
    sample_masks = [fold[training.samples.image_indices] for fold in folds]
    output_indices = np.split(np.arange(len(outputs.labels)), np.cumsum([mask.sum() for mask in sample_masks])[:-1])
    novelty = []
    for mask, indices in zip(sample_masks, output_indices, strict=True):
        rows, labels = training.features[~mask], training.samples.labels[~mask]
        prototypes = _prototypes.fit_prototypes(rows, labels, negative_features)
        scores, kernel_novelty = outputs.scores[indices], outputs.novelty[indices]
        novelty.append(compute_prototype_novelty(prototypes, training.features[mask], scores, kernel_novelty))
    return np.concatenate(novelty)


def fit_calibration(outputs: ValidationOutputs, bounds: ThresholdBounds | None = None) -> _confidence.Calibration:
    """Returns the calibration for `outputs`, with its threshold within any `bounds`."""
    # Real images of some classes are no evidence about the novelty of a class that has only rendered images.
    all_classes_are_real = np.isin(outputs.labels, outputs.labels[outputs.real_mask]).all()
    real_mask = outputs.real_mask & all_classes_are_real
    novelty = outputs.novelty
    threshold = fit_bounded_threshold(novelty[real_mask], bounds) if bounds else fit_threshold(novelty, real_mask)
    min_score_sum = outputs.scores[outputs.reported_mask].sum(1).min()
    calibration = _confidence.Calibration(
        temperature=fit_temperature(outputs.scores, outputs.labels),
        threshold=threshold,
        floor=float(min(_MAX_SCORE_FLOOR, _SCORE_FLOOR_MARGIN * min_score_sum)),
        min_confidence=MIN_CONFIDENCE,
    )
    is_flagged = _confidence.is_unknown(calibration, outputs.scores, outputs.novelty)
    return calibration._replace(false_alarms=float(is_flagged[outputs.reported_mask].mean()))


def fit_bounded_threshold(real_novelty: np.ndarray, bounds: ThresholdBounds) -> float:
    """Returns a high quantile of the real images' novelty within `bounds`, or the upper bound if there are none."""
    if not len(real_novelty):
        return bounds.upper
    return float(np.clip(np.quantile(real_novelty, 1 - _BOUNDED_FALSE_ALARM_RATE, method="higher"), *bounds))


def fit_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the softmax temperature with the lowest label-smoothed cross-entropy on (m, classes) `scores`."""
    # Laplace's rule of succession: m correct predictions estimate an error rate of 1 / (m + 2), not of 0. That much of
    # each target goes to the runner-up class.
    smoothing = 1 / (len(labels) + 2)
    sample_indices = np.arange(len(labels))
    shifted_scores = scores - scores.max(1, keepdims=True)
    other_scores = shifted_scores.copy()
    other_scores[sample_indices, labels] = -np.inf
    target_scores = (1 - smoothing) * shifted_scores[sample_indices, labels] + smoothing * other_scores.max(1)
    mean_target_score = target_scores.mean(dtype=np.float64)

    @functools.cache
    def compute_cross_entropy(index: int) -> float:
        temperature = _TEMPERATURES[index]
        log_normalisers = np.log(np.exp(shifted_scores / temperature).sum(1))
        return log_normalisers.mean() - mean_target_score / temperature

    # The loss is convex in 1 / temperature, so its minimum is where it first stops falling.
    best_index = bisect.bisect_left(
        range(len(_TEMPERATURES) - 1), True, key=lambda i: compute_cross_entropy(i + 1) >= compute_cross_entropy(i)
    )
    return float(_TEMPERATURES[best_index])


def fit_threshold(novelty: np.ndarray, real_mask: np.ndarray) -> float:
    """Returns the conformal quantile of `novelty[real_mask]` that at most 1% of new signs of the known classes exceed.

    That quantile does not exist for fewer than 99 real images. The threshold then also covers 99% of all samples,
    including the augmented and synthetic ones, which are harder.
    """
    real_novelty = np.sort(novelty[real_mask])
    rank = math.ceil((len(real_novelty) + 1) * (1 - _TARGET_FALSE_ALARM_RATE))
    if rank <= len(real_novelty):
        return float(real_novelty[rank - 1])
    overall_quantile = np.quantile(novelty, 1 - _TARGET_FALSE_ALARM_RATE, method="higher")
    return float(max(real_novelty.max(initial=0), overall_quantile, _confidence.TWO_CLASS_TIE_NOVELTY))
