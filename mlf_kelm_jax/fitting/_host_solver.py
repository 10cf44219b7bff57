"""Small RBF kernel ELM solves and neighbour searches on NumPy arrays of scaled features, whose norms are near 1.

Cross-validation solves many small systems that share their distances, and whose shapes differ with every dataset.
Compiling for a shape would take longer than solving all of them in float64 on the host.
"""

import numpy as np

from mlf_kelm_jax._base import distances, linalg
from mlf_kelm_jax.errors import SolveError

# The queries whose distances to all references are in memory at one time.
_CHUNK_SIZE = 1024


def find_close_pairs(
    queries: np.ndarray, references: np.ndarray, max_squared_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the query indices and the reference indices of the pairs within `max_squared_distance`."""
    query_indices, reference_indices = [np.empty(0, int)], [np.empty(0, int)]
    for start in range(0, len(queries), _CHUNK_SIZE):
        squared_distances = distances.compute_expanded_distances(queries[start : start + _CHUNK_SIZE], references)
        rows, columns = np.nonzero(squared_distances < max_squared_distance)
        query_indices.append(start + rows)
        reference_indices.append(columns)
    return np.concatenate(query_indices), np.concatenate(reference_indices)


def find_nearest(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Returns the index of the nearest of the (n, d) `references` to each of the (q, d) `queries`, for q >= 1."""
    return linalg.map_blocks(
        lambda chunk: distances.compute_expanded_distances(chunk, references).argmin(1), queries, _CHUNK_SIZE
    )


def compute_float64_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Returns the (q, n) squared distances between (q, d) `queries` and (n, d) `references`."""
    return distances.compute_expanded_distances(np.asarray(queries, np.float64), np.asarray(references, np.float64))


def solve_dual(kernel_matrix: np.ndarray, targets: np.ndarray, c: float) -> np.ndarray:
    """Returns the (n, k) α = (I/C + K)⁻¹ T for a symmetric (n, n) float64 `kernel_matrix`, which is not modified."""
    system = kernel_matrix.copy()
    system[np.diag_indices_from(system)] += 1 / c
    alpha = linalg.solve_positive_definite(system, targets.astype(np.float64))
    if not np.isfinite(alpha).all():
        raise SolveError(f"The system is singular at c={c:g}. Use a lower c.")
    return alpha


def fit_and_score(rows: np.ndarray, targets: np.ndarray, queries: np.ndarray, gamma: float, c: float) -> np.ndarray:
    """Returns the (q, k) scores of (q, d) `queries` under the kernel ELM of (n, d) `rows` and (n, k) `targets`."""

    def compute_kernel(chunk: np.ndarray) -> np.ndarray:
        return np.exp(-gamma * compute_float64_distances(chunk, rows))

    alpha = solve_dual(compute_kernel(rows), targets, c)
    return linalg.map_blocks(lambda chunk: linalg.matmul(compute_kernel(chunk), alpha), queries, _CHUNK_SIZE)
