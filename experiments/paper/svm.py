"""scikit-learn's one-versus-one RBF SVM, at a speed that allows the full training set.

`SVC(kernel="rbf")` evaluates its kernel one pair of samples at a time, and a precomputed kernel for all of GTSRB needs
12 GB. So each pair of classes gets a separate `SVC`, on a kernel block from a matrix product. Those are the binary
problems that `SVC` solves internally, and the votes are counted as it counts them.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

# The number of queries per kernel block in `predict`, which bounds its memory.
_QUERY_CHUNK_SIZE = 2048


class Model(NamedTuple):
    classes: np.ndarray  # The sorted labels of the training set.
    support_vectors: np.ndarray  # (support vectors, d)
    squared_norms: np.ndarray  # (support vectors,)
    dual_coefficients: np.ndarray  # (support vectors, class pairs)
    intercepts: np.ndarray  # (class pairs,)
    gamma: float


def fit(features: np.ndarray, targets: np.ndarray, *, gamma: float, c: float) -> Model:
    """Fits on centred (n, d) `features` and one-hot `targets`."""
    from sklearn.svm import SVC  # Imported here, so that other runs skip its slow import.

    labels = targets.argmax(1)
    classes = np.unique(labels)
    class_indices = [np.flatnonzero(labels == label) for label in classes]
    class_features = [features[indices] for indices in class_indices]
    class_norms = [_compute_squared_norms(block) for block in class_features]

    def compute_block(i: int, j: int) -> np.ndarray:
        return _compute_rbf(class_features[i], class_norms[i], class_features[j], class_norms[j], gamma)

    diagonal_blocks = [compute_block(i, i) for i in range(len(classes))]
    pairs = list(itertools.combinations(range(len(classes)), 2))
    dual_coefficients = np.zeros((len(features), len(pairs)), np.float32)
    intercepts = np.zeros(len(pairs))
    for pair_index, (i, j) in enumerate(pairs):
        cross_block = compute_block(i, j)
        kernel_matrix = np.block([[diagonal_blocks[i], cross_block], [cross_block.T, diagonal_blocks[j]]])
        sample_indices = np.concatenate([class_indices[i], class_indices[j]])
        binary_svm = SVC(C=c, kernel="precomputed").fit(kernel_matrix, labels[sample_indices])
        dual_coefficients[sample_indices[binary_svm.support_], pair_index] = binary_svm.dual_coef_[0]
        intercepts[pair_index] = binary_svm.intercept_[0]

    is_support = dual_coefficients.any(1)
    support_vectors = features[is_support]
    squared_norms = _compute_squared_norms(support_vectors)
    return Model(classes, support_vectors, squared_norms, dual_coefficients[is_support], intercepts, gamma)


def predict(model: Model, queries: np.ndarray) -> np.ndarray:
    """Returns the label with the most votes for each of the (q, d) `queries`."""
    negative_classes, positive_classes = np.triu_indices(len(model.classes), 1)
    predicted_indices = []
    for chunk in np.array_split(queries, math.ceil(len(queries) / _QUERY_CHUNK_SIZE)):
        chunk_norms = _compute_squared_norms(chunk)
        kernel_block = _compute_rbf(chunk, chunk_norms, model.support_vectors, model.squared_norms, model.gamma)
        decision_values = kernel_block @ model.dual_coefficients + model.intercepts
        votes = np.where(decision_values >= 0, positive_classes, negative_classes)
        predicted_indices += [np.bincount(query_votes).argmax() for query_votes in votes]
    return model.classes[predicted_indices]


def _compute_squared_norms(features: np.ndarray) -> np.ndarray:
    return np.einsum("nd,nd->n", features, features)


def _compute_rbf(x: np.ndarray, x_norms: np.ndarray, y: np.ndarray, y_norms: np.ndarray, gamma: float) -> np.ndarray:
    # NumPy and not `kernels.rbf`, which would compile once for each of GTSRB's 903 block shapes.
    return np.exp(-gamma * (x_norms[:, None] + y_norms - 2 * (x @ y.T)))
