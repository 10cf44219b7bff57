"""Direct float64 solutions that share no code with the solvers.

They run in NumPy, except on a GPU, where JAX's float64 takes seconds at GTSRB's size and NumPy takes minutes.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Batches = Iterable[tuple[np.ndarray, np.ndarray]]

# Rows in a tile of the kernel matrix.
_TILE_ROWS = 2048


@jax.enable_x64()
def compute_kelm_scores(
    features: np.ndarray, targets: np.ndarray, queries: np.ndarray, gamma: float, c: float
) -> np.ndarray:
    """Returns the exact RBF kernel ELM's scores for `queries`, by a tiled Cholesky factorisation.

    One LAPACK call on the dense matrix would need twice the memory, and crashes at GTSRB's size.
    """
    xp = _get_array_namespace()
    mean = features.mean(0, dtype=np.float64)
    starts = range(0, len(features), _TILE_ROWS)
    blocks = [_centre_rows(features[start : start + _TILE_ROWS], mean) for start in starts]
    alpha = [xp.asarray(targets[start : start + _TILE_ROWS], np.float64) for start in starts]

    # `factor[i, j]` is a tile of L below the diagonal, and `inverses[i]` is the inverse of a tile on it.
    factor: dict[tuple[int, int], Any] = {}
    inverses: list[Any] = []
    for i, block in enumerate(blocks):
        for j in range(i + 1):
            tile = _compute_rbf(block, blocks[j], gamma)
            for k in range(j):
                tile -= factor[i, k] @ factor[j, k].T
            if j < i:
                factor[i, j] = tile @ inverses[j].T
            else:
                inverses.append(xp.linalg.inv(xp.linalg.cholesky(tile + xp.eye(len(block)) / c)))

    for i in range(len(blocks)):  # Forward substitution.
        alpha[i] = inverses[i] @ (alpha[i] - sum(factor[i, j] @ alpha[j] for j in range(i)))
    for i in reversed(range(len(blocks))):  # Back substitution.
        alpha[i] = inverses[i].T @ (alpha[i] - sum(factor[j, i].T @ alpha[j] for j in range(i + 1, len(blocks))))

    centred_queries = _centre_rows(queries, mean)
    terms = (_compute_rbf(centred_queries, block, gamma) @ alpha[i] for i, block in enumerate(blocks))
    return np.asarray(sum(terms))


@jax.enable_x64()
def compute_nystrom_scores(
    batches: Batches, centres: np.ndarray, queries: np.ndarray, gamma: float, c: float
) -> np.ndarray:
    """Returns the scores for `queries` of the Nyström RBF kernel ELM on distinct `centres`."""
    xp = _get_array_namespace()
    centre_rows = functools.partial(_centre_rows, mean=centres.mean(0, dtype=np.float64))
    basis = centre_rows(centres)
    whitening = xp.linalg.inv(xp.linalg.cholesky(_compute_rbf(basis, basis, gamma))).T
    return _compute_ridge_scores(
        lambda rows: _compute_rbf(centre_rows(rows), basis, gamma) @ whitening, batches, queries, c
    )


@jax.enable_x64()
def compute_elm_scores(
    batches: Batches, mean: np.ndarray, weights: np.ndarray, bias: np.ndarray, queries: np.ndarray, c: float
) -> np.ndarray:
    """Returns the scores for `queries` of the ELM with the hidden layer sigmoid((x - mean) weights + bias)."""
    xp = _get_array_namespace()
    weights, bias = xp.asarray(weights, np.float64), xp.asarray(bias, np.float64)
    return _compute_ridge_scores(
        lambda rows: 1 / (1 + xp.exp(-(_centre_rows(rows, mean) @ weights + bias[None]))), batches, queries, c
    )


def _compute_ridge_scores(
    feature_map: Callable[[np.ndarray], Any], batches: Batches, queries: np.ndarray, c: float
) -> np.ndarray:
    """Returns H(queries) (I/c + Hᵀ H)⁻¹ Hᵀ T, where H is `feature_map` of the batches' features."""
    xp = _get_array_namespace()
    mapped_queries = feature_map(queries)
    gram = xp.eye(mapped_queries.shape[1]) / c
    right_hand_side = 0
    for batch_features, batch_targets in batches:
        mapped = feature_map(batch_features)
        gram += mapped.T @ mapped
        right_hand_side += mapped.T @ xp.asarray(batch_targets, np.float64)
    return np.asarray(mapped_queries @ xp.linalg.solve(gram, right_hand_side))


def _compute_rbf(left: Any, right: Any, gamma: float) -> Any:
    squared_distances = (left * left).sum(1)[:, None] + (right * right).sum(1)[None] - 2 * (left @ right.T)
    return _get_array_namespace().exp(-gamma * squared_distances)


def _centre_rows(rows: np.ndarray, mean: np.ndarray) -> Any:
    xp = _get_array_namespace()
    return xp.asarray(rows).astype(np.float64) - xp.asarray(mean, np.float64)[None]


def _get_array_namespace() -> Any:
    return jnp if jax.default_backend() == "gpu" else np
