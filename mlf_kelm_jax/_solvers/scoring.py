"""K(queries, centres) α and the distance to the nearest centre, in bounded memory."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import centring, device, distances, dtypes, linalg, solve_status
from mlf_kelm_jax._base.linalg import Array, map_blocks, matmul
from mlf_kelm_jax._solvers import preprocessing
from mlf_kelm_jax._solvers.solution import State

# If float32 scores have a larger relative error, the state is always scored in float64.
_MAX_FLOAT32_ERROR = 5e-4
# Queries, or centres, that are processed at once.
_BLOCK_ROWS = 1024
# For the few queries of a probe, centres are cast to float64 in blocks that stay in a CPU's cache.
_PROBE_BLOCK_ROWS = 256
# Float32 resolves a squared distance to 0.2% while it is at least this fraction of the query's squared norm.
_MIN_RESOLVED_FRACTION = 2.5e-4


class Expansion(NamedTuple):
    """The fields of a `State` that scores depend on. All its arrays are floats, as `with_float64` requires."""

    centres: Array
    norms: Array
    gamma: Array
    alpha: Array
    alpha_low: Array
    total: Array
    kernel: kernels.Kernel
    centres_low: Array | None

    @classmethod
    def from_state(cls, state: State) -> "Expansion":
        return cls(*(getattr(state, name) for name in cls._fields))


def make_expansion(
    centres: Array, remainder: Array | None, kernel: kernels.Kernel, gamma: Array, alpha: Array, alpha_sum: Array
) -> Expansion:
    """Returns the expansion of float64 coefficients, each stored as two numbers in the precision of `centres`."""
    alpha, alpha_low = split_coefficients(alpha, centres.dtype)
    norms = distances.compute_squared_norms(centres)
    return Expansion(centres, norms, gamma, alpha, alpha_low, alpha_sum.astype(centres.dtype), kernel, remainder)


def split_coefficients(alpha: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """Returns `alpha` rounded to `dtype`, and the remainder of that rounding."""
    if not linalg.is_numpy(alpha):
        return dtypes.split_remainder(alpha, dtype)
    rounded = alpha.astype(dtype)
    return rounded, (alpha - rounded).astype(dtype)


def select_sensitive_centres(expansion: Expansion, count: int) -> Array:
    """Returns the indices of the `count` centres whose scores are most sensitive to float32 rounding.

    The sensitivity of centre i is (1 + gamma * norms[i]) * max(abs(alpha[i])). If `expansion` has fewer than `count`
    centres, all indices are returned.
    """
    return linalg.select_largest((1 + expansion.gamma * expansion.norms) * abs(expansion.alpha).max(1), count)


def probe_scores(
    expansion: Expansion, queries: Array, remainder: Array | None, exact_distances: bool
) -> tuple[Array, Array]:
    """Returns the float64 scores of a few centred queries, and whether their float32 scores are too inaccurate."""
    profile = device.get_profile()
    block_rows = _PROBE_BLOCK_ROWS if profile.is_host else profile.tile_rows
    scores = score_in_high_precision(expansion, queries, remainder, exact_distances, block_rows)
    error = linalg.compute_relative_norm(
        score_in_low_precision(expansion, queries).astype(scores.dtype) - scores, scores
    )
    return scores, ~(error <= _MAX_FLOAT32_ERROR)


def compute_scores(state: State, queries: Any) -> jax.Array:
    """Returns the (q, k) scores in the precision that `state` needs, or NaN for a traced state whose solve failed."""
    expansion = Expansion.from_state(state)
    centred = centring.centre_rows("queries", queries, state.mean)[0]
    scores = dtypes.select_branch(
        state.needs_float64,
        lambda: _score_exactly(expansion, centred, preprocessing.compute_remainder(queries, state.mean, centred)),
        lambda: score_in_low_precision(expansion, centred),
    )
    if dtypes.is_traced(state.status):
        return jnp.where(state.status == int(solve_status.Status.OK), scores, jnp.nan)
    return scores


def compute_float64_scores(state: State, queries: np.ndarray) -> np.ndarray:
    """Returns `compute_scores` as a NumPy array in the device's highest precision."""
    centred = centring.centre_rows("queries", queries, state.mean)[0]
    remainder = preprocessing.compute_remainder(queries, state.mean, centred)
    with jax.enable_x64():
        return np.asarray(_compiled_score_in_high_precision(Expansion.from_state(state), centred, remainder, True))


