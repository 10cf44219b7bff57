"""A supervised metric for the kernel: a linear projection from LDA and PCA, in closed form.

Most of the variance of pooled features comes from pose, lighting and background, which a plain RBF kernel weights
like the sign itself. The projection keeps Fisher's linear discriminants, which separate the class means after
whitening by the within-class covariance, and some principal directions.
"""

from typing import Any

import jax
import numpy as np
import scipy.linalg
from jax.typing import ArrayLike

from mlf_kelm_jax._base import centring, device, linalg, validation
from mlf_kelm_jax.errors import InputError

__all__ = ["discriminants", "fit", "principal_directions"]

# The default number of principal directions.
PRINCIPAL = 128
# The rows per float32 Gram product. The products are summed in float64.
_CHUNK_SIZE = 8192
# The subspace iterations that find the principal directions. More give a more exact subspace.
_POWER_ITERATIONS = 3
# The ridge of `fit_regression_directions`, as a fraction of the mean variance. It makes constant features solvable.
_RELATIVE_RIDGE = 1e-3
# A lower bound on the within-class variance, relative to the total, so that shrinkage works for classes of one sample.
_MIN_WITHIN_CLASS_FRACTION = 1e-3
# A discriminant whose eigenvalue is below this fraction of the largest is rounding noise.
_MIN_RELATIVE_EIGENVALUE = 1e-8

_compute_gram = jax.jit(linalg.compute_gram)


def fit(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    principal: int = PRINCIPAL,
    shrinkage: float = 0.3,
    principal_share: float = 0.2,
    most: int | None = None,
) -> np.ndarray:
    """Returns a (d, r) projection onto discriminants and principal directions, scaled to a total variance of 1.

    Args:
      features: (n, d).
      labels: (n,) integer classes.
      principal: the number of principal directions. r is at most this plus the number of classes minus 1.
      shrinkage: the multiple of the mean within-class variance that is added to that covariance's diagonal.
      principal_share: the fraction of the variance in the principal directions, which separate classes that are added
        later.
      most: the maximum number of discriminants. Those with the largest eigenvalues are kept.

    Raises:
      InputError: for a wrong shape, fewer than two classes, or constant features.
      TooLargeError: before any work, if the (d, d) covariance would exceed the free memory.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import metric
      >>> x = np.random.default_rng(0).normal(size=(30, 8))
      >>> metric.fit(x, np.arange(30) % 3, principal=4).shape  # 2 discriminants and 4 principal directions
      (8, 6)
    """
    if principal < 0:
        raise InputError(f"principal must not be negative, got {principal}.")
    if not 0 < principal_share < 1:
        raise InputError(f"principal_share must be in (0, 1), got {principal_share}.")
    if most is not None:
        validation.check_positive(most=most)
    covariance, lda_directions = _fit_lda(features, labels, shrinkage, most)
    pca_directions = _compute_top_eigenvectors(covariance, principal)
    parts = [
        _scale_to_variance(lda_directions, covariance, 1 - principal_share),
        _scale_to_variance(pca_directions, covariance, principal_share),
    ]
    return _scale_to_variance(np.hstack(parts), covariance).astype(np.float32)


def discriminants(features: ArrayLike, labels: ArrayLike, *, count: int, shrinkage: float = 0.3) -> np.ndarray:
    """Returns the (d, r) leading discriminants, for r up to `count`, with no principal directions.

    The other arguments, the scale and the errors are those of `fit`.
    """
    validation.check_positive(count=count)
    covariance, directions = _fit_lda(features, labels, shrinkage, count)
    return _scale_to_variance(directions, covariance).astype(np.float32)


def principal_directions(features: ArrayLike, *, count: int) -> np.ndarray:
    """Returns a (d, r) orthogonal basis of the leading principal subspace, for r up to `count`, scaled as in `fit`."""
    validation.check_positive(count=count)
    _, covariance = _compute_covariance(validation.check_matrix("features", features, "(n, d)"))
    return _scale_to_variance(_compute_top_eigenvectors(covariance, count), covariance).astype(np.float32)


