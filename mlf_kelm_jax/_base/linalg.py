"""Array operations that take either NumPy or JAX arrays, so that a solver is written once for both.

On NumPy arrays they call SciPy's BLAS and LAPACK, which need no compiling, multiply faster than XLA on many CPUs, and
have symmetric and triangular routines. Only SciPy's are used: NumPy has a second pool of threads, which would compete.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import batching, device, dtypes

# A NumPy array, or a JAX array that may be traced.
Array = Any

# XLA computes a Gram matrix in at most this many column stripes. More stripes skip more of its upper half.
_MAX_GRAM_STRIPES = 6
_MIN_STRIPE_COLUMNS = 1024


def is_numpy(*trees: Any) -> bool:
    """Returns whether no leaf of the pytrees is a JAX array."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def get_namespace(*trees: Any) -> ModuleType:
    """Returns `numpy` if `is_numpy`, and otherwise `jax.numpy`."""
    return np if is_numpy(*trees) else jnp


def prefers_numpy(*trees: Any) -> bool:
    """Returns whether work on these arrays is best done in NumPy: they are not traced, and the only device is a CPU."""
    return device.get_profile().is_host and jax.device_count() == 1 and not dtypes.is_traced(*trees)


def to_numpy[Tree](tree: Tree) -> Tree:
    """Returns a pytree with NumPy arrays as leaves. On a CPU they are read-only views, not copies."""
    return jax.tree.map(np.asarray, tree)


def jit_unless_numpy(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """Returns a function that calls `function` directly if its arguments are `is_numpy`, and otherwise compiles it."""
    compiled = jax.jit(function, **jit_options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not is_numpy(arguments):
            return compiled(*arguments)
        with np.errstate(all="ignore"):  # As in XLA, infinity and NaN propagate silently to the callers' checks.
            return function(*arguments)

    return call


def stop_gradient(array: Array) -> Array:
    """`jax.lax.stop_gradient`, which leaves a NumPy array one."""
    return array if is_numpy(array) else jax.lax.stop_gradient(array)


def materialise(array: Array) -> Array:
    """Keeps XLA from fusing the computation of `array` into the operations that read it."""
    return array if is_numpy(array) else jax.lax.optimization_barrier(array)


def select_largest(values: Array, count: int) -> Array:
    """Returns the indices of the `count` largest of (n,) values, or of all if there are fewer."""
    if is_numpy(values):
        return np.argsort(-values, kind="stable")[:count]
    return jax.lax.top_k(jax.lax.stop_gradient(values).astype(jnp.float32), min(count, len(values)))[1]


def map_blocks(function: Callable[[Array], Array], rows: Array, block_rows: int) -> Array:
    """Returns `function(rows)` for a row-wise function, applying it to at most `block_rows` rows at a time."""
    if not is_numpy(rows):
        return batching.map_blocks(function, rows, block_rows)
    return np.concatenate([function(rows[start : start + block_rows]) for start in range(0, len(rows), block_rows)])


def compute_relative_norm(error: Array, reference: Array) -> Array:
    """Returns ‖error‖ / ‖reference‖, with 0 / 0 as 0 and no gradient."""
    xp = get_namespace(error, reference)
    error_norm, reference_norm = (xp.sqrt(xp.sum(stop_gradient(array) ** 2)) for array in (error, reference))
    return error_norm / xp.maximum(reference_norm, xp.finfo(reference.dtype).tiny)


def matmul(left: Array, right: Array) -> Array:
    """Returns the product of two matrices, at the full precision of their type."""
    if not is_numpy(left, right):
        return dtypes.matmul(left, right)
    # BLAS is column-major, so it computes the transposed product from the transposed views.
    (a, transpose_a), (b, transpose_b) = _as_column_major(right.T), _as_column_major(left.T)
    return _get_blas("gemm", a, b)(1, a, b, trans_a=transpose_a, trans_b=transpose_b).T


def compute_gram(matrix: Array) -> Array:
    """Returns matrixᵀ @ matrix, in about half the work. For a NumPy array, only the lower half is filled in."""
    if is_numpy(matrix):
        a, is_transposed = _as_column_major(matrix.T)
        return _get_blas("syrk", a)(1, a, trans=is_transposed).T
    column_count = matrix.shape[1]
    stripe_count = min(_MAX_GRAM_STRIPES, -(-column_count // _MIN_STRIPE_COLUMNS))
    stripes = jnp.split(matrix, np.linspace(0, column_count, stripe_count + 1).astype(int)[1:-1], axis=1)
    lower = [[matmul(left.T, right) for right in stripes[: i + 1]] for i, left in enumerate(stripes)]
    indices = range(stripe_count)
    return jnp.block([[lower[i][j] if j <= i else lower[j][i].T for j in indices] for i in indices])


def multiply_symmetric(matrix: Array, vectors: Array) -> Array:
    """Returns matrix @ vectors for a symmetric matrix. Of a NumPy array, only the lower half is read."""
    if not is_numpy(matrix, vectors):
        return matmul(matrix, vectors)
    return _get_blas("symm", matrix, vectors)(1, matrix.T, vectors.T, side=1).T


def multiply_by_transposed_lower(matrix: Array, lower: Array) -> Array:
    """Returns matrix @ lowerᵀ for a lower triangular matrix, skipping products with its zeros."""
    if is_numpy(matrix, lower):
        return _get_blas("trmm", matrix, lower)(1, lower.T, matrix.T, trans_a=1).T
    half = len(lower) // 2
    return jnp.hstack([matmul(matrix[:, :half], lower[:half, :half].T), matmul(matrix, lower[half:].T)])


def compute_cholesky(matrix: Array) -> Array:
    """Returns L with L Lᵀ = matrix, from its lower half, or NaN if it is not positive definite."""
    if not is_numpy(matrix):
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    upper, failed_row = _get_lapack("potrf", matrix)(matrix.T)
    return np.full_like(matrix, np.nan) if failed_row else upper.T


def solve_lower(lower: Array, vectors: Array, *, transpose: bool = False) -> Array:
    """Returns L⁻¹ @ vectors, or with `transpose` L⁻ᵀ @ vectors, for a lower triangular L."""
    if not is_numpy(lower, vectors):
        return jax.scipy.linalg.solve_triangular(lower, vectors, lower=True, trans=int(transpose))
    # Column-major vectors are solved twice as fast, which repays their copy.
    return _get_blas("trsm", lower, vectors)(1, lower.T, vectors, trans_a=not transpose)


def solve_positive_definite(matrix: Array, vectors: Array) -> Array:
    """Returns matrix⁻¹ @ vectors, from the lower half of `matrix`, or NaN if it is not positive definite."""
    factor = compute_cholesky(matrix)
    return solve_lower(factor, solve_lower(factor, vectors), transpose=True)


def invert_lower(lower: Array) -> Array:
    """Returns the inverse of a lower triangular matrix."""
    if is_numpy(lower):
        return _get_lapack("trtri", lower)(lower.T)[0].T
    return solve_lower(lower, jnp.eye(len(lower), dtype=lower.dtype))


def _as_column_major(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns a view that BLAS takes without a copy, and whether it is the transpose of `matrix`."""
    return (matrix, False) if matrix.flags.f_contiguous else (matrix.T, True)


def _get_blas(name: str, *arrays: np.ndarray) -> Callable[..., Any]:
    from scipy.linalg import get_blas_funcs  # Here, so that prediction does not wait for its import.

    return get_blas_funcs(name, arrays)


def _get_lapack(name: str, *arrays: np.ndarray) -> Callable[..., Any]:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, arrays)
