"""The kernel ELM's closed-form solution for a precomputed kernel matrix."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mlf_kelm_jax._base import device, dtypes, linalg, validation
from mlf_kelm_jax._base.dtypes import matmul
from mlf_kelm_jax._solvers import dense, preprocessing
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError

__all__ = ["solve"]

# The largest relative residual. It is measured on all rows in the caller's precision, so it can be near the 0.5% bound.
_MAX_RESIDUAL = 3e-3
# The lower bound on the noise in K's zero eigenvalues, in epsilons of the eigendecomposition's dtype times λ_max.
_MIN_NOISE_EPSILONS = 16
# Noise above this many epsilons of K's dtype times λ_max is not from rounding, so no null space is removed.
_MAX_NOISE_EPSILONS = 8
# The smallest ratio of K's nonzero eigenvalues to that noise for K to be treated as rank deficient.
_MIN_SPECTRAL_GAP = 4


class _System(NamedTuple):
    """(I/C + K) α = T. `kernel_remainder` is the rounding remainder of `kernel`, or None if that is exact."""

    kernel: jax.Array
    kernel_remainder: jax.Array | None
    targets: jax.Array
    c: jax.Array

    def to_high_precision(self) -> tuple[jax.Array, ...]:
        """Returns K, T and 1/C in the device's highest precision."""
        values = preprocessing.restore_precision(self.kernel, self.kernel_remainder), self.targets, 1 / self.c
        return tuple(value.astype(dtypes.get_high_precision_dtype()) for value in values)


def solve(kernel: ArrayLike, targets: ArrayLike, *, c: ArrayLike) -> jax.Array:
    """Returns the (n, k) α = (I/C + K)⁻¹ T for an (n, n) kernel matrix. Scores are then K(queries, X) @ α.

    If K is rank deficient and α is too large to round accurately, its component in the null space of K is removed,
    which changes no score. The function works under `jit`, `vmap` and `grad`.

    Raises:
      InputError, TooLargeError: as `kelm.fit` does.
      SolveError: if no α in JAX's default precision solves the system. A traced call returns NaN instead.

    Example:
      >>> from mlf_kelm_jax import precomputed
      >>> precomputed.solve([[1.0, 0.0], [0.0, 3.0]], [[1.0], [1.0]], c=1.0).tolist()
      [[0.5], [0.25]]
    """
    system = _make_system(kernel, targets, c)
    direct_alpha = _solve_directly(system)
    has_failed = jnp.isnan(direct_alpha).any()
    alpha = dtypes.select_branch(
        dtypes.any_across_vmap(has_failed) if dtypes.is_traced(has_failed) else has_failed,
        lambda: jnp.where(has_failed, _solve_without_null_space(system), direct_alpha),
        lambda: direct_alpha,
    )
    if not dtypes.is_traced(alpha) and not jnp.isfinite(alpha).all():
        raise SolveError(
            f"The system is too ill-conditioned at c={c} for {alpha.dtype} weights; lower c, or set jax_enable_x64."
        )
    return alpha


def _make_system(kernel: ArrayLike, targets: ArrayLike, c: ArrayLike) -> _System:
    """Validates the arguments of `solve`, and converts them to JAX's default float dtype."""
    matrix, t = validation.check_training_set(kernel, targets)
    validation.check_positive(c=c)
    row_count = len(matrix)
    if matrix.shape != (row_count, row_count):
        raise InputError(f"kernel must be square, not {matrix.shape}.")
    if row_count > dense.get_max_rows():
        raise TooLargeError(f"kernel must have at most {dense.get_max_rows():,} rows, got {row_count:,}.")
    required_bytes = dense.estimate_bytes(row_count, 0, t.shape[1], dtypes.get_high_precision_dtype())
    device.require_memory(required_bytes, f"A solve of {row_count:,} rows", "Use fewer rows.")
    validation.check_finite("kernel", matrix)
    validation.check_finite("targets", t)
    dtype = jax.dtypes.canonicalize_dtype(float)
    return _System(*dtypes.cast_with_remainder(matrix, dtype), jnp.asarray(t, dtype), jnp.asarray(c, dtype))


@dtypes.with_float64
def _solve_directly(system: _System) -> jax.Array:
    kernel, t, ridge = system.to_high_precision()
    return _round_and_verify(system, dense.solve_matrix(kernel, t, ridge), t)


@dtypes.with_float64
def _solve_without_null_space(system: _System) -> jax.Array:
    """Returns α without its component in the null space of K.

    With a rank-deficient kernel, such as a linear one, that component is C times the part of T that cannot be fitted.
    It contributes to no score, but it is so large that its rounding error exceeds the other components.
    """
    kernel, t, ridge = system.to_high_precision()
    constant_kernel = jax.lax.stop_gradient(kernel)
    eigenvalues, eigenvectors = jnp.linalg.eigh(constant_kernel)
    is_null = _find_null_eigenvalues(eigenvalues, system.kernel.dtype)

    def apply_spectral_filter(factors: jax.Array, vectors: jax.Array) -> jax.Array:
        return matmul(eigenvectors, factors[:, None] * matmul(eigenvectors.T, vectors))

    project_to_null_space = functools.partial(apply_spectral_filter, is_null.astype(t.dtype))
    apply_pseudoinverse = functools.partial(apply_spectral_filter, jnp.where(is_null, 0, 1 / eigenvalues))

    # `perturbation` is zero. Its terms supply the derivative of the projection, since that of eigh is NaN for
    # repeated eigenvalues.
    perturbation = kernel - constant_kernel
    null_targets = project_to_null_space(t)
    projected_targets = (
        t
        - null_targets
        + apply_pseudoinverse(matmul(perturbation, null_targets))
        + project_to_null_space(matmul(perturbation, apply_pseudoinverse(t)))
    )
    return _round_and_verify(system, dense.solve_matrix(kernel, projected_targets, ridge), projected_targets)


def _find_null_eigenvalues(eigenvalues: jax.Array, kernel_dtype: jax.typing.DTypeLike) -> jax.Array:
    """Returns a mask of the ascending `eigenvalues` that are zero up to the rounding of K to `kernel_dtype`."""
    min_eigenvalue, max_eigenvalue = eigenvalues[0], eigenvalues[-1]
    # Rounding perturbs zero eigenvalues in both directions, so the most negative one measures the noise.
    noise = jnp.maximum(-2 * min_eigenvalue, _MIN_NOISE_EPSILONS * jnp.finfo(eigenvalues.dtype).eps * max_eigenvalue)
    is_rounding_noise = noise <= _MAX_NOISE_EPSILONS * jnp.finfo(kernel_dtype).eps * max_eigenvalue
    is_null = (eigenvalues <= noise) & is_rounding_noise
    # Without a spectral gap, the small eigenvalues are the tail of a smooth spectrum, and contribute to the scores.
    has_spectral_gap = jnp.all(is_null | (eigenvalues > _MIN_SPECTRAL_GAP * noise))
    return is_null & has_spectral_gap


def _round_and_verify(system: _System, alpha: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns `alpha` in the kernel's dtype, or NaN if its residual in that dtype exceeds `_MAX_RESIDUAL`."""
    alpha, targets = alpha.astype(system.kernel.dtype), targets.astype(system.kernel.dtype)
    residual = targets - matmul(system.kernel, alpha) - alpha / system.c
    is_valid = (linalg.compute_relative_norm(residual, targets) <= _MAX_RESIDUAL) & (system.c > 0)
    return jnp.where(is_valid, alpha, jnp.nan)