@linalg.jit_unless_numpy
def score_in_low_precision(expansion: Expansion, queries: Array) -> Array:
    """Returns the scores of centred queries, computed in the precision of the centres."""

    def score_block(block: Array) -> Array:
        squared = distances.compute_expanded_distances(expansion.centres, block, expansion.norms)
        values = expansion.kernel.at(squared, expansion.gamma)
        # The coefficients are large and nearly cancel. Summing them against K - offset loses far fewer digits.
        offset = values.mean(0, keepdims=True)
        return (matmul(expansion.alpha.T, values - offset) + expansion.total[:, None] * offset).T

    return map_blocks(score_block, distances.clip_rows(queries), _BLOCK_ROWS)


def score_in_high_precision(
    expansion: Expansion,
    queries: Array,
    remainder: Array | None,
    exact_distances: bool,
    centre_block_rows: int = _BLOCK_ROWS,
) -> Array:
    """Returns the scores of centred queries, with their `remainder`, in the device's highest precision."""
    alpha = dtypes.add_remainder(expansion.alpha, expansion.alpha_low)
    centres = preprocessing.restore_precision(expansion.centres, expansion.centres_low)

    def score_block(block: Array) -> Array:
        squared = _compute_high_precision_distances(centres, block, exact_distances, centre_block_rows)
        return matmul(alpha.T, expansion.kernel.at(squared, expansion.gamma.astype(alpha.dtype))).T

    return map_blocks(score_block, preprocessing.restore_precision(queries, remainder), _BLOCK_ROWS)


_compiled_score_in_high_precision = jax.jit(score_in_high_precision, static_argnums=3)


@dtypes.with_float64
def _score_exactly(expansion: Expansion, queries: jax.Array, remainder: jax.Array | None) -> jax.Array:
    return score_in_high_precision(expansion, queries, remainder, True).astype(expansion.alpha.dtype)


def compute_nearest_distances(state: State, queries: Any) -> jax.Array:
    """Returns the (q,) squared distances from queries to their nearest centres."""
    centred = centring.centre_rows("queries", queries, state.mean)[0]

    def compute_exactly() -> jax.Array:
        remainder = preprocessing.compute_remainder(queries, state.mean, centred)
        return _find_nearest_exactly(state.centres, state.centres_low, centred, remainder)

    def compute_in_low_precision() -> jax.Array:
        squared, has_unresolved = _find_nearest_in_low_precision(state.centres, state.norms, centred)
        # A compiled program stays free of float64 unless its state needs it.
        return compute_exactly() if not dtypes.is_traced(has_unresolved) and has_unresolved else squared

    return dtypes.select_branch(state.needs_float64, compute_exactly, compute_in_low_precision)


@jax.jit
def _find_nearest_in_low_precision(
    centres: jax.Array, norms: jax.Array, queries: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the least squared distances, and whether any is too small for this precision to resolve."""
    queries = distances.clip_rows(queries)
    squared = map_blocks(
        lambda block: distances.compute_expanded_distances(centres, block, norms).min(0), queries, _BLOCK_ROWS
    )
    return squared, jnp.any(squared < _MIN_RESOLVED_FRACTION * distances.compute_squared_norms(queries))


@dtypes.with_float64
def _find_nearest_exactly(
    centres: jax.Array, centre_remainder: jax.Array | None, queries: jax.Array, query_remainder: jax.Array | None
) -> jax.Array:
    centres = preprocessing.restore_precision(centres, centre_remainder)
    squared = map_blocks(
        lambda block: _compute_high_precision_distances(centres, block, True, _BLOCK_ROWS).min(0),
        preprocessing.restore_precision(queries, query_remainder),
        _BLOCK_ROWS,
    )
    return squared.astype(queries.dtype)


def _compute_high_precision_distances(centres: Array, queries: Array, exact_distances: bool, block_rows: int) -> Array:
    """Returns (centres, queries) squared distances. The centres are cast a block at a time, to bound memory."""
    dtype = dtypes.get_high_precision_dtype()
    queries = queries.astype(dtype)
    query_norms = distances.compute_squared_norms(queries)

    def compute_block(block: Array) -> Array:
        block = block.astype(dtype)
        if exact_distances:
            return distances.compute_exact_distances(block, queries, None, None)
        return distances.expand_products(matmul(block, queries.T), distances.compute_squared_norms(block), query_norms)

    return map_blocks(compute_block, centres, block_rows)
