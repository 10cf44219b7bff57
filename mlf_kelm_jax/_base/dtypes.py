"""Precision control, including float64 inside float32 programs, without changing JAX's global settings."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device

# A matrix product defaults to TF32 on a GPU and to bfloat16 on a TPU. Kernel systems are too ill-conditioned for both.
matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def get_high_precision_dtype() -> np.dtype:
    """Returns float64 if the device supports it, and otherwise (on a TPU) float32."""
    return np.dtype(np.float64 if device.get_profile().has_float64 else np.float32)


def get_accumulation_dtype(dtype: jax.typing.DTypeLike) -> np.dtype:
    """Returns the dtype in which products of `dtype` values are summed, which is at least float32."""
    return np.dtype(np.float64 if np.dtype(dtype) == np.float64 else np.float32)


def is_traced(*values: Any) -> bool:
    """Returns whether any leaf of `values` is a tracer of `jit`, `vmap` or `grad`, and so has no concrete value."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def with_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function that may use float64 internally, although its arguments and results do not.

    JAX traces a function again to batch or differentiate it, and outside `jax.enable_x64` that trace truncates to
    float32. Custom vmap and VJP rules move those traces inside. Forward-mode differentiation has no such rule, and
    needs `jax_enable_x64`. All arguments must be pytrees of float arrays.
    """
    compiled_function = jax.jit(function)

    def call_with_x64(*args: Any) -> Any:
        with jax.enable_x64():
            return compiled_function(*args)

    batchable_function = jax.custom_batching.custom_vmap(call_with_x64)

    @batchable_function.def_vmap
    def apply_vmap_rule(axis_size: int, in_batched: Any, *args: Any) -> tuple[Any, Any]:
        in_axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(in_batched))
        outputs = with_float64(jax.vmap(function, in_axes, axis_size=axis_size))(*args)
        return outputs, jax.tree.map(lambda _: True, outputs)

    @functools.cache  # Built on first use, since building it eagerly would recurse without end.
    def get_pullback() -> Callable[..., Any]:
        return with_float64(lambda args, cotangent: jax.vjp(function, *args)[1](cotangent))

    def compute_forward(*args: Any) -> tuple[Any, Any]:
        return differentiable_function(*args), args

    def compute_backward(args: Any, cotangent: Any) -> Any:
        return get_pullback()(args, cotangent)

    differentiable_function: Any = jax.custom_vjp(lambda *args: batchable_function(*args))
    differentiable_function.defvjp(compute_forward, compute_backward)
    call_with_custom_rules = jax.jit(lambda *args: differentiable_function(*args))

    def call_function(*args: Any) -> Any:
        needs_custom_rules = is_traced(args) and not jax.enable_x64.value
        return call_with_custom_rules(*args) if needs_custom_rules else call_with_x64(*args)

    return call_function


def split_remainder(value: jax.Array, dtype: jax.typing.DTypeLike) -> tuple[jax.Array, jax.Array]:
    """Returns `value` rounded to `dtype`, and the rounding remainder. Their sum has about twice the precision."""
    info = jnp.finfo(dtype)
    # The compiler may remove a cast to `dtype` and back, but not `reduce_precision`.
    rounded = jax.lax.reduce_precision(value, info.nexp, info.nmant)
    return value.astype(dtype), jax.lax.stop_gradient(value - rounded).astype(dtype)


def add_remainder(rounded: jax.Array, remainder: jax.Array) -> jax.Array:
    """Returns the sum of the results of `split_remainder`, in the high-precision dtype."""
    dtype = get_high_precision_dtype()
    return rounded.astype(dtype) + remainder.astype(dtype)


def cast_with_remainder(value: Any, dtype: np.dtype) -> tuple[jax.Array, jax.Array | None]:
    """Like `split_remainder` for a caller's array, on the host. The remainder is None for a lossless or traced cast."""
    if is_traced(value) or (value.dtype.itemsize <= dtype.itemsize and value.dtype.kind not in "iu"):
        return jnp.asarray(value, dtype), None
    exact = np.asarray(value, np.float64)
    rounded = exact.astype(dtype)
    return jnp.asarray(rounded), jnp.asarray((exact - rounded).astype(dtype))


def select_branch(flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """Like `jax.lax.cond`, but traces only the selected branch if `flag` is concrete."""
    if is_traced(flag):
        return jax.lax.cond(flag, if_true, if_false)
    return if_true() if np.asarray(flag) else if_false()


@jax.custom_batching.custom_vmap
def any_across_vmap(flag: jax.Array) -> jax.Array:
    """Returns `flag.any()`, also reduced over the axes of `vmap`, so that a `cond` on it still runs only one branch."""
    return flag.any()


@any_across_vmap.def_vmap
def _reduce_over_vmap_axis(axis_size: int, in_batched: Any, flag: jax.Array) -> tuple[jax.Array, bool]:
    return any_across_vmap(flag), False
