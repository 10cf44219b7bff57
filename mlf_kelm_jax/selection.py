"""Model selection and uncertainty for the kernel ELM: grid search, leave-one-out scores and predictive variance."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.typing import ArrayLike

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import centring, device, dtypes, validation
from mlf_kelm_jax._base import targets as target_encoding
from mlf_kelm_jax._solvers import dense, grid_search, preprocessing
from mlf_kelm_jax._solvers import leave_one_out as closed_forms
from mlf_kelm_jax._solvers.solution import System
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError

__all__ = ["CS", "GAMMAS", "Trial", "leave_one_out", "predictive_variance", "search"]

# The default grid, for features with a mean squared norm of 1, as `features.fit_scaler` gives.
GAMMAS = (0.03, 0.1, 0.3, 1.0, 3.0)
CS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)
# The most training rows that `search` accepts. Its time is cubic in their number.
MAX_ROWS = 12_000
# With a larger C, the system is too ill-conditioned for float32, so `search` starts in float64.
_MAX_FLOAT32_C = 3000


class Trial(NamedTuple):
    """The validation result of one pair of hyperparameters.

    Attributes:
      gamma: γ.
      c: C.
      accuracy: the fraction of correct predictions among the rows that have a class, or NaN for a regression.
      squared_error: the mean squared distance between the scores and the targets.
    """

    gamma: float
    c: float
    accuracy: float
    squared_error: float


def search(
    features: ArrayLike,
    targets: ArrayLike,
    validation_features: ArrayLike,
    validation_targets: ArrayLike,
    *,
    gammas: Sequence[float] = GAMMAS,
    cs: Sequence[float] = CS,
    kernel: kernels.KernelLike = kernels.RBF,
    sample_weight: ArrayLike | None = None,
    validation_weight: ArrayLike | None = None,
) -> list[Trial]:
    """Evaluates every pair of γ and C on a validation set, and returns the trials, best first.

    A classification is ranked by accuracy and then by squared error, and a regression by squared error alone.
    The distances are computed once, and each γ costs one Cholesky factorisation for all values of C.

    Args:
      features: (n, d), with n at most 12,000. A few thousand rows are usually enough.
      targets: as in `kelm.fit`.
      validation_features: (q, d).
      validation_targets: q targets of the same kind.
      gammas: the values of γ. The default suits features with a mean squared norm of 1.
      cs: the values of C.
      kernel: as in `kelm.fit`.
      sample_weight: as in `kelm.fit`.
      validation_weight: (q,) weights of the validation rows in the accuracy and the squared error.

    Raises:
      InputError, TooLargeError, SolveError: as `kelm.fit` does.

    Example:
      >>> from mlf_kelm_jax import selection
      >>> trials = selection.search([[0.0], [1.0]], [[0.0], [2.0]], [[0.9]], [[1.8]], gammas=[1.0], cs=[0.1, 100.0])
      >>> trials[0].c
      100.0
    """
    # Either set of integer labels may lack the last classes, so each is encoded with the other's column count.
    query_targets = target_encoding.encode_targets(validation_targets)
    queries, query_targets = validation.check_training_set(validation_features, query_targets)
    x, t = validation.check_training_set(features, target_encoding.encode_targets(targets, query_targets.shape[1]))
    query_targets = target_encoding.encode_targets(validation_targets, t.shape[1])
    if t.shape[1] != query_targets.shape[1]:
        raise InputError(f"targets has {t.shape[1]} columns, but validation_targets has {query_targets.shape[1]}.")

    kernel = kernels.resolve_kernel(kernel)
    weights = validation.check_nonzero_weights("sample_weight", sample_weight, len(x))
    query_weights = validation.check_nonzero_weights("validation_weight", validation_weight, len(queries))
    if query_weights is None:
        query_weights = np.ones(len(queries))
    _check_grid(gammas, cs)
    _check_search_size(x.shape, len(queries), scores_per_row=len(gammas) * len(cs) * t.shape[1])
    validation.check_finite("targets", t)
    validation.check_finite("validation_targets", query_targets)

    t, query_targets = np.asarray(t), np.asarray(query_targets, np.float64)
    gammas, descending_cs = list(map(float, gammas)), sorted(set(map(float, cs)), reverse=True)
    scores_by_gamma = _compute_validation_scores(x, t, weights, queries, kernel, gammas, descending_cs)

    is_regression = target_encoding.is_regression_target(np.vstack([t, query_targets]))
    # A row whose targets are all equal has no class, and does not count towards the accuracy.
    accuracy_weights = query_weights * (np.ptp(query_targets, axis=1) > 0)
    trials = []
    for gamma in gammas:
        for c_index, c in enumerate(descending_cs):
            scores = scores_by_gamma[gamma][:, c_index]
            is_correct = scores.argmax(1) == query_targets.argmax(1)
            accuracy = accuracy_weights @ is_correct / (accuracy_weights.sum() or 1)
            squared_error = np.average(np.square(scores - query_targets).sum(1), weights=query_weights)
            trials.append(Trial(gamma, c, math.nan if is_regression else float(accuracy), float(squared_error)))
    return rank_trials(trials)


def _check_grid(gammas: Sequence[float], cs: Sequence[float]) -> None:
    if not len(gammas) or not len(cs):
        raise InputError(f"gammas and cs must each have at least one value, got {len(gammas)} and {len(cs)}.")
    for gamma in gammas:
        for c in cs:
            validation.check_positive(gamma=gamma, c=c)


def _check_search_size(features_shape: tuple[int, ...], query_count: int, scores_per_row: int) -> None:
    row_count, feature_count = features_shape
    if row_count > MAX_ROWS:
        raise TooLargeError(f"features must have at most {MAX_ROWS:,} rows, got {row_count:,}. Search on a subsample.")
    required_bytes = 8 * (row_count + query_count) * (row_count + 2 * feature_count + 2 * scores_per_row)
    device.require_memory(required_bytes, f"A search on {row_count:,} rows", "Search on a smaller subsample.")


def _compute_validation_scores(
    x: Any,
    t: np.ndarray,
    weights: Any,
    queries: Any,
    kernel: kernels.Kernel,
    gammas: list[float],
    descending_cs: list[float],
) -> dict[float, np.ndarray]:
    """Returns the (q, len(descending_cs), k) scores of `queries` for each γ.

    It tries float32 where that is likely to be accurate, and repeats each γ that fails in the highest precision.
    """
    training_set = preprocessing.centre_features("features", x, kernel, max(gammas))
    centred_queries = centring.centre_rows("validation_features", queries, training_set.origin)[0]
    query_remainder = None
    if training_set.has_outliers:
        query_remainder = preprocessing.compute_remainder(queries, training_set.origin, centred_queries)
    query_set = training_set._replace(rows=centred_queries, remainder=query_remainder)

    candidate_dtypes = [dtypes.get_high_precision_dtype()]
    is_well_conditioned = descending_cs[0] <= _MAX_FLOAT32_C and not training_set.has_outliers and weights is None
    if is_well_conditioned and centred_queries.dtype == np.float32 and candidate_dtypes[0] != np.float32:
        candidate_dtypes.insert(0, np.dtype(np.float32))

    scores_by_gamma: dict[float, np.ndarray] = {}
    pending_gammas = list(dict.fromkeys(gammas))
    for dtype in candidate_dtypes:
        with jax.enable_x64():
            scores_by_gamma |= grid_search.compute_grid_scores(
                training_set, t.astype(dtype), weights, query_set, kernel, pending_gammas, descending_cs
            )
        pending_gammas = [gamma for gamma in pending_gammas if gamma not in scores_by_gamma]
        if not pending_gammas:
            return scores_by_gamma
    raise SolveError(
        f"The system is singular at gamma={pending_gammas[0]:g} and c={descending_cs[0]:g}. Search lower values of c."
    )


def rank_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Sorts `trials` by descending accuracy, unless that is NaN, and then by ascending squared error."""
    return sorted(trials, key=lambda trial: (0 if math.isnan(trial.accuracy) else -trial.accuracy, trial.squared_error))


