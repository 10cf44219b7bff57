"""Chooses the origin from which a kernel's rows are measured, and detects outliers that are too far for float32.

Rows are normally centred. But outliers drag the mean along, and subtracting it then rounds away the digits of all other
rows. So a set with outliers is left uncentred, and gets exact distances in float64. A kernel that is not smooth
magnifies the error of small distances, so for it every set is treated that way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import kernels
from mlf_kelm_jax._base import centring, device, distances, dtypes
from mlf_kelm_jax._base.linalg import Array

# A row is an outlier if γ ‖x - mean‖² is over this. Float32 then errs by over 10⁻⁴ in its kernel values. Scaled CNN
# features stay under 10, and the checks of a solution catch the errors in between.
_OUTLIER_THRESHOLD = 1024


class CentredFeatures(NamedTuple):
    """Features as the solvers take them.

    Attributes:
      rows: (n, d) features less `origin`.
      origin: (d,).
      remainder: (n, d) what rounding left out of `rows`, or None.
      has_outliers: whether any row is an outlier. It is a Python bool unless the call is traced.
    """

    rows: jax.Array
    origin: jax.Array
    remainder: jax.Array | None
    has_outliers: Any


def centre_features(name: str, raw_features: Any, kernel: kernels.Kernel, gamma: Any) -> CentredFeatures:
    """Validates features, which errors call `name`, and centres them unless they have outliers."""
    rows, mean = centring.centre_rows(name, raw_features)
    has_outliers = _detect_outliers(rows, gamma) if kernel.is_smooth else True
    if not dtypes.is_traced(has_outliers):
        return keep_uncentred(raw_features, mean) if has_outliers else CentredFeatures(rows, mean, None, False)
    # One choice serves a whole vmap, so that a sweep over γ still shares its distances.
    has_outliers, uncentred = dtypes.any_across_vmap(has_outliers), keep_uncentred(raw_features, mean)
    remainder = None if uncentred.remainder is None else jnp.where(has_outliers, uncentred.remainder, 0)
    rows, origin = jnp.where(has_outliers, uncentred.rows, rows), jnp.where(has_outliers, 0, mean)
    return CentredFeatures(rows, origin, remainder, has_outliers)


def append_features(old: CentredFeatures, raw_features: Any, kernel: kernels.Kernel, gamma: Any) -> CentredFeatures:
    """Returns `old` followed by more rows. The origin stays, so that the old rows are not rounded a second time."""
    new_rows = centring.centre_rows("features", raw_features, old.origin)[0]
    rows = _stack_rows(old.rows, new_rows)
    has_outliers = _detect_outliers(rows, gamma) if kernel.is_smooth else True
    if not dtypes.is_traced(has_outliers) and not has_outliers and old.remainder is None:
        return CentredFeatures(rows, old.origin, None, False)
    new_remainder = compute_remainder(raw_features, old.origin, new_rows)
    remainder = _stack_rows(
        jnp.zeros_like(old.rows) if old.remainder is None else old.remainder,
        jnp.zeros_like(new_rows) if new_remainder is None else new_remainder,
    )
    return CentredFeatures(rows, old.origin, remainder, has_outliers if dtypes.is_traced(has_outliers) else True)


def keep_uncentred(raw_features: Any, mean: jax.Array) -> CentredFeatures:
    """Returns features with nothing subtracted, in the precision of their `mean`."""
    rows, remainder = dtypes.cast_with_remainder(raw_features, mean.dtype)
    return CentredFeatures(rows, jnp.zeros(mean.shape, mean.dtype), remainder, True)


def compute_remainder(raw_features: Any, origin: jax.Array, centred: jax.Array) -> jax.Array | None:
    """Returns what rounding left out of `centred`, which is `raw_features` less `origin`, or None if it is float64."""
    if centred.dtype == np.float64:
        return None
    if not dtypes.is_traced(raw_features, origin, centred):
        difference = np.asarray(raw_features, np.float64) - np.asarray(origin)
        return jnp.asarray(difference - np.asarray(centred), centred.dtype)
    rows, cast_remainder = dtypes.cast_with_remainder(raw_features, centred.dtype)
    return _compute_centring_remainder(rows, origin, centred) + (0 if cast_remainder is None else cast_remainder)


def restore_precision(rows: Array, remainder: Array | None) -> Array:
    """Returns rows + remainder in the highest precision, or `rows` if there is none. Call it under `jax.enable_x64`."""
    return rows if remainder is None else dtypes.add_remainder(rows, remainder)


@dtypes.with_float64
def _compute_centring_remainder(rows: jax.Array, origin: jax.Array, centred: jax.Array) -> jax.Array:
    difference = dtypes.add_remainder(rows, -origin[None]) - centred.astype(dtypes.get_high_precision_dtype())
    return jax.lax.stop_gradient(difference.astype(rows.dtype))


def _stack_rows(first: jax.Array, second: jax.Array) -> jax.Array:
    if dtypes.is_traced(first, second) or not device.get_profile().is_host:
        return jnp.vstack([first, second])
    return jax.device_put(np.vstack([first, second]))  # NumPy has nothing to compile.


def _detect_outliers(rows: jax.Array, gamma: Any) -> Any:
    """Returns whether any centred row is an outlier. An overflow gives infinity or NaN, which both count."""
    if dtypes.is_traced(rows, gamma) or not device.get_profile().is_host:
        return ~(jax.lax.stop_gradient(gamma * distances.compute_squared_norms(rows).max()) <= _OUTLIER_THRESHOLD)
    with np.errstate(all="ignore"):
        return not float(gamma) * distances.compute_squared_norms(np.asarray(rows)).max() <= _OUTLIER_THRESHOLD
