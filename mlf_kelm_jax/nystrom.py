"""The Nyström (reduced) kernel ELM: f(x) = K(x, Z) β for a few thousand centres Z, fitted from a stream.

β minimises ‖K(X, Z) β - T‖² + βᵀ K(Z, Z) β / C. With every row as a centre, that is the exact kernel ELM. It is
otherwise an approximation, so `kelm.fit` never chooses it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mlf_kelm_jax import kelm, kernels
from mlf_kelm_jax._base import distances, dtypes, linalg, solve_status, validation
from mlf_kelm_jax._base.linalg import Array
from mlf_kelm_jax._solvers import preprocessing, scoring, streaming
from mlf_kelm_jax._solvers.solution import make_direct_record
from mlf_kelm_jax.errors import InputError, SolveError

__all__ = ["fit"]

# Multiples of the rounding error to add to the diagonal of K(Z, Z), tried in order until it can be factorised.
_JITTER_MULTIPLES = (8, 512, 32_768, 2_097_152)
# Past this product of C and the jitter, the jitter would move the scores.
_MAX_JITTER_BIAS = 1e-3
# Past this `_estimate_float32_error`, the hidden layer is computed in float64. Measured errors were at most 0.3 of it.
_MAX_FLOAT32_ERROR = 5e-3
# Float32 scores are compared with float64 ones at this many centres that are sensitive to rounding,
_SENSITIVE_CENTRES = 8
# and at this many random ones.
_RANDOM_CENTRES = 56


class _Basis(NamedTuple):
    """The hidden layer K(X, Z) L⁻ᵀ, where K(Z, Z) = L Lᵀ. K(X, Z) itself would square the condition number."""

    centres: Array
    gamma: Array
    inverse_factor: Array
    kernel: kernels.Kernel


def fit(
    batches: streaming.Batches,
    *,
    centres: ArrayLike,
    gamma: ArrayLike,
    c: ArrayLike,
    kernel: kernels.KernelLike = kernels.RBF,
) -> kelm.State:
    """Fits in one pass, in time linear in the rows and memory that does not grow with them.

    Args:
      batches: tuples of (rows, d) features, their targets as in `kelm.fit`, and optionally (rows,) weights. They may
        be of any lengths and in any order.
      centres: (m, d), usually a random sample of the features.
      gamma: as in `kelm.fit`.
      c: as in `kelm.fit`.
      kernel: as in `kelm.fit`.

    Returns:
      A state for `kelm.scores` and `kelm.predict`, with m centres.

    Raises:
      InputError, TooLargeError, SolveError: as `kelm.fit` does.

    Example:
      >>> from mlf_kelm_jax import kelm, nystrom
      >>> batches = [([[0.0], [0.2]], [[1, 0], [1, 0]]), ([[1.0]], [[0, 1]])]
      >>> state = nystrom.fit(batches, centres=[[0.0], [1.0]], gamma=1.0, c=100.0)
      >>> kelm.predict(state, [[0.1], [0.9]]).tolist()
      [0, 1]
    """
    validation.check_positive(gamma=gamma, c=c)
    raw_centres = validation.check_matrix("centres", centres, "(m, d)")
    if not raw_centres.size:
        raise InputError(f"At least one centre is needed, but centres has shape {raw_centres.shape}.")
    streaming.validate_size(len(raw_centres), raw_centres.shape[1], "centres")
    kernel = kernels.resolve_kernel(kernel)
    rows, mean, remainder, has_outliers = preprocessing.centre_features("centres", raw_centres, kernel, gamma)
    low_dtype, high_dtype, has_outliers = rows.dtype, dtypes.get_high_precision_dtype(), bool(has_outliers)
    xp = np if linalg.prefers_numpy() and not has_outliers else jnp
    rows, gamma, c = xp.asarray(rows), xp.asarray(gamma, low_dtype), float(np.asarray(c))
    batches = streaming.preserve_x64_setting(batches)
    with jax.enable_x64():
        # Outliers are not rounded on their way in, neither as centres nor as features.
        origin = np.asarray(mean, high_dtype if has_outliers else low_dtype)
        basis_centres = jnp.asarray(raw_centres, high_dtype) if has_outliers else rows
        basis = _build_basis(basis_centres, kernel, gamma, c, has_outliers)
        dtype = high_dtype if has_outliers or _estimate_float32_error(basis, c) > _MAX_FLOAT32_ERROR else low_dtype
        basis = _cast_basis(basis, dtype)
        layer = _compute_exact_hidden_layer if has_outliers else _compute_hidden_layer
        ridge = streaming.fit_ridge(layer, basis, origin, batches, c, dtype)
        expansion, needs_float64 = _make_expansion(rows, remainder, gamma, basis, ridge.beta, has_outliers)
        residual = ridge.residual.astype(low_dtype)
    state = kelm.State(
        **expansion._asdict(),
        mean=mean,
        needs_float64=needs_float64,
        residual=residual,
        status=solve_status.compute_status(residual, gamma),
        record=make_direct_record("nystrom", dtype),
        is_regression=ridge.is_regression,
    )
    solve_status.raise_if_failed(state)
    return state.move_to_device()


def _build_basis(centres: Array, kernel: kernels.Kernel, gamma: Array, c: float, exact_distances: bool) -> _Basis:
    """Returns the basis in the highest precision, with the least jitter that lets K(Z, Z) be factorised."""
    for multiple in _JITTER_MULTIPLES:
        jitter = multiple * np.finfo(dtypes.get_high_precision_dtype()).eps
        if c * jitter > _MAX_JITTER_BIAS:
            break
        inverse_factor, is_finite = _compute_inverse_factor(centres, kernel, gamma, jitter, exact_distances)
        if is_finite:
            return _Basis(centres, gamma, inverse_factor, kernel)
    raise SolveError(f"The centres' kernel matrix is too ill-conditioned for c={c:g}; lower c.")


@functools.partial(linalg.jit_unless_numpy, static_argnums=4)
def _compute_inverse_factor(
    centres: Array, kernel: kernels.Kernel, gamma: Array, jitter: Array, exact_distances: bool
) -> tuple[Array, Array]:
    """Returns L⁻¹, and whether it is finite. A duplicate of an earlier centre adds nothing, so its row is zero."""
    xp, dtype = linalg.get_namespace(centres), dtypes.get_high_precision_dtype()
    centres, identity = centres.astype(dtype), xp.eye(len(centres), dtype=dtype)
    matrix = kernel.at(
        distances.compute_squared_distances(centres, centres, exact=exact_distances), gamma.astype(dtype)
    )
    is_distinct = ~xp.tril(matrix >= (1 - jitter) * xp.diag(matrix)[None], -1).any(1)
    matrix = xp.where(is_distinct[:, None] & is_distinct[None], matrix, identity) + jitter * matrix[0, 0] * identity
    inverse = linalg.invert_lower(linalg.compute_cholesky(matrix))
    return xp.where(is_distinct[:, None], inverse, 0), xp.isfinite(inverse).all()


@linalg.jit_unless_numpy
def _estimate_float32_error(basis: _Basis, c: float) -> Array:
    """Returns the error of scores to expect from a float32 layer. A stream is read once, so it cannot be measured."""
    xp = linalg.get_namespace(basis)
    noise = np.finfo(np.float32).eps * (1 + 2 * basis.gamma * distances.compute_squared_norms(basis.centres))
    # The inverse factor magnifies that noise in each centre's coefficient, as far as the ridge lets it.
    magnification = distances.compute_squared_norms(basis.inverse_factor.T)
    return xp.linalg.norm(noise * xp.minimum(magnification, xp.sqrt(c * magnification)))


@functools.partial(linalg.jit_unless_numpy, static_argnums=1)
def _cast_basis(basis: _Basis, dtype: np.dtype) -> _Basis:
    return jax.tree.map(lambda array: array.astype(dtype), basis)


def _compute_hidden_layer(basis: _Basis, rows: Array, exact_distances: bool = False) -> Array:
    squared = distances.compute_squared_distances(
        rows.astype(basis.centres.dtype), basis.centres, exact=exact_distances
    )
    return linalg.multiply_by_transposed_lower(basis.kernel.at(squared, basis.gamma), basis.inverse_factor)


_compute_exact_hidden_layer = functools.partial(_compute_hidden_layer, exact_distances=True)


@functools.partial(linalg.jit_unless_numpy, static_argnums=5)
def _make_expansion(
    centres: Array, remainder: Array | None, gamma: Array, basis: _Basis, beta: Array, has_outliers: bool
) -> tuple[scoring.Expansion, Array]:
    """Returns the centres' coefficients L⁻ᵀ β, and whether their scores need float64."""
    xp = linalg.get_namespace(centres)
    alpha = linalg.matmul(basis.inverse_factor.T.astype(beta.dtype), beta)
    expansion = scoring.make_expansion(centres, remainder, basis.kernel, gamma, alpha, alpha.sum(0))
    if has_outliers:
        return expansion, xp.asarray(True)
    random_indices = np.random.default_rng(0).permutation(len(centres))[:_RANDOM_CENTRES].astype(np.int32)
    indices = xp.concatenate([scoring.select_sensitive_centres(expansion, _SENSITIVE_CENTRES), random_indices])
    return expansion, scoring.probe_scores(expansion, centres[indices], None, False)[1]
