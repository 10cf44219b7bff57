"""Input validation for the ELM and the kernel ELM. Each function raises `InputError`, with `name` in its message.

Shapes are always checked. Values are checked only when they are concrete, that is, outside `jit` and `vmap`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import dtypes
from mlf_kelm_jax.errors import InputError


def check_matrix(name: str, value: Any, expected_shape: str) -> Any:
    """Returns `value` as a real 2-D array. NumPy input keeps its dtype, and stays on the host.

    `expected_shape`, such as "(n, d)", is only for the error message.
    """
    value = value if isinstance(value, jax.Array) else np.asarray(value)
    if value.ndim != 2:
        raise InputError(f"{name} must have shape {expected_shape}, not {value.shape}.")
    if not any(jnp.issubdtype(value.dtype, category) for category in (jnp.floating, jnp.integer, jnp.bool_)):
        raise InputError(f"{name} must hold real numbers, not {value.dtype}.")
    return value


def check_training_set(features: Any, targets: Any, *, allow_empty: bool = False) -> tuple[Any, Any]:
    """Returns (n, d) `features` and (n, k) `targets` as arrays. n may be 0 only with `allow_empty`."""
    features = check_matrix("features", features, "(n, d)")
    targets = check_matrix("targets", targets, "(n, k)")
    if len(features) != len(targets):
        raise InputError(f"features has {len(features)} rows, but targets has {len(targets)}.")
    has_columns = features.shape[1] > 0 and targets.shape[1] > 0
    if not has_columns or (len(features) == 0 and not allow_empty):
        raise InputError(f"There is nothing to fit: features has shape {features.shape}, and targets {targets.shape}.")
    return features, targets


def check_weights(name: str, value: Any, row_count: int) -> Any:
    """Returns `value` as (row_count,) finite, non-negative sample weights, or None if it is None."""
    if value is None:
        return None
    is_concrete = not dtypes.is_traced(value)
    weights = np.asarray(value, np.float64) if is_concrete else value
    if weights.shape != (row_count,):
        raise InputError(f"{name} must have shape ({row_count},), not {weights.shape}.")
    if is_concrete and not (is_valid := (weights >= 0) & (weights < np.inf)).all():
        index = is_valid.argmin()
        raise InputError(f"{name} must be finite and not negative, got {weights[index]} at index {index}.")
    return weights


def check_nonzero_weights(name: str, value: Any, row_count: int) -> Any:
    """Like `check_weights`, and also requires one positive weight."""
    weights = check_weights(name, value, row_count)
    if weights is not None and not dtypes.is_traced(weights) and not weights.any():
        raise InputError(f"{name} is all zero, so there is nothing to fit.")
    return weights


def check_positive(**parameters: Any) -> None:
    """Checks that each keyword argument is a positive, finite scalar."""
    for name, value in parameters.items():
        if np.ndim(value):
            raise InputError(f"{name} must be one number, not shape {np.shape(value)}. Use jax.vmap for a sweep.")
        if not dtypes.is_traced(value) and (isinstance(value, str | None) or not 0 < value < np.inf):
            raise InputError(f"{name} must be positive and finite, not {value}.")


def check_finite(name: str, matrix: Any) -> None:
    """Checks that `matrix` has no NaN or infinity."""
    if dtypes.is_traced(matrix):
        return
    is_finite_row = np.isfinite(np.asarray(matrix)).all(1)
    if not is_finite_row.all():
        raise InputError(f"{name} has NaN or infinity in row {is_finite_row.argmin()}.")