def fit_regression_directions(features: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns the (d, k) ridge regression weights from (n, d) `features` to (n, k) `outputs`, scaled as in `fit`."""
    centred, covariance = _compute_covariance(features)
    ridge = _RELATIVE_RIDGE * np.trace(covariance) / len(covariance)
    weights = scipy.linalg.solve(covariance + ridge * np.eye(len(covariance)), centred.T @ outputs, assume_a="pos")
    return _scale_to_variance(weights, covariance).astype(np.float32)


def _compute_top_eigenvectors(covariance: np.ndarray, count: int) -> np.ndarray:
    """Returns an orthonormal basis that approximately spans the `count` leading eigenvectors."""
    feature_count = len(covariance)
    basis = np.random.default_rng(0).normal(size=(feature_count, min(count, feature_count)))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(covariance @ basis).Q
    return basis


def _compute_covariance(features: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centred (n, d) features, and their (d, d) float64 covariance."""
    sample_count, feature_count = features.shape
    required_bytes = 4 * sample_count * feature_count + 40 * feature_count**2
    device.require_memory(required_bytes, f"A metric on {feature_count:,} features", "Use fewer features.")
    centred = np.asarray(centring.centre_rows("features", features)[0])
    covariance = np.zeros((feature_count, feature_count))
    for start in range(0, sample_count, _CHUNK_SIZE):
        covariance += np.asarray(_compute_gram(centred[start : start + _CHUNK_SIZE]))
    covariance /= sample_count
    if not np.trace(covariance) > 0:
        raise InputError(f"features must vary, but all {sample_count:,} rows are the same.")
    return centred, covariance


def _scale_to_variance(directions: np.ndarray, covariance: np.ndarray, variance: float = 1) -> np.ndarray:
    """Scales (d, r) `directions` by one factor, so that the projected features have the total `variance`."""
    if not directions.size:
        return directions
    return directions * np.sqrt(variance / np.sum(directions * (covariance @ directions)))


def _fit_lda(
    features: ArrayLike, labels: ArrayLike, shrinkage: float, max_count: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (d, d) total covariance, and up to `max_count` discriminants in order of increasing eigenvalue."""
    validation.check_positive(shrinkage=shrinkage)
    feature_matrix = validation.check_matrix("features", features, "(n, d)")
    sample_count, feature_count = feature_matrix.shape
    if np.shape(labels) != (sample_count,):
        raise InputError(f"labels must have shape ({sample_count},) to match features, got {np.shape(labels)}.")
    _, class_indices, class_sizes = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    class_count = len(class_sizes)
    if class_count < 2:
        raise InputError(f"labels must contain at least two classes, got {class_count}.")

    centred, covariance = _compute_covariance(feature_matrix)
    class_means = np.stack([centred[class_indices == index].mean(0, np.float64) for index in range(class_count)])
    within_covariance = covariance - (class_means.T * class_sizes / sample_count) @ class_means
    within_variance = max(np.trace(within_covariance), _MIN_WITHIN_CLASS_FRACTION * np.trace(covariance))
    within_covariance[np.diag_indices(feature_count)] += shrinkage * within_variance / feature_count

    # The discriminants lie in the span of S_w⁻¹ Mᵀ, which reduces the eigenproblem to (classes, classes).
    within_factor = scipy.linalg.cho_factor(within_covariance.T, overwrite_a=True)
    directions = scipy.linalg.cho_solve(within_factor, class_means.T)
    eigenvalues, eigenvectors = np.linalg.eigh(class_means @ directions)
    # The weighted sum of the centred class means is zero, so the smallest eigenvalue is always rounding noise.
    noise_level = max(eigenvalues[0], _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])
    selected = np.flatnonzero(eigenvalues > noise_level)[-(max_count or class_count) :]
    return covariance, directions @ eigenvectors[:, selected] / np.sqrt(eigenvalues[selected])
