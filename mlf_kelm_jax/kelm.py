"""The kernel extreme learning machine: α = (I/C + K)⁻¹ T and f(x) = K(x, X) α."""

import jax
from jax.typing import ArrayLike

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import solve_status, validation
from mlf_kelm_jax._base import targets as target_encoding
from mlf_kelm_jax._base.solve_status import Status
from mlf_kelm_jax._solvers import dispatch, preprocessing, scoring
from mlf_kelm_jax._solvers.serialization import from_arrays, to_arrays
from mlf_kelm_jax._solvers.solution import State

__all__ = ["State", "Status", "extend", "fit", "from_arrays", "nearest", "predict", "scores", "to_arrays"]


def fit(
    features: ArrayLike,
    targets: ArrayLike,
    *,
    gamma: ArrayLike,
    c: ArrayLike,
    kernel: kernels.KernelLike = kernels.RBF,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
) -> State:
    """Fits a kernel ELM, which is kernel ridge regression with ridge 1/C.

    Every solution is checked against the float64 system. One that misses is refined, or solved again in a
    higher precision. A large kernel matrix is sharded across this process's devices.

    Args:
      features: (n, d). They need not be centred.
      targets: (n,) integer labels from 0, or (n,) floats for a regression. Or (n, k) columns: real values, or one-hot
        rows, among which a row of zeros means no class.
      gamma: γ, which scales squared distances. The RBF kernel is exp(-γ ‖x - y‖²).
      c: C. A larger one fits the targets more closely.
      kernel: a `kernels.Kernel`, its name, or a function for `kernels.of_distance`.
      sample_weight: (n,) weights of the rows. A weight of 2 is the same as giving the row twice.
      solver: "solve" for `jnp.linalg.solve`, which also works under `grad`; "cg" for conjugate
        gradients, which is faster and smaller; "auto"; or "paper", which is "solve" on an accelerator while that fits
        in its memory, and otherwise "auto".

    Returns:
      The fitted state, whose scores are within 0.5% of a float64 solution's.

    Raises:
      InputError: for a wrong shape, a value that is not finite, or a setting that is not positive.
      TooLargeError: before any work, if the problem cannot fit in memory.
      SolveError: if the solve fails. Under `jit` and `vmap`, `status` says so instead.

    Example:
      >>> from mlf_kelm_jax import kelm
      >>> state = kelm.fit([[0.0], [1.0]], [0, 1], gamma=1.0, c=100.0)
      >>> kelm.predict(state, [[0.1], [0.9]]).tolist()
      [0, 1]
    """
    features, targets = validation.check_training_set(features, target_encoding.encode_targets(targets))
    kernel, weights = (
        kernels.resolve_kernel(kernel),
        validation.check_nonzero_weights("sample_weight", sample_weight, len(features)),
    )
    return dispatch.fit(
        lambda: preprocessing.centre_features("features", features, kernel, gamma),
        features,
        targets,
        kernel,
        gamma,
        c,
        weights,
        solver,
    )


def extend(
    state: State,
    features: ArrayLike,
    targets: ArrayLike,
    *,
    c: ArrayLike,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
) -> State:
    """Returns what `fit` gives on an exact state's rows followed by (m, d) more, with the state's kernel and γ.

    `targets` and `sample_weight` cover all n + m rows. It keeps the state's mean, so that rounded centres are not
    rounded a second time.
    """
    solve_status.raise_if_failed(state)
    old = preprocessing.CentredFeatures(state.centres, state.mean, state.centres_low, False)
    centred = preprocessing.append_features(
        old, validation.check_matrix("features", features, "(m, d)"), state.kernel, state.gamma
    )
    features, targets = validation.check_training_set(
        centred.rows, target_encoding.encode_targets(targets, state.alpha.shape[1])
    )
    weights = validation.check_nonzero_weights("sample_weight", sample_weight, len(features))
    return dispatch.fit(lambda: centred, features, targets, state.kernel, state.gamma, c, weights, solver)


def scores(state: State, queries: ArrayLike) -> jax.Array:
    """Returns the (q, k) outputs for (q, d) queries. They are not probabilities.

    A state whose solve failed raises `SolveError`, or gives NaN where its status is traced.
    """
    solve_status.raise_if_failed(state)
    return scoring.compute_scores(state, validation.check_matrix("queries", queries, "(rows, d)"))


def predict(state: State, queries: ArrayLike) -> jax.Array:
    """Returns the (q,) classes with the highest scores, or the (q,) predicted values if the targets had one column.

    Raises:
      InputError: for a regression of several columns, whose predictions are its `scores`.
      SolveError: for a state whose solve failed. A traced call gives the class -1 in place of either error.
    """
    return target_encoding.decode_scores(scores(state, queries), state.is_regression)


def nearest(state: State, queries: ArrayLike) -> jax.Array:
    """Returns the (q,) squared distances from (q, d) queries to their nearest centres."""
    return scoring.compute_nearest_distances(state, validation.check_matrix("queries", queries, "(rows, d)"))
