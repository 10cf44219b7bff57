"""Solves (K + λI) α = T for several ridges λ with one Cholesky factorisation.

With B = μ (K + μI)⁻¹ for a μ among the ridges, μα = B y, where (I + (λ/μ - 1) B) y = T. These systems are well
conditioned and have the residuals of the original ones. They differ only by a shift, so one Lanczos basis of B for each
column of T serves them all.
"""

from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._solvers import block_cholesky

# The relative residual to reach, by item size.
_RTOL = {4: 2.5e-3, 8: 1e-5}
# Ridges within this ratio share a factorisation. The iterations grow as its fourth root.
_MAX_RIDGE_RATIO = 4000
# A solve that needs more iterations gives NaN.
_MAX_STEPS = 100


def solve(get_tile: Callable[[int, int], jax.Array], targets: jax.Array, ridges: Sequence[float]) -> np.ndarray:
    """Returns (block_count, block_size, ridges, k) solutions, or NaN, for `targets` and increasing `ridges`."""
    solutions = []
    for group in _group_ridges(ridges):
        # Above the geometric mean, since K's own least eigenvalues already help the small ridges.
        middle_ridge = group[0] ** 0.4 * group[-1] ** 0.6
        shift = jax.device_put(np.asarray(middle_ridge, targets.dtype))
        factor = block_cholesky.factorise(get_tile, len(targets), len(targets), shift)
        solutions.append(_run_lanczos(factor, shift, targets, np.array(group) / middle_ridge - 1))
    return np.concatenate(solutions, axis=2)


def _group_ridges(ridges: Sequence[float]) -> Iterator[list[float]]:
    while ridges:
        group = [ridge for ridge in ridges if ridge <= _MAX_RIDGE_RATIO * ridges[0]]
        yield group
        ridges = ridges[len(group) :]


def _run_lanczos(factor: block_cholesky.Factor, shift: jax.Array, targets: jax.Array, slopes: np.ndarray) -> np.ndarray:
    """Returns α for each of the `slopes` λ/μ - 1, from as many iterations as the slowest needs."""
    vector, norms = _normalise_columns(targets)
    previous_vector, off_diagonal = jnp.zeros_like(vector), jnp.zeros_like(norms)
    target_norms = np.asarray(norms, np.float64)
    tolerance = _RTOL[targets.dtype.itemsize] * np.linalg.norm(target_norms)
    solved_vectors, tridiagonal = [], np.zeros((len(target_norms), _MAX_STEPS + 1, _MAX_STEPS + 1))
    for step in range(_MAX_STEPS):
        solved_vectors.append(block_cholesky.solve(factor, vector))
        diagonal, next_vector, off_diagonal = _orthogonalise(
            solved_vectors[-1], shift, vector, previous_vector, off_diagonal
        )
        previous_vector, vector = vector, next_vector
        tridiagonal[:, step, step] = diagonal
        tridiagonal[:, step, step + 1] = tridiagonal[:, step + 1, step] = off_diagonal
        identity = np.eye(step + 1)
        systems = identity + slopes[:, None, None] * tridiagonal[:, None, : step + 1, : step + 1]
        coefficients = target_norms[:, None, None] * np.linalg.solve(systems, identity[0])
        residuals = np.linalg.norm(slopes * coefficients[..., -1] * np.asarray(off_diagonal)[:, None], axis=0)
        if not residuals.max() > tolerance:
            break
    else:
        coefficients[:] = np.nan
    return np.einsum("sbnk,krs->bnrk", np.stack(solved_vectors), coefficients.astype(targets.dtype), optimize=True)


@jax.jit
def _normalise_columns(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    norms = jnp.sqrt(jnp.sum(vectors**2, (0, 1)))
    return vectors / jnp.where(norms == 0, 1, norms)[None, None], norms


@jax.jit
def _orthogonalise(
    solved_vector: jax.Array, shift: jax.Array, vector: jax.Array, previous_vector: jax.Array, off_diagonal: jax.Array
) -> tuple[jax.Array, ...]:
    """One Lanczos step. Returns the diagonal entry, the next basis vector and the next off-diagonal entry."""
    product = shift * solved_vector - off_diagonal[None, None] * previous_vector
    diagonal = jnp.sum(product * vector, (0, 1))
    return diagonal, *_normalise_columns(product - diagonal[None, None] * vector)
