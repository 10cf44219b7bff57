"""Encodes labels as targets, distinguishes classification from regression, and decodes scores as predictions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import dtypes
from mlf_kelm_jax.errors import InputError

# The largest label may exceed the number of rows by this much. Beyond it, the integers are unlikely to be labels, and
# their one-hot matrix could exhaust the memory.
_MAX_EMPTY_CLASSES = 10_000
# A row of non-negative targets counts as a probability distribution if its sum is this close to 1.
_PROBABILITY_SUM_TOLERANCE = 1e-3


def is_label_array(targets: Any) -> bool:
    """Returns whether `targets` is an (n,) array of integers or booleans."""
    targets = targets if isinstance(targets, jax.Array) else np.asarray(targets)
    return targets.ndim == 1 and targets.dtype.kind in "iub"


def encode_targets(targets: Any, classes: int = 2) -> Any:
    """Returns (n, k) targets: labels as one-hot rows of at least `classes` columns, and (n,) floats as one column."""
    targets = targets if isinstance(targets, jax.Array) else np.asarray(targets)
    if not is_label_array(targets):
        return targets[:, None] if targets.ndim == 1 else targets
    if dtypes.is_traced(targets):
        raise InputError("Traced labels do not determine the number of classes. Pass jax.nn.one_hot(labels, classes).")
    labels = np.asarray(targets, np.int64)
    min_label, max_label = labels.min(initial=0), labels.max(initial=0)
    if min_label < 0 or max_label > len(labels) + _MAX_EMPTY_CLASSES:
        invalid_label = min_label if min_label < 0 else max_label
        raise InputError(
            f"Integer targets are class numbers counted from 0, but one is {invalid_label}. "
            "For a regression, give them as floats."
        )
    class_count = max(classes, 2, max_label + 1)
    return labels[:, None] == np.arange(class_count)[None]


def is_regression_target(targets: Any) -> Any:
    """Returns whether (n, k) `targets` are regression values, for which a row's argmax is not a class.

    Classification targets have at least two columns, and are either probabilities or indicators. Indicators, such as
    one-hot, ±1 or smoothed targets, take two values per column, and the higher one at most once per row. A row of zeros
    has no class, and is allowed among both.
    """
    xp: Any = jnp if dtypes.is_traced(targets) else np
    values = jax.lax.stop_gradient(targets) if xp is jnp else np.asarray(targets)
    if values.dtype != np.float64:
        values = values.astype(np.float32)
    has_one_column = values.shape[1] == 1
    is_zero_row = (values == 0).all(1, keepdims=True)

    sums_to_one = abs(values.sum(1, keepdims=True) - 1) < _PROBABILITY_SUM_TOLERANCE
    are_probabilities = (values >= 0).all() & (is_zero_row | sums_to_one).all()
    if xp is np and are_probabilities:  # The usual case skips the slower test below.
        return np.asarray(has_one_column)

    column_min = xp.where(is_zero_row, np.inf, values).min(0, keepdims=True)
    column_max = xp.where(is_zero_row, -np.inf, values).max(0, keepdims=True)
    is_two_valued = ((values == column_min) | (values == column_max)).all(1)
    has_at_most_one_class = (values > column_min).sum(1) <= 1
    are_indicators = ((is_two_valued & has_at_most_one_class) | is_zero_row[:, 0]).all()
    return xp.asarray(~(are_probabilities | are_indicators) | has_one_column)


def decode_scores(scores: jax.Array, is_regression: Any) -> jax.Array:
    """Returns (q,) predictions: the values of a single column, or else the best classes, with -1 for no class."""
    if scores.shape[1] == 1:
        return scores[:, 0]
    if not dtypes.is_traced(is_regression) and np.asarray(is_regression):
        raise InputError(
            f"This model was fitted on {scores.shape[1]} columns of real values, not on one-hot targets, so it has no "
            "classes to predict. Call scores for the predicted values."
        )
    return jnp.where(is_regression, -1, select_best_class(scores))


def select_best_class(scores: jax.Array) -> jax.Array:
    """Returns the argmax of each row of `scores`, or -1 for a row with NaN or infinity."""
    return jnp.where(jnp.isfinite(scores).all(1), scores.argmax(1), -1)
