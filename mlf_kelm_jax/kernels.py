"""Kernels, and the distances that they are made from. All work under `jit`, `vmap` and `grad`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mlf_kelm_jax._base import distances, dtypes, linalg, validation
from mlf_kelm_jax.errors import InputError

__all__ = ["CAUCHY", "LAPLACE", "MATERN_32", "MATERN_52", "RBF", "Kernel", "of_distance", "rbf", "squared_distances"]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel, as a hashable value that JAX treats as static. `kernel(x, y, gamma)` gives its (n, m) matrix.

    Attributes:
      name: what a saved model calls it.
      profile: the kernel's value as an elementwise function of γ ‖x - y‖².
      is_smooth: whether that function's slope is moderate at zero. If not, distances are always taken in float64.

    Example:
      >>> from mlf_kelm_jax import kernels
      >>> kernels.CAUCHY([[0.0]], [[0.0], [1.0]], gamma=3.0).tolist()
      [[1.0, 0.25]]
    """

    name: str
    profile: Callable[[jax.Array], jax.Array]
    is_smooth: bool = True

    def __repr__(self) -> str:
        return f"Kernel({self.name!r})"

    def __call__(self, x: ArrayLike, y: ArrayLike, gamma: ArrayLike) -> jax.Array:
        """Returns the (n, m) matrix between the rows of (n, d) and (m, d) arrays."""
        return _compute_kernel_matrix(self, _prepare_operands(x, y), gamma)

    def at(self, squared: linalg.Array, gamma: linalg.Array) -> linalg.Array:
        """Returns the kernel's values at squared distances of any shape. NumPy arguments give a NumPy result."""
        scaled = gamma * squared
        if not linalg.is_numpy(scaled):
            return self.profile(scaled)
        # NumPy has nothing to compile, but any other profile is a JAX function.
        return np.exp(-scaled) if self == RBF else np.asarray(self.profile(jnp.asarray(scaled)))


@dataclasses.dataclass(frozen=True)
class _OfDistance:
    """The profile of a function of distance. Two of one function are equal, and so share compiled code."""

    function: Callable[[jax.Array], jax.Array]

    def __call__(self, scaled: jax.Array) -> jax.Array:
        # The root has no gradient at zero. Infinity marks padding rows.
        zero, infinite = scaled == 0, scaled == jnp.inf
        distance = jnp.where(zero, 0, jnp.sqrt(jnp.where(zero | infinite, 1, scaled)))
        return jnp.where(infinite, 0, self.function(distance)).astype(scaled.dtype)


def of_distance(function: Callable[[jax.Array], jax.Array]) -> Kernel:
    """Returns the kernel `function(√γ ‖x - y‖)`, for an elementwise JAX function that makes it positive definite."""
    return Kernel("custom", _OfDistance(function), is_smooth=False)


# Users' pickles cite the profiles and `_OfDistance` by name, so those names must not change.
def _gaussian(scaled: jax.Array) -> jax.Array:
    return jnp.exp(-scaled)


def _cauchy(scaled: jax.Array) -> jax.Array:
    return 1 / (1 + scaled)


def _laplace(distance: jax.Array) -> jax.Array:
    return jnp.exp(-distance)


def _matern_32(distance: jax.Array) -> jax.Array:
    r = 3**0.5 * distance
    return (1 + r) * jnp.exp(-r)


def _matern_52(distance: jax.Array) -> jax.Array:
    r = 5**0.5 * jnp.minimum(distance, 1000)  # The value is zero long before, and r² could overflow.
    return (1 + r + r * r / 3) * jnp.exp(-r)


RBF = Kernel("rbf", _gaussian)
CAUCHY = Kernel("cauchy", _cauchy)
LAPLACE = Kernel("laplace", _OfDistance(_laplace), is_smooth=False)
MATERN_32 = Kernel("matern_32", _OfDistance(_matern_32))
MATERN_52 = Kernel("matern_52", _OfDistance(_matern_52))
BY_NAME = {kernel.name: kernel for kernel in (RBF, CAUCHY, LAPLACE, MATERN_32, MATERN_52)}

KernelLike = Kernel | str | Callable[[jax.Array], jax.Array]


def resolve_kernel(kernel: KernelLike) -> Kernel:
    """Returns the `Kernel` that a `kernel=` argument names."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in BY_NAME:
        return BY_NAME[kernel]
    if not callable(kernel):
        raise InputError(
            f"kernel must be a Kernel, a function of distance or one of {', '.join(BY_NAME)}, not {kernel!r}."
        )
    sample = jax.ShapeDtypeStruct((2, 3), np.float32)
    try:
        shape = jax.eval_shape(kernel, sample).shape
    except TypeError as error:
        raise InputError(f"A kernel function must take one array of distances and use jax.numpy: {error}") from error
    if shape != sample.shape:
        raise InputError("A kernel function must give one value for each distance.")
    return of_distance(kernel)


def rbf(x: ArrayLike, y: ArrayLike, gamma: ArrayLike) -> jax.Array:
    """K(x, y) = exp(-γ ‖x - y‖²), as an (n, m) matrix between the rows of (n, d) and (m, d) arrays.

    Example:
      >>> from mlf_kelm_jax import kernels
      >>> round(float(kernels.rbf([[0.0, 0.0]], [[3.0, 4.0]], gamma=0.04)[0, 0]), 4)
      0.3679
    """
    return RBF(x, y, gamma)


def squared_distances(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """‖x - y‖², as an (n, m) matrix between the rows of (n, d) and (m, d) arrays.

    Each distance has a small relative error, however far its rows are from the others.

    Example:
      >>> from mlf_kelm_jax import kernels
      >>> kernels.squared_distances([[-9999, 0]], [[-9999, 2]]).tolist()
      [[4.0]]
    """
    return _compute_distances(*_prepare_operands(x, y))


def _prepare_operands(x: Any, y: Any) -> tuple[jax.Array | None, ...]:
    """Validates two matrices, and returns the arguments of `distances.compute_exact_distances`."""
    x, y = validation.check_matrix("x", x, "(n, d)"), validation.check_matrix("y", y, "(m, d)")
    if x.shape[1] != y.shape[1]:
        raise InputError(f"Expected shapes (n, d) and (m, d), not {x.shape} and {y.shape}.")
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if np.float64 in (x.dtype, y.dtype) else np.float32)
    (x, x_remainder), (y, y_remainder) = dtypes.cast_with_remainder(x, dtype), dtypes.cast_with_remainder(y, dtype)
    if x_remainder is None and y_remainder is None:
        return x, y, None, None
    return (
        x,
        y,
        jnp.zeros_like(x) if x_remainder is None else x_remainder,
        jnp.zeros_like(y) if y_remainder is None else y_remainder,
    )


_compute_distances = jax.jit(distances.compute_exact_distances)


@jax.jit
def _compute_kernel_matrix(kernel: Kernel, operands: tuple[jax.Array, ...], gamma: jax.Array) -> jax.Array:
    return kernel.at(distances.compute_exact_distances(*operands), gamma)
