"""Closed forms that follow from the inverse of A = K + I/C, computed in the highest precision."""

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import batching, distances, dtypes, linalg
from mlf_kelm_jax._base.dtypes import matmul
from mlf_kelm_jax._solvers import preprocessing
from mlf_kelm_jax._solvers.solution import System

# If A's condition number times the rounding error may exceed this, results are NaN.
_MAX_ERROR_BOUND = 1e-3
# Queries whose variance is computed at once.
_BLOCK_ROWS = 1024


@dtypes.with_float64
def compute_leave_one_out_scores(system: System) -> jax.Array:
    """Returns the (n, k) scores of each row from a fit on the other rows: T - α / diag(A⁻¹)."""
    inverse_factor = _compute_inverse_factor(system)
    targets = system.targets.astype(inverse_factor.dtype)
    alpha = matmul(inverse_factor.T, matmul(inverse_factor, targets))
    inverse_diagonal = distances.compute_squared_norms(inverse_factor.T)
    return (targets - alpha / inverse_diagonal[:, None]).astype(system.targets.dtype)


def compute_leave_one_out_errors(
    matrix: np.ndarray, targets: np.ndarray, weights: np.ndarray, cs: list[float]
) -> np.ndarray:
    """Returns the weighted squared leave-one-out error for each of `cs`, from one eigendecomposition of a small K."""
    root_weights = np.sqrt(weights)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(root_weights * matrix * root_weights.T)
    projected_targets, errors = eigenvectors.T @ (root_weights * targets), []
    for c in cs:
        scaled = eigenvectors / (np.maximum(eigenvalues, 0) + 1 / c)[None]
        inverse_diagonal = (scaled * eigenvectors).sum(1, keepdims=True)
        errors.append(np.square(scaled @ projected_targets / inverse_diagonal).sum())
    return np.array(errors)


@jax.jit
def compute_inverse(system: System) -> jax.Array:
    """Returns A⁻¹. Call it under `jax.enable_x64`."""
    inverse_factor = _compute_inverse_factor(system)
    return matmul(inverse_factor.T, inverse_factor)


@dtypes.with_float64
def compute_variance(system: System, queries: jax.Array, remainder: jax.Array | None) -> jax.Array:
    """Returns k(q, q) - K(q, X) A⁻¹ K(X, q) for each query q."""
    inverse_factor, rows = _compute_inverse_factor(system), _upcast_rows(system.features, system.features_low)
    prior_variance = system.kernel.at(jnp.zeros((), rows.dtype), system.gamma.astype(rows.dtype))

    def compute_block(block: jax.Array) -> jax.Array:
        whitened = matmul(inverse_factor, _compute_kernel_matrix(system, rows, block))
        return jnp.maximum(prior_variance - distances.compute_squared_norms(whitened.T), 0)

    return batching.map_blocks(compute_block, _upcast_rows(queries, remainder), _BLOCK_ROWS).astype(queries.dtype)


def _compute_inverse_factor(system: System) -> jax.Array:
    """Returns L⁻¹, where A = L Lᵀ, or NaN if A is too ill-conditioned."""
    rows = _upcast_rows(system.features, system.features_low)
    matrix = _compute_kernel_matrix(system, rows, rows)
    ridges = system.compute_ridges(rows.dtype) * jnp.ones(len(rows), rows.dtype)
    inverse_factor = linalg.invert_lower(jnp.linalg.cholesky(matrix + jnp.diag(ridges)))
    error_bound = jnp.finfo(rows.dtype).eps * jnp.trace(matrix) / ridges.min()
    return jnp.where((error_bound >= 0) & (error_bound <= _MAX_ERROR_BOUND), inverse_factor, jnp.nan)


def _upcast_rows(rows: jax.Array, remainder: jax.Array | None) -> jax.Array:
    return preprocessing.restore_precision(rows, remainder).astype(dtypes.get_high_precision_dtype())


def _compute_kernel_matrix(system: System, x: jax.Array, y: jax.Array) -> jax.Array:
    return system.kernel.at(distances.compute_squared_distances(x, y, exact=True), system.gamma.astype(x.dtype))