def leave_one_out(
    features: ArrayLike,
    targets: ArrayLike,
    *,
    gamma: ArrayLike,
    c: ArrayLike,
    groups: Any = None,
    kernel: kernels.KernelLike = kernels.RBF,
    sample_weight: ArrayLike | None = None,
) -> jax.Array:
    """Returns the (n, k) leave-one-out or leave-one-group-out scores, for the cost of one matrix inversion.

    The other arguments are those of `kelm.fit`. Without `groups`, it works under `jit`, `vmap` and `grad`.

    Args:
      groups: (n,) numbers or strings. Rows with the same value, such as the frames of a track, are left out together.

    Raises:
      InputError, TooLargeError: as `kelm.fit` does.
      SolveError: if C is too large for an accurate inverse. A traced call returns NaN instead.

    Example:
      >>> from mlf_kelm_jax import selection
      >>> rows, labels = [[0.0], [0.1], [0.2], [2.0], [2.1]], [0, 0, 1, 1, 1]
      >>> selection.leave_one_out(rows, labels, gamma=1.0, c=1.0)[2].argmax().item()  # Its neighbours have label 0.
      0
    """
    x, t = validation.check_training_set(features, target_encoding.encode_targets(targets))
    system = _make_system(x, t, kernel, gamma, c, sample_weight)
    if groups is None:
        return _require_finite(closed_forms.compute_leave_one_out_scores(system), c)
    if dtypes.is_traced(system, groups):
        raise InputError("leave_one_out cannot take groups under jit, vmap or grad.")
    if np.shape(groups) != (len(x),):
        raise InputError(f"groups must have shape ({len(x)},), not {np.shape(groups)}.")
    with jax.enable_x64():
        inverse = _require_finite(np.asarray(closed_forms.compute_inverse(system)), c)

    # With G = (I/C + K)⁻¹, the scores of a group g from a fit without it are T[g] - G[g, g]⁻¹ α[g].
    scores = np.array(t, np.float64)
    alpha = inverse @ scores
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    for members in np.split(np.argsort(group_indices), np.cumsum(group_sizes)[:-1]):
        factor = scipy.linalg.cho_factor(inverse[np.ix_(members, members)])
        scores[members] -= scipy.linalg.cho_solve(factor, alpha[members])
    return jnp.asarray(scores, system.targets.dtype)


