"""The extreme learning machine: H = sigmoid(X W + b) with random W and b, and β = (I/C + Hᵀ H)⁻¹ Hᵀ T."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mlf_kelm_jax._base import batching, centring, device, distances, dtypes, linalg, solve_status, validation
from mlf_kelm_jax._base import targets as target_encoding
from mlf_kelm_jax._base.dtypes import matmul
from mlf_kelm_jax._base.solve_status import Status
from mlf_kelm_jax._solvers import dense, streaming
from mlf_kelm_jax.errors import InputError, TooLargeError

__all__ = ["State", "Status", "fit", "fit_grid", "fit_stream", "predict", "scores"]

# The rows of H that `scores` upcasts to float64 at a time, which bounds its temporary memory.
_BLOCK_ROWS = 2048


class State(NamedTuple):
    """A fitted ELM.

    Attributes:
      mean: (d,) the mean of the training features, which is subtracted from every input.
      weights: (d, L) random input weights.
      bias: (L,) random biases.
      beta: (L, k) output weights.
      beta_low: (L, k) the rounding remainder of `beta`.
      residual: the relative residual of the solve.
      status: a `Status`.
      is_regression: whether the targets were real values and not classes.
    """

    mean: jax.Array
    weights: jax.Array
    bias: jax.Array
    beta: jax.Array
    beta_low: jax.Array
    residual: jax.Array
    status: jax.Array
    is_regression: jax.Array | np.bool_ = np.False_


def fit(
    features: ArrayLike,
    targets: ArrayLike,
    *,
    key: jax.Array,
    c: ArrayLike,
    hidden: int = 8000,
    gain: ArrayLike = 2.0,
) -> State:
    """Fits an ELM by a float64 Cholesky solve of the primal or the dual system, whichever is smaller.

    Args:
      features: (n, d). They need not be centred or scaled.
      targets: as in `kelm.fit`.
      key: the PRNG key for W and b. With the same key, a smaller ELM has the first nodes of a larger one.
      c: C, the inverse of the ridge penalty.
      hidden: L, the number of hidden nodes.
      gain: the standard deviation of X W over the training set. A larger value makes the hidden layer more nonlinear.

    Raises:
      InputError, TooLargeError, SolveError: as `kelm.fit` does.

    Example:
      >>> import jax
      >>> from mlf_kelm_jax import elm
      >>> state = elm.fit([[0.0], [1.0]], [[1, 0], [0, 1]], key=jax.random.key(0), c=100.0, hidden=20)
      >>> elm.predict(state, [[0.1], [0.9]]).tolist()
      [0, 1]
    """
    return fit_grid(features, targets, key=key, cs=[c], sizes=[hidden], gain=gain)[0][0]


def fit_grid(
    features: ArrayLike,
    targets: ArrayLike,
    *,
    key: jax.Array,
    cs: Sequence[ArrayLike],
    sizes: Sequence[int],
    gain: ArrayLike = 2.0,
) -> list[list[State]]:
    """Returns the result of `fit` for each C in `cs` (outer list) and L in `sizes` (inner list), sharing H and Hᵀ H."""
    x, t = validation.check_training_set(features, target_encoding.encode_targets(targets))
    for c in cs:
        validation.check_positive(c=c, gain=gain)
    if not len(cs) or not len(sizes) or min(sizes) < 1:
        raise InputError(f"An ELM needs at least one value of c and one hidden node, got cs={cs} and sizes={sizes}.")
    _check_problem_size(len(x), x.shape[1], sizes)
    validation.check_finite("targets", t)

    centred, mean = centring.centre_rows("features", x)
    is_regression = jnp.asarray(target_encoding.is_regression_target(t))
    t, gain, c_values = (jnp.asarray(value, centred.dtype) for value in (t, gain, cs))
    weights, bias = _sample_hidden_nodes(key, centred, gain, max(sizes))
    solutions = _make_grid_solver(tuple(sizes))(_apply_hidden_layer((weights, bias), centred), t, c_values)

    states: list[list[State]] = [[] for _ in cs]
    for size, (betas, remainders, residuals) in zip(sizes, solutions, strict=True):
        nodes = weights[:, :size], bias[:size]
        for c_index in range(len(cs)):
            residual = residuals[c_index]
            status = solve_status.compute_status(residual, c_values[c_index], gain)
            state = State(mean, *nodes, betas[c_index], remainders[c_index], residual, status, is_regression)
            solve_status.raise_if_failed(state)
            states[c_index].append(state)
    return states


def _check_problem_size(row_count: int, feature_count: int, sizes: Sequence[int]) -> None:
    """Raises `TooLargeError` if `fit_grid` would exceed the dense solver's limit or the available memory."""
    node_count = max(sizes)
    system_size = min(row_count, node_count)
    if system_size > dense.get_max_rows():
        raise TooLargeError(
            f"An ELM must have at most {dense.get_max_rows():,} rows or at most that many hidden nodes, "
            f"got {row_count:,} rows and {node_count:,} nodes."
        )
    feature_bytes = 4 * row_count * feature_count
    hidden_layer_bytes = (4 + 8) * row_count * node_count  # In float32 and in float64.
    weight_bytes = 4 * feature_count * (2 * node_count + sum(sizes))
    system_bytes = 4 * 8 * system_size**2  # The Gram matrix, its factor and temporaries, in float64.
    device.require_memory(
        feature_bytes + hidden_layer_bytes + weight_bytes + system_bytes,
        f"An ELM with {node_count:,} hidden nodes on {row_count:,} rows",
        "Use fewer hidden nodes or fewer rows.",
    )


