"""The row order of conjugate gradients: the landmarks first, and then the rest by class."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import dtypes
from mlf_kelm_jax._base.linalg import Array
from mlf_kelm_jax._solvers.solution import System

# Two rows are near-duplicates if γ times their squared distance is under this.
_MAX_DUPLICATE_DISTANCE = 3e-3
# That distance is estimated along this many random directions, few enough for a k-d tree.
_PROJECTION_DIMENSION = 12
# Up to this C the ridge keeps near-duplicates well conditioned, so they are not searched for.
_MAX_C_WITHOUT_DUPLICATE_SEARCH = 300

_project = jax.jit(dtypes.matmul)


def order_rows(system: System, landmark_count: int) -> Array:
    """Returns the (n,) row indices in order, as a NumPy array unless `system` is traced."""
    targets, row_count = system.targets, len(system.targets)
    ranks = np.random.default_rng(0).permutation(row_count).astype(np.int32)
    xp: ModuleType
    if dtypes.is_traced(system):
        # An argmax with 64-bit values or indices does not compile inside a 32-bit program.
        xp, classes = jnp, jax.lax.argmax(targets.astype(jnp.float32), 1, jnp.int32)
    else:
        xp, classes = np, targets.argmax(1)
        if landmark_count < row_count and system.c > _MAX_C_WITHOUT_DUPLICATE_SEARCH:
            ranks[_find_conflicting_duplicates(system)[: landmark_count // 2]] = -1
    # Landmarks get negative sort keys, and so precede every class.
    return xp.argsort(xp.where(ranks < landmark_count, ranks - row_count, classes), stable=True)


def _find_conflicting_duplicates(system: System) -> np.ndarray:
    """Returns the indices of the rows that have a near-duplicate with other targets.

    The system is nearly singular along the difference of two such rows. Sorted by class they would lie in different
    blocks, where the preconditioner cannot see that. It is exact for landmarks.
    """
    from scipy.spatial import KDTree  # Here, so that other fits skip its import.

    features, targets = system.features, system.targets
    directions = np.random.default_rng(0).normal(size=(features.shape[1], _PROJECTION_DIMENSION))
    directions *= (float(system.gamma) / _PROJECTION_DIMENSION) ** 0.5
    points = np.nan_to_num(_project(features, directions.astype(features.dtype)))
    distances, neighbours = KDTree(points).query(points, k=3, distance_upper_bound=_MAX_DUPLICATE_DISTANCE**0.5)
    rows, ranks = np.nonzero(np.isfinite(distances))
    return np.unique(rows[(targets[rows] != targets[neighbours[rows, ranks]]).any(1)])
