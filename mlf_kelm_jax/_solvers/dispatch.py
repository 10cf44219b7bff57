"""Chooses a solver for (I/C + K) α = T, solves, checks the solution, and retries in a higher precision if it fails."""

import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import device, dtypes, sharding, solve_status, validation
from mlf_kelm_jax._base.targets import is_regression_target
from mlf_kelm_jax._solvers import block_operator, cg, dense, refinement, residuals
from mlf_kelm_jax._solvers.preprocessing import CentredFeatures
from mlf_kelm_jax._solvers.solution import Record, State, System
from mlf_kelm_jax.errors import InputError, TooLargeError

SOLVER_NAMES = ("auto", "paper", "solve", "cg")

# From this many rows, float64 conjugate gradients are faster than a dense float64 solve.
_MIN_FLOAT64_CG_ROWS = 2048
# Up to this many rows, the dense solve is the last retry. It copes with the worst conditioning.
_MAX_DENSE_RETRY_ROWS = 8192
# With fewer features, 16-bit products save little time.
_MIN_BFLOAT16_FEATURES = 1024
# A fit that needs fewer bytes skips the check of free memory, which takes a millisecond.
_MIN_CHECKED_BYTES = 32 * 2**20
# From this many rows, a solve frees about a GiB of tiles or more, which is then returned to the system.
_MIN_RELEASE_ROWS = 20_000
_log = logging.getLogger(__name__)


class Attempt(NamedTuple):
    """A method, the type in which it multiplies the features, and whether its distances must cope with outliers."""

    method: str
    dtype: np.dtype
    exact_distances: bool = False


def fit(
    centre_features: Callable[[], CentredFeatures],
    features: Any,
    targets: Any,
    kernel: kernels.Kernel,
    gamma: Any,
    c: Any,
    weights: Any,
    solver: str,
) -> State:
    """Fits the exact kernel ELM. `centre_features` copies `features`, so it is called after the memory check."""
    validation.check_positive(gamma=gamma, c=c)
    # Inside jit even constant arguments give a traced result, so a new array is tested too.
    traced = dtypes.is_traced(features, targets, gamma, c, weights, jax.lax.neg(np.float32(1)))
    without_mesh: Any = (lambda function: function) if traced else sharding.without_caller_mesh
    shape = (*features.shape, targets.shape[1])
    plan = functools.partial(
        plan_attempts,
        solver,
        *shape,
        traced=traced,
        float64_input=jax.dtypes.canonicalize_dtype(features.dtype) == np.float64,
        # The check on 16-bit features was measured for the unweighted RBF kernel only.
        allow_bfloat16=kernel == kernels.RBF and weights is None,
    )
    attempts = plan(has_outliers=not kernel.is_smooth)

    validation.check_finite("targets", targets)
    rows, mean, remainder, has_outliers = without_mesh(centre_features)()
    if not traced and isinstance(rows.sharding, jax.sharding.NamedSharding):
        # The solver shards its own work, which arrays on a caller's mesh would not allow.
        rows, remainder = without_mesh(sharding.to_local_device)((rows, remainder))
    if not traced and has_outliers:
        attempts = plan(has_outliers=True)
    is_regression = is_regression_target(targets)
    xp: Any = jnp if traced else np
    targets, gamma, c = (xp.asarray(value, rows.dtype) for value in (targets, gamma, c))
    weights = None if weights is None else xp.asarray(weights, rows.dtype)
    system = System(rows, targets, gamma, c, kernel, remainder, weights)

    for index, attempt in enumerate(attempts):
        if index:
            failed = attempts[index - 1]
            _log.info("%s in %s is not accurate enough for this system; trying %s in %s.", *failed[:2], *attempt[:2])
            _require_memory(attempt, *shape, traced=traced)
        checked, record = without_mesh(_make_solver(attempt, traced))(system)
        if traced or checked.compute_error_ratio() < 1:
            break

    centres = rows if checked.expansion.centres is None else checked.expansion.centres
    state = State(
        **checked.expansion._replace(centres=centres, centres_low=remainder)._asdict(),
        mean=mean,
        needs_float64=checked.needs_float64 | has_outliers,
        residual=checked.residual,
        status=solve_status.compute_status(checked.residual, gamma, c),
        record=record,
        is_regression=is_regression,
    )
    solve_status.raise_if_failed(state)
    return state if traced else state.move_to_device()


