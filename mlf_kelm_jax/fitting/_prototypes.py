"""Fits the prototypes with which a model flags signs that it lacks: class means, and negatives from other signs."""

import numpy as np

from mlf_kelm_jax._base import linalg
from mlf_kelm_jax.fitting import _projection
from mlf_kelm_jax.fitting._sampling import NO_CLASS
from mlf_kelm_jax.recognizer._prototypes import (
    Prototypes,
    compute_directions,
    compute_negative_similarities,
    normalise_rows,
)

# The multiple of the mean within-class variance that is added to that covariance's diagonal before whitening.
_SHRINKAGE = 1.0
# A lower bound on the within-class variance, relative to the negatives' variance, for classes of one sample.
_MIN_WITHIN_CLASS_FRACTION = 1e-4
# A negative with a higher cosine similarity to a class may show that class, so its vector is shortened,
_MAX_NEGATIVE_SIMILARITY = 0.85
# by this multiple of the excess. Unlike leaving it out, that is continuous, so a small `add` changes few flags.
_SHORTENING_RATE = 4.0
# A model keeps at most this many negatives, those most similar to its classes. Inference is linear in it.
_MAX_NEGATIVE_COUNT = 2000
# A class is split into two designs if their means have a lower cosine similarity than this,
_MAX_DESIGN_SIMILARITY = 0.75
# and if each has at least this many samples.
_MIN_SAMPLES_PER_DESIGN = 6
# The iterations of 2-means that propose such a split.
_SPLIT_ITERATIONS = 3
# An image becomes an exemplar if its weighted similarity to a negative exceeds that to its class by more than this.
_MAX_IMAGE_DEFICIT = 0.15


def fit_prototypes(rows: np.ndarray, labels: np.ndarray, negative_features: np.ndarray) -> Prototypes:
    """Returns prototypes in the space that whitens the within-class covariance of the training samples.

    Args:
      rows: (n, r) the kernel ELM's training features.
      labels: (n,). Rows of `NO_CLASS` are ignored.
      negative_features: (m, r) features of many signs, which may include the classes themselves.
    """
    negatives = np.asarray(negative_features, np.float32)
    origin = negatives.mean(0)
    rows, negatives = np.asarray(rows, np.float32) - origin, negatives - origin

    residuals = np.concatenate([members - members.mean(0) for members in _group_by_class(rows, labels).values()])
    whitening = _fit_whitening(residuals, _MIN_WITHIN_CLASS_FRACTION * float(negatives.var()))
    negative_vectors = normalise_rows(linalg.matmul(negatives, whitening))
    class_vectors, vector_labels = _compute_class_vectors(linalg.matmul(rows, whitening), labels)
    return Prototypes(
        origin=origin,
        whitening=whitening,
        class_vectors=class_vectors,
        labels=vector_labels,
        negative_vectors=_select_negatives(negative_vectors, class_vectors),
    )


def make_empty_prototypes(negative_features: np.ndarray, scale: float) -> Prototypes:
    """Returns prototypes of no class and without whitening, for `add_classes`."""
    width = negative_features.shape[1]
    no_vectors = np.zeros((0, width), np.float32)
    origin = negative_features.mean(0, np.float32)
    return Prototypes(
        origin,
        np.eye(width, dtype=np.float32),
        no_vectors,
        np.zeros(0, np.int32),
        no_vectors,
        np.asarray(scale, np.float32),
    )


def add_classes(prototypes: Prototypes, rows: np.ndarray, labels: np.ndarray) -> Prototypes:
    """Returns `prototypes` with the class means of (n, r) `rows`. Call `reselect_negatives` next."""
    prototypes = linalg.to_numpy(prototypes)
    return _append_class_vectors(prototypes, *_compute_class_vectors(compute_directions(prototypes, rows), labels))


def reselect_negatives(prototypes: Prototypes, negative_features: np.ndarray | None) -> Prototypes:
    """Returns `prototypes` with negatives for its classes, from `negative_features` or else from those that it has."""
    prototypes = linalg.to_numpy(prototypes)
    vectors = prototypes.negative_vectors
    if negative_features is not None:
        vectors = compute_directions(prototypes, negative_features)
    return prototypes._replace(negative_vectors=_select_negatives(vectors, prototypes.class_vectors))


