"""Squared Euclidean distances between the rows of two matrices.

The expansion ‖x‖² + ‖y‖² - 2 x·y takes one matrix product, but its error grows with the norms. So it loses the distance
between rows that are close to each other and far from the origin, as rows that share a missing-value code are.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import linalg
from mlf_kelm_jax._base.linalg import Array, matmul

# By item size: a distance under this fraction of ‖x‖² + ‖y‖² is computed again by subtraction.
_MIN_RESOLVED_FRACTION = {4: 1 / 256, 8: 1e-6}
# Up to this many columns, subtracting the rows costs no more than the expansion.
_MAX_SUBTRACTED_COLUMNS = 4


def compute_squared_norms(x: Array) -> Array:
    """Returns ‖x‖² of each row."""
    return np.vecdot(x, x) if linalg.is_numpy(x) else jnp.sum(x * x, axis=1)


def compute_expanded_distances(x: Array, y: Array, x_norms: Array | None = None) -> Array:
    """Returns the (n, m) squared distances by the expansion alone, which suits rows near the origin."""
    x_norms = compute_squared_norms(x) if x_norms is None else x_norms
    return expand_products(matmul(x, y.T), x_norms, compute_squared_norms(y))


def expand_products(products: Array, x_norms: Array, y_norms: Array) -> Array:
    """Returns squared distances from inner products and squared norms. An infinite norm gives an infinite distance."""
    xp = linalg.get_namespace(products, x_norms, y_norms)
    norm_sums = x_norms[:, None] + y_norms[None, :]
    return xp.where(norm_sums == np.inf, np.inf, xp.maximum(norm_sums - 2 * products, 0))


def clip_rows(rows: Array) -> Array:
    """Returns rows whose products cannot overflow, even with a code such as -3.4e38. Infinity becomes NaN."""
    xp = linalg.get_namespace(rows)
    limit = float(np.sqrt(np.finfo(rows.dtype).max)) / 16
    return xp.where(xp.isfinite(rows), xp.clip(rows, -limit, limit), np.nan)


def compute_squared_distances(x: Array, y: Array, *, exact: bool) -> Array:
    """Returns `compute_exact_distances` if `exact`, and otherwise `compute_expanded_distances`."""
    return compute_exact_distances(x, y, None, None) if exact else compute_expanded_distances(x, y)


@jax.custom_jvp
def compute_exact_distances(
    x: jax.Array, y: jax.Array, x_remainder: jax.Array | None, y_remainder: jax.Array | None
) -> jax.Array:
    """Returns the (n, m) squared distances, each with a small relative error. Equal rows get exactly 0.

    Distances that the expansion cannot resolve are computed again by subtraction, so the extra time is proportional
    to the number of such rows. The remainders are what rounding left out of `x` and `y`, or both None.
    """

    def square_differences(x_index: object, y_index: object) -> jax.Array:
        difference = x[x_index] - y[y_index]
        if x_remainder is not None and y_remainder is not None:
            difference += x_remainder[x_index] - y_remainder[y_index]
        return jnp.square(difference)

    if 0 in (x.shape[0], y.shape[0], x.shape[1]):
        return compute_expanded_distances(x, y)
    if x.shape[1] <= _MAX_SUBTRACTED_COLUMNS:
        first, *rest = (square_differences(np.s_[:, None, j], np.s_[None, :, j]) for j in range(x.shape[1]))
        return sum(rest, first)

    origin = _estimate_median(x)
    centred_x = x - origin if x_remainder is None else x - origin + x_remainder
    centred_y = y - origin if y_remainder is None else y - origin + y_remainder
    x_norms, y_norms = compute_squared_norms(centred_x), compute_squared_norms(centred_y)
    squared = expand_products(matmul(centred_x, centred_y.T), x_norms, y_norms)
    unresolved = ~(squared > _MIN_RESOLVED_FRACTION[squared.dtype.itemsize] * (x_norms[:, None] + y_norms[None]))

    # Most rows have at most one unresolved distance, the one to themselves. Those are all recomputed at once.
    # Indices have 32 bits, since 64-bit ones do not compile inside a 32-bit program.
    columns = jax.lax.broadcasted_iota(jnp.int32, squared.shape, 1)
    last_unresolved = jnp.max(jnp.where(unresolved, columns, np.int32(0)), axis=1)
    squared = jnp.where(unresolved, square_differences(np.s_[:], last_unresolved).sum(1, keepdims=True), squared)

    def recompute_row(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        squared, pending_rows = carry
        row = jnp.max(pending_rows)
        recomputed = square_differences(np.s_[row, None], np.s_[:]).sum(1)
        squared = jax.lax.dynamic_update_index_in_dim(squared, recomputed, row, 0)
        return squared, jnp.where(pending_rows == row, np.int32(-1), pending_rows)

    has_several = unresolved.sum(1, dtype=jnp.int32) > 1
    pending_rows = jnp.where(has_several, jax.lax.iota(jnp.int32, x.shape[0]), np.int32(-1))
    return jax.lax.while_loop(lambda carry: jnp.max(carry[1]) >= 0, recompute_row, (squared, pending_rows))[0]


@compute_exact_distances.defjvp
def _differentiate_distances(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x, y, *_), (dx, dy, *_) = primals, tangents
    origin = jax.lax.stop_gradient(_estimate_median(x))
    x, y = x - origin, y - origin
    norm_terms = jnp.sum(x * dx, axis=1)[:, None] + jnp.sum(y * dy, axis=1)[None]
    return compute_exact_distances(*primals), 2 * (norm_terms - matmul(dx, y.T) - matmul(x, dy.T))


def _estimate_median(x: jax.Array) -> jax.Array:
    """Returns the (1, d) median of three rows. Unlike the mean, it is not moved by one outlier."""
    middle = x.shape[0] // 2
    first, second, third = x[:1], x[middle : middle + 1], x[-1:]
    return jnp.clip(first, jnp.minimum(second, third), jnp.maximum(second, third))