def plan_attempts(
    solver: str,
    row_count: int,
    feature_count: int,
    target_count: int,
    *,
    traced: bool = False,
    float64_input: bool = False,
    has_outliers: bool = False,
    allow_bfloat16: bool = True,
) -> list[Attempt]:
    """Returns the methods and precisions to try, in order. Raises `TooLargeError` if the first cannot run.

    Conjugate gradients in float32 include `refinement`, where the device has float64.
    """
    if solver not in SOLVER_NAMES:
        raise InputError(f"solver must be one of {', '.join(SOLVER_NAMES)}, not {solver!r}.")
    shape, profile = (row_count, feature_count, target_count), device.get_profile()
    high_dtype, float32 = dtypes.get_high_precision_dtype(), np.dtype(np.float32)
    method, is_automatic = solver, solver in ("auto", "paper")
    if is_automatic:
        # Only the dense solve has a gradient, so a traced call gets it whenever it can run.
        prefers_dense = traced or float64_input or row_count <= profile.dense_rows
        prefers_dense |= solver == "paper" and not profile.is_host
        method = "solve" if prefers_dense and _can_solve_densely(*shape) else "cg"
    if method == "solve" and row_count > dense.get_max_rows():
        raise TooLargeError(
            f"solver='solve' takes at most {dense.get_max_rows():,} rows on this device, not {row_count:,}: past that, "
            "the LAPACK routine behind it can crash. Use solver='auto'."
        )

    if method == "solve" or traced or float64_input or high_dtype == float32:
        # A traced call cannot retry, so it starts with the highest precision and exact distances.
        attempts = [Attempt(method, high_dtype, has_outliers or traced)]
        if is_automatic and method == "solve" and high_dtype == float32 and not traced:
            attempts.append(Attempt("cg", float32, has_outliers))  # Its tiles lose fewer of float32's digits.
    else:
        attempts = []
        # With at least two rows per feature, the fit averages the features' rounding errors away.
        suits_bfloat16 = _MIN_BFLOAT16_FEATURES <= feature_count <= row_count / 2
        if suits_bfloat16 and allow_bfloat16 and profile.has_bfloat16 and not has_outliers:
            attempts.append(Attempt("cg", np.dtype(jnp.bfloat16)))
        if not has_outliers:
            attempts.append(Attempt("cg", float32))
        if not is_automatic or row_count >= _MIN_FLOAT64_CG_ROWS:
            attempts.append(Attempt("cg", high_dtype, has_outliers))
        if is_automatic and row_count <= _MAX_DENSE_RETRY_ROWS:
            attempts.append(Attempt("solve", high_dtype, has_outliers))
    _require_memory(attempts[0], *shape, traced=traced)
    return attempts


def _can_solve_densely(row_count: int, feature_count: int, target_count: int) -> bool:
    required_bytes = dense.estimate_bytes(row_count, feature_count, target_count, dtypes.get_high_precision_dtype())
    return row_count <= dense.get_max_rows() and required_bytes <= device.get_available_memory()


def _require_memory(attempt: Attempt, row_count: int, feature_count: int, target_count: int, *, traced: bool) -> None:
    if attempt.method == "solve":
        required_bytes = dense.estimate_bytes(row_count, feature_count, target_count, attempt.dtype)
        advice = "Use solver='auto', which needs less, or fewer rows."
    else:
        required_bytes = block_operator.estimate_bytes(
            row_count, feature_count, target_count, attempt.dtype, traced=traced
        )
        advice = "Use nystrom.fit, fewer rows, or a device with more memory."
        if attempt.dtype == np.float64:
            advice += " Outside jit, a lower c may let float32 do, in half the memory."
    if required_bytes > _MIN_CHECKED_BYTES:
        device.require_memory(
            required_bytes, f"A {attempt.dtype} fit of {row_count:,} × {feature_count:,} features", advice
        )


@functools.cache
def _make_solver(attempt: Attempt, traced: bool) -> Callable[[System], tuple[residuals.CheckedSolution, Record]]:
    """Returns a function that solves a system and checks the solution."""
    method, dtype, exact_distances = attempt
    is_refinable = method == "cg" and dtype == np.float32

    def solve(system: System) -> tuple[residuals.CheckedSolution, Record]:
        with jax.enable_x64():
            if is_refinable and dtypes.get_high_precision_dtype() == np.float64:
                result = refinement.solve(system)
                _release_tiles(system)
                return result
            solution = (cg if method == "cg" else dense).solve(system, dtype, exact_distances)
            _release_tiles(system)
            return residuals.check_solution(system, solution, dtype, exact_distances), solution.record

    # Untraced conjugate gradients loop over their tiles in Python.
    return solve if method == "cg" and not traced else dtypes.with_float64(solve)


def _release_tiles(system: System) -> None:
    if len(system.features) >= _MIN_RELEASE_ROWS and not dtypes.is_traced(system):
        device.release_memory()