def predictive_variance(
    features: ArrayLike,
    queries: ArrayLike,
    *,
    gamma: ArrayLike,
    c: ArrayLike,
    kernel: kernels.KernelLike = kernels.RBF,
    sample_weight: ArrayLike | None = None,
) -> jax.Array:
    """Returns the (q,) posterior variances at (q, d) `queries` of the equivalent Gaussian process, with noise 1/C.

    They do not depend on the targets. They are near 0 among the training rows, and rise to 1 far from them. Add 1/C for
    the variance of a new observation. The other arguments and the errors are those of `leave_one_out`.

    Example:
      >>> from mlf_kelm_jax import selection
      >>> selection.predictive_variance([[0.0]], [[0.0], [50.0]], gamma=1.0, c=3.0).tolist()
      [0.25, 1.0]
    """
    x = validation.check_matrix("features", features, "(n, d)")
    x, unused_targets = validation.check_training_set(x, np.zeros((len(x), 1)))
    system = _make_system(x, unused_targets, kernel, gamma, c, sample_weight)
    queries = validation.check_matrix("queries", queries, "(q, d)")
    origin = jnp.zeros(x.shape[1], system.features.dtype)
    query_set = preprocessing.keep_uncentred(queries, centring.centre_rows("queries", queries, origin)[1])
    return _require_finite(closed_forms.compute_variance(system, query_set.rows, query_set.remainder), c)


def _make_system(x: Any, t: Any, kernel: kernels.KernelLike, gamma: Any, c: Any, sample_weight: Any) -> System:
    """Validates the arguments, including that the system is small enough to invert, and returns it."""
    validation.check_positive(gamma=gamma, c=c)
    kernel = kernels.resolve_kernel(kernel)
    row_count, feature_count = x.shape
    weights = validation.check_nonzero_weights("sample_weight", sample_weight, row_count)
    if row_count > dense.get_max_rows():
        raise TooLargeError(
            f"features must have at most {dense.get_max_rows():,} rows for a matrix inversion, got {row_count:,}. "
            "Use a subsample."
        )
    solve_bytes = dense.estimate_bytes(row_count, feature_count, t.shape[1], dtypes.get_high_precision_dtype())
    inverse_bytes = 8 * row_count**2
    device.require_memory(solve_bytes + inverse_bytes, f"The inverse for {row_count:,} rows", "Use a subsample.")
    validation.check_finite("targets", t)

    rows, _, remainder, _ = preprocessing.keep_uncentred(x, centring.centre_rows("features", x)[1])
    t, gamma, c = (jnp.asarray(value, rows.dtype) for value in (t, gamma, c))
    return System(rows, t, gamma, c, kernel, remainder, None if weights is None else jnp.asarray(weights, rows.dtype))


def _require_finite(result: Any, c: Any) -> Any:
    """Returns `result`, or raises `SolveError` if it is concrete and not finite."""
    if not dtypes.is_traced(result) and not np.isfinite(result).all():
        raise SolveError(
            f"The system is too ill-conditioned to invert at c={c}; lower c. The kernel must be positive definite."
        )
    return result
