"""Subtracts an origin from feature rows."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device, dtypes
from mlf_kelm_jax._base.validation import check_finite, check_matrix
from mlf_kelm_jax.errors import InputError


def centre_rows(name: str, rows: Any, mean: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """Returns validated (n, d) rows less `mean`, by default their mean, and that mean. Errors call them `name`."""
    rows = check_matrix(name, rows, "(rows, d)")
    if mean is not None and rows.shape[1:] != mean.shape:
        raise InputError(f"{name} has {rows.shape[1]} columns, but the model's mean has shape {mean.shape}.")
    is_float64 = rows.dtype == np.float64
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if is_float64 else np.float32) if mean is None else mean.dtype
    # An accelerator centres float32 rows far faster than the host does.
    on_host = device.get_profile().is_host or (isinstance(rows, np.ndarray) and rows.dtype != np.float32)
    if dtypes.is_traced(rows, mean) or not on_host:
        difference, mean = _subtract_mean(jnp.asarray(rows, dtype), mean)
        if not dtypes.is_traced(difference) and not jnp.isfinite(difference.sum()):
            check_finite(name, rows)
        return difference, mean
    rows = np.asarray(rows)
    with np.errstate(all="ignore"):
        sums = rows.sum(0, np.float64 if is_float64 else np.float32)
    if not np.isfinite(sums).all():  # One pass finds the mean and checks every value.
        check_finite(name, rows)
    if mean is None:  # A mean that overflows is of no use as an origin.
        origin = np.where(np.abs(sums) <= np.finfo(dtype).max, sums / len(rows), 0).astype(dtype)
    else:
        origin = np.asarray(mean)
    # Float64 rows are centred before they are rounded, which would lose the digits that a large offset hides.
    try:
        with np.errstate(over="raise" if is_float64 else "ignore"):
            difference = np.subtract(rows, origin, out=_allocate_aligned(rows.shape, dtype), casting="same_kind")
    except FloatingPointError:
        row = np.abs(rows).max(1).argmax()
        raise InputError(f"{name} has a value in row {row} that is too large for {dtype}.") from None
    return jax.device_put((difference, origin), may_alias=True)


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns an empty array aligned to 64 bytes, which JAX takes over on a CPU without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@jax.jit
def _subtract_mean(rows: jax.Array, mean: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    mean = rows.mean(0) if mean is None else mean
    return rows - mean[None], mean