def fit_stream(
    batches: streaming.Batches,
    *,
    sample: ArrayLike,
    key: jax.Array,
    c: ArrayLike,
    hidden: int = 8000,
    gain: ArrayLike = 2.0,
) -> State:
    """Fits an ELM in one pass over (features, targets) `batches`, in memory that is independent of their number.

    `sample` holds (m, d) representative features, which determine the mean and the scale of W. If it holds all the
    features, the result equals that of `fit`.
    """
    validation.check_positive(c=c, gain=gain, hidden=hidden)
    node_count = int(hidden)
    sample = validation.check_matrix("sample", sample, "(m, d)")
    if not sample.size:
        raise InputError(f"sample must have at least one row and one column, got shape {sample.shape}.")
    streaming.validate_size(node_count, sample.shape[1], "hidden nodes")

    centred, mean = centring.centre_rows("sample", sample)
    weights, bias = _sample_hidden_nodes(key, centred, jnp.asarray(gain, centred.dtype), node_count)
    batches = streaming.preserve_x64_setting(batches)
    with jax.enable_x64():
        exact_beta, residual, is_regression = streaming.fit_ridge(
            _apply_hidden_layer, (weights, bias), mean, batches, c, dtypes.get_high_precision_dtype()
        )
        beta, remainder = dtypes.split_remainder(exact_beta, centred.dtype)
        residual = residual.astype(centred.dtype)
    status = solve_status.compute_status(residual, jnp.asarray(gain))
    state = State(mean, weights, bias, beta, remainder, residual, status, is_regression)
    solve_status.raise_if_failed(state)
    return state


def scores(state: State, queries: ArrayLike) -> jax.Array:
    """Returns the (q, k) outputs for (q, d) `queries`. A failed state raises, or gives NaN if it is traced."""
    solve_status.raise_if_failed(state)
    centred, _ = centring.centre_rows("queries", queries, state.mean)
    activations = _apply_hidden_layer((state.weights, state.bias), centred)
    outputs = _apply_output_layer(activations, state.beta, state.beta_low)
    return jnp.where(state.status == int(Status.OK), outputs, jnp.nan)


def predict(state: State, queries: ArrayLike) -> jax.Array:
    """Returns the (q,) classes with the highest scores, or a one-column regression's values, as `kelm.predict` does."""
    return target_encoding.decode_scores(scores(state, queries), state.is_regression)


