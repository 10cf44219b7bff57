"""Iterative refinement: float64 computes the residual of a float32 solution, and float32 solves for the correction.

The rounding error of K α is proportional to α. So only the kernel's columns for the rows with the largest coefficients
are recomputed in float64, a chunk at a time, and the float32 tiles serve for the rest. No float64 matrix is stored.
"""

import logging

import jax
import numpy as np

from mlf_kelm_jax._solvers import block_matrix, cg, residuals, scoring
from mlf_kelm_jax._solvers.solution import Record, Solution, System

_FLOAT32 = np.dtype(np.float32)
_MAX_PASSES = 3
# A solution with a larger error ratio has too few correct digits to refine.
_MAX_REFINABLE_RATIO = 100.0
# The error ratio that a pass aims at. Scores of such systems can err by three times the residual.
_TARGET_RATIO = 1 / 6
# Once refinement has begun, it continues until the error ratio is under this.
_STOP_RATIO = 1 / 2
# With an exact factor, more iterations than these cost about as much as a float64 solve.
_MAX_STEPS_WITH_EXACT_FACTOR = 30
# Columns of the kernel that are computed in float64 at once.
_CHUNK_COLUMNS = 256
_log = logging.getLogger(__name__)


def solve(system: System) -> tuple[residuals.CheckedSolution, Record]:
    """Returns a float32 solution, refined until it passes its checks or stalls. Call it under `jax.enable_x64`."""
    solver, stopping = cg.Solver(system, _FLOAT32, False), cg.STOPPING[_FLOAT32.itemsize]
    if block_matrix.suits_exact_factor(len(system.targets)):
        stopping = stopping._replace(max_steps=_MAX_STEPS_WITH_EXACT_FACTOR)
    solution = solver.solve(system.targets, stopping)
    checked = residuals.check_solution(system, solution, _FLOAT32, False)
    stop_ratio, max_ratio, float32_fraction = 1.0, _MAX_REFINABLE_RATIO, 1.0
    for _ in range(_MAX_PASSES):
        error_ratio = checked.compute_error_ratio()
        if not stop_ratio <= error_ratio < max_ratio or solution.record.steps >= stopping.max_steps:
            break
        _log.info("float32 is not accurate enough for this system; refining its solution with float64 residuals.")
        stop_ratio, max_ratio = _STOP_RATIO, error_ratio / 2
        stopping = stopping._replace(rtol=_TARGET_RATIO / error_ratio)
        float32_fraction *= stopping.rtol
        alpha = np.add(checked.expansion.alpha, checked.expansion.alpha_low, dtype=np.float64)
        correction = solver.solve(
            _compute_residual(system, solver, checked.expansion, alpha, float32_fraction), stopping
        )
        record = Record("cg", _FLOAT32.name, solution.record.steps + correction.record.steps)
        solution = Solution(alpha + correction.alpha, alpha.sum(0) + correction.alpha_sum, record)
        checked = residuals.check_solution(system, solution, _FLOAT32, False)
    return checked, solution.record


def _compute_residual(
    system: System, solver: cg.Solver, expansion: scoring.Expansion, alpha: np.ndarray, float32_fraction: float
) -> np.ndarray:
    """Returns T - (I/C + K) α. Float32 serves only the smallest coefficients, up to `float32_fraction` of ‖α‖."""
    squared_norms = np.square(alpha).sum(1)
    order = np.argsort(squared_norms)
    large_alpha_indices = order[np.cumsum(squared_norms[order]) > float32_fraction**2 * squared_norms.sum()]
    small_alpha = alpha.copy()
    small_alpha[large_alpha_indices] = 0
    residual = system.targets - np.reshape(system.compute_ridges(alpha.dtype), (-1, 1)) * alpha
    residual -= solver.multiply(small_alpha)
    chunk_size = min(_CHUNK_COLUMNS, len(alpha))
    chunk_count = -(-len(large_alpha_indices) // chunk_size)
    for indices in block_matrix.pad_indices(large_alpha_indices, chunk_count, chunk_size):
        residual -= np.asarray(_multiply_columns(system, expansion, indices))
    return np.asarray(residual)


@jax.jit
def _multiply_columns(system: System, expansion: scoring.Expansion, indices: jax.Array) -> jax.Array:
    """Returns K[:, indices] α[indices] in float64. An index of -1 is padding."""
    alpha, alpha_low = (part[indices] * (indices >= 0)[:, None] for part in (expansion.alpha, expansion.alpha_low))
    subset = expansion._replace(centres=system.features[indices], alpha=alpha, alpha_low=alpha_low)
    return scoring.score_in_high_precision(subset, system.features, None, False)