def add_exemplars(prototypes: Prototypes, rows: np.ndarray, labels: np.ndarray) -> Prototypes:
    """Returns `prototypes` with a vector for each image among (n, r) `rows` that they might flag as unknown."""
    prototypes = linalg.to_numpy(prototypes)
    directions = compute_directions(prototypes, rows)
    is_same_class = labels[:, None] == prototypes.labels
    class_similarities = (directions @ prototypes.class_vectors.T).max(1, where=is_same_class, initial=-1)
    negative_similarities = compute_negative_similarities(prototypes, directions)
    is_exemplar = negative_similarities - class_similarities > _MAX_IMAGE_DEFICIT
    # This length just cancels the nearest negative. A unit vector would also let other signs near the image pass.
    vectors = directions * negative_similarities[:, None]
    return _append_class_vectors(prototypes, _projection.round_to_float16(vectors[is_exemplar]), labels[is_exemplar])


def _append_class_vectors(prototypes: Prototypes, vectors: np.ndarray, labels: np.ndarray) -> Prototypes:
    return prototypes._replace(
        class_vectors=np.concatenate([prototypes.class_vectors, vectors]),
        labels=np.concatenate([prototypes.labels, labels], dtype=np.int32),
    )


def _group_by_class(rows: np.ndarray, labels: np.ndarray) -> dict[int, np.ndarray]:
    return {label: rows[labels == label] for label in np.unique(labels[labels != NO_CLASS])}


def _compute_class_vectors(whitened_rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (p, r) unit mean of each design of each class, and its (p,) label."""
    means = {label: _compute_design_means(members) for label, members in _group_by_class(whitened_rows, labels).items()}
    vector_labels = np.repeat(np.array(list(means), np.int32), [len(class_means) for class_means in means.values()])
    return _projection.round_to_float16(normalise_rows(np.concatenate(list(means.values())))), vector_labels


def _select_negatives(negative_vectors: np.ndarray, class_vectors: np.ndarray) -> np.ndarray:
    """Returns the negatives that are most similar to a class, with those shortened that may show the class itself."""
    similarities = linalg.matmul(negative_vectors, class_vectors.T).max(1)
    lengths = 1 - _SHORTENING_RATE * np.maximum(similarities - _MAX_NEGATIVE_SIMILARITY, 0)
    indices = linalg.select_largest(lengths * similarities, _MAX_NEGATIVE_COUNT)
    return _projection.round_to_float16(lengths[indices, None] * negative_vectors[indices])


def _fit_whitening(residuals: np.ndarray, min_variance: float) -> np.ndarray:
    """Returns the (r, r) matrix that whitens the shrunk covariance of (n, r) `residuals`, up to a scale."""
    covariance = linalg.compute_gram(residuals).astype(np.float64) / len(residuals)
    mean_variance = max(np.trace(covariance) / len(covariance), min_variance, np.finfo(np.float32).tiny)
    factor = linalg.compute_cholesky(covariance / mean_variance + _SHRINKAGE * np.eye(len(covariance)))
    return _projection.round_to_float16(np.tril(linalg.invert_lower(factor)).T)


def _compute_design_means(rows: np.ndarray) -> np.ndarray:
    """Returns the mean of one class's whitened `rows` or, by bisecting 2-means, of each of its distinct designs."""
    mean = rows.mean(0, keepdims=True)
    if len(rows) < 2 * _MIN_SAMPLES_PER_DESIGN:
        return mean
    directions = normalise_rows(rows)
    residuals = directions - directions.mean(0)
    # Power iterations approximate the leading principal direction, which gives the initial split.
    coordinates = residuals @ residuals[np.square(residuals).sum(1).argmax()]
    for _ in range(_SPLIT_ITERATIONS):
        coordinates = residuals @ (np.sign(coordinates) @ residuals)
    is_first = coordinates > 0
    for _ in range(_SPLIT_ITERATIONS):
        first, second = normalise_rows(np.stack([is_first, ~is_first]).astype(np.float32) @ directions)
        is_first = directions @ (first - second) > 0
    if min(is_first.sum(), (~is_first).sum()) < _MIN_SAMPLES_PER_DESIGN or first @ second > _MAX_DESIGN_SIMILARITY:
        return mean
    return np.concatenate([_compute_design_means(rows[is_first]), _compute_design_means(rows[~is_first])])
