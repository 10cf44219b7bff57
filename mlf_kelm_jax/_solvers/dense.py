"""The paper's closed form: `jnp.linalg.solve` on the dense matrix."""

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device, distances
from mlf_kelm_jax._solvers import preprocessing
from mlf_kelm_jax._solvers.solution import Solution, System, make_direct_record


def solve(system: System, dtype: np.dtype, exact_distances: bool) -> Solution:
    """Returns α = (I/C + K)⁻¹ T, computed in `dtype`."""
    features = preprocessing.restore_precision(system.features, system.features_low).astype(dtype)
    squared = distances.compute_squared_distances(features, features, exact=exact_distances)
    matrix = system.kernel.at(squared, system.gamma.astype(dtype))
    alpha = solve_matrix(matrix, system.targets.astype(dtype), system.compute_ridges(dtype))
    return Solution(alpha, alpha.sum(0), make_direct_record("solve", dtype))


def solve_matrix(kernel: jax.Array, targets: jax.Array, ridge: jax.Array) -> jax.Array:
    """Returns (ridge · I + K)⁻¹ T, for a scalar `ridge` or one for each row."""
    return jnp.linalg.solve(kernel + jnp.reshape(ridge, (-1, 1)) * jnp.eye(len(kernel), dtype=kernel.dtype), targets)


def estimate_bytes(row_count: int, feature_count: int, target_count: int, dtype: np.dtype) -> int:
    """Returns the peak memory: the matrix, a transposed copy and the LU factors, and two copies of the features."""
    return dtype.itemsize * row_count * (3 * row_count + 2 * feature_count + 4 * target_count)


def get_max_rows() -> int:
    """Returns the size of the largest system that this device solves in one LAPACK call."""
    return device.get_profile().max_dense_rows
