"""Checks a solution against the float64 system, on a sample of its rows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import distances, dtypes, linalg, solve_status
from mlf_kelm_jax._base.linalg import Array, compute_relative_norm
from mlf_kelm_jax._solvers import scoring
from mlf_kelm_jax._solvers.solution import Solution, System

# The sample has this many of the rows that are most sensitive to rounding.
_SENSITIVE_ROWS = 8
# It also has one random row in this many, within the two limits that follow.
_ROWS_PER_RANDOM_ROW = 64
_MIN_RANDOM_ROWS = 16
_MAX_RANDOM_ROWS = 64
# Past this estimate of the scores' relative error, a higher precision is tried.
_MAX_ERROR_ESTIMATE = 3e-3


class CheckedSolution(NamedTuple):
    """A solution and its checks.

    Attributes:
      expansion: what its scores depend on. It has centres only if they were rounded, since compiled code would copy
        them.
      needs_float64: whether float32 scores would be inaccurate.
      residual: the estimate of ‖T - (I/C + K) α‖ / ‖T‖.
      error_estimate: the relative error of scores to expect from rounding.
    """

    expansion: scoring.Expansion
    needs_float64: Array
    residual: Array
    error_estimate: Array

    def compute_error_ratio(self) -> float:
        """Returns the worse of the two checks as a multiple of its bound, or NaN. Under 1, the solution passes."""
        residual_ratio = float(self.residual) / solve_status.MAX_RELATIVE_RESIDUAL
        return float(np.maximum(residual_ratio, float(self.error_estimate) / _MAX_ERROR_ESTIMATE))


def check_solution(system: System, solution: Solution, dtype: np.dtype, exact_distances: bool) -> CheckedSolution:
    """Checks a solution whose features were multiplied in `dtype`. Call it under `jax.enable_x64`."""
    # The coefficients belong to the rows that the solver saw. With the unrounded rows, scores are off by percents.
    rounded_centres: Any = _round_features(system.features, dtype) if dtype.itemsize == 2 else None
    arguments = system, rounded_centres, solution.alpha, solution.alpha_sum
    if linalg.prefers_numpy(arguments) and not exact_distances:
        arguments = linalg.to_numpy(arguments)
    checked = _check_sample(*arguments, exact_distances)
    return checked._replace(expansion=checked.expansion._replace(centres=rounded_centres))


@functools.partial(jax.jit, static_argnums=1)
def _round_features(features: jax.Array, dtype: np.dtype) -> jax.Array:
    return jax.lax.reduce_precision(features, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)


@functools.partial(linalg.jit_unless_numpy, static_argnums=4)
def _check_sample(
    system: System, rounded_centres: Array | None, alpha: Array, alpha_sum: Array, exact_distances: bool
) -> CheckedSolution:
    features, remainder = system.features, system.features_low
    xp, row_count, high_dtype = linalg.get_namespace(features), len(features), dtypes.get_high_precision_dtype()
    weights = (
        xp.ones((row_count, 1), high_dtype) if system.weights is None else system.weights[:, None].astype(high_dtype)
    )
    targets = xp.where(weights > 0, system.targets.astype(high_dtype), 0)
    ridges = xp.broadcast_to(system.compute_ridges(high_dtype), (row_count,))[:, None]
    # Rounding disturbs the column sums, which the solver knows more exactly. The difference is spread over the rows.
    alpha, alpha_sum = alpha.astype(high_dtype), alpha_sum.astype(high_dtype)
    alpha = alpha + (alpha_sum - alpha.sum(0))[None] * weights / weights.sum()
    centres = features if rounded_centres is None else rounded_centres
    expansion = scoring.make_expansion(centres, remainder, system.kernel, system.gamma, alpha, alpha_sum)

    sensitive_indices = scoring.select_sensitive_centres(expansion, _SENSITIVE_ROWS)
    random_count = np.clip(row_count // _ROWS_PER_RANDOM_ROW, _MIN_RANDOM_ROWS, _MAX_RANDOM_ROWS)
    random_indices = np.random.default_rng(1).permutation(row_count)[:random_count].astype(np.int32)
    indices = xp.concatenate([sensitive_indices, random_indices])
    scores, needs_float64 = scoring.probe_scores(
        expansion, features[indices], None if remainder is None else remainder[indices], exact_distances
    )

    stored_alpha = dtypes.add_remainder(expansion.alpha[indices], expansion.alpha_low[indices])
    row_residuals = xp.where(weights[indices] == 0, 0, targets[indices] - scores - stored_alpha * ridges[indices])
    sensitive_residuals, random_residuals = xp.split(row_residuals, [len(sensitive_indices)])
    # The sensitive rows represent themselves, and the random ones all the rest.
    is_not_sensitive = (random_indices[:, None] != sensitive_indices[None]).all(1, keepdims=True)
    random_residuals *= is_not_sensitive.astype(high_dtype) * (row_count / len(random_indices)) ** 0.5
    residual = compute_relative_norm(xp.vstack([sensitive_residuals, random_residuals]), targets)
    # A few bad rows hardly move the residual, but a query may lie among them.
    error_estimate = compute_relative_norm(sensitive_residuals, targets) * (row_count / len(sensitive_indices)) ** 0.5
    if rounded_centres is not None:
        rounding_error = _estimate_rounding_error(expansion, features, random_indices, scores[len(sensitive_indices) :])
        error_estimate = xp.maximum(error_estimate, rounding_error)

    expansion = expansion._replace(centres=None, centres_low=None)
    return CheckedSolution(
        expansion, needs_float64, residual.astype(features.dtype), error_estimate.astype(features.dtype)
    )


def _estimate_rounding_error(expansion: scoring.Expansion, features: Array, indices: Array, scores: Array) -> Array:
    """Returns the relative error of scores that rounding `features` to 16 bits causes. `scores` are those at `indices`.

    Rounding the centres adds a nearly linear function to the scores. The fit absorbs it, except for a fraction that
    grows with the kernel's curvature. docs/kernel-elm.md has the measurements behind that fraction.
    """
    # If XLA fused this, it would store the square of every feature, for the two sums that follow.
    norms = linalg.materialise(distances.compute_squared_norms(features))
    unrounded = expansion._replace(centres=features, norms=norms)
    change = scoring.score_in_low_precision(unrounded, features[indices]) - scores
    unabsorbed_fraction = linalg.get_namespace(norms).minimum(0.01 + 0.15 * expansion.gamma * norms.mean(), 1)
    return compute_relative_norm(change, scores) * unabsorbed_fraction