@functools.partial(jax.jit, static_argnums=3)
def _sample_hidden_nodes(
    key: jax.Array, centred: jax.Array, gain: jax.Array, node_count: int
) -> tuple[jax.Array, jax.Array]:
    """Returns (d, L) weights, scaled so that `centred @ weights` has the standard deviation `gain`, and (L,) biases."""
    # One row of samples per node makes each node independent of `node_count`.
    uniform_samples = jax.random.uniform(key, (node_count, centred.shape[1] + 1), centred.dtype, -1, 1)
    # The uniform distribution on [-1, 1] has variance 1/3.
    unscaled_std = jnp.sqrt(distances.compute_squared_norms(centred).mean() / 3)
    scale = gain / jnp.where(unscaled_std > 0, unscaled_std, 1)
    # If the norms overflow, W would be zero and the model constant. NaN makes the solve fail instead.
    scale = jnp.where(unscaled_std < jnp.inf, scale, jnp.nan)
    return uniform_samples[:, 1:].T * scale, uniform_samples[:, 0]


@jax.jit
def _apply_hidden_layer(nodes: tuple[jax.Array, jax.Array], centred: jax.Array) -> jax.Array:
    weights, bias = nodes
    return batching.map_blocks(
        lambda block: jax.nn.sigmoid(matmul(distances.clip_rows(block), weights) + bias[None]), centred
    )


@dtypes.with_float64
def _apply_output_layer(activations: jax.Array, beta: jax.Array, beta_remainder: jax.Array) -> jax.Array:
    exact_beta = dtypes.add_remainder(beta, beta_remainder)
    outputs = batching.map_blocks(
        lambda block: matmul(block.astype(exact_beta.dtype), exact_beta), activations, _BLOCK_ROWS
    )
    return outputs.astype(beta.dtype)


@functools.cache
def _make_grid_solver(sizes: tuple[int, ...]) -> Callable[..., Any]:
    """Returns `_solve_grid`, compiled for `sizes`."""
    return dtypes.with_float64(functools.partial(_solve_grid, sizes))


def _solve_grid(
    sizes: tuple[int, ...], activations: jax.Array, targets: jax.Array, c_values: jax.Array
) -> list[tuple[jax.Array, ...]]:
    """Returns β, its rounding remainder and the relative residual for each of `sizes`, each stacked over `c_values`.

    With at most as many nodes as rows, it solves the primal system (I/C + Hᵀ H) β = Hᵀ T. With more, it solves the
    dual system (I/C + H Hᵀ) α = T, and β = Hᵀ α.
    """
    output_dtype, row_count = activations.dtype, len(activations)
    h, t, c_values = (value.astype(dtypes.get_high_precision_dtype()) for value in (activations, targets, c_values))
    max_primal_size = max((size for size in sizes if size <= row_count), default=0)
    if max_primal_size:
        primal_gram = linalg.compute_gram(h[:, :max_primal_size])
        primal_rhs = matmul(t.T, h[:, :max_primal_size]).T
    dual_grams = {size: linalg.compute_gram(h[:, :size].T) for size in sizes if size > row_count}

    def solve_for_c(c: jax.Array) -> list[tuple[jax.Array, ...]]:
        def compute_cholesky(gram: jax.Array) -> jax.Array:
            return jnp.linalg.cholesky(gram + jnp.eye(len(gram), dtype=h.dtype) / c)

        # The Cholesky factor of a leading block is the leading block of the factor, so all primal sizes share one.
        if max_primal_size:
            primal_factor = compute_cholesky(primal_gram)
        results: list[tuple[jax.Array, ...]] = []
        for size in sizes:
            is_primal = size <= row_count
            if is_primal:
                gram, factor, rhs = primal_gram[:size, :size], primal_factor[:size, :size], primal_rhs[:size]
            else:
                gram, factor, rhs = dual_grams[size], compute_cholesky(dual_grams[size]), t
            solution = jax.scipy.linalg.cho_solve((factor, True), rhs)
            residual = linalg.compute_relative_norm(rhs - matmul(gram, solution) - solution / c, rhs)
            beta = solution if is_primal else matmul(solution.T, h[:, :size]).T
            results.append((*dtypes.split_remainder(beta, output_dtype), residual.astype(output_dtype)))
        return results

    return jax.lax.map(solve_for_c, c_values)
