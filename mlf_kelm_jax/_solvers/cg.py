"""Preconditioned conjugate gradients on a `block_operator` or a `dense_operator`.

The rows are reordered: a sample of landmarks first, then the rest by class. The preconditioner is a Cholesky
factorisation that stops after the landmarks. They capture the smooth part of the kernel, and the diagonal tiles capture
near-duplicates, such as the frames of a track. On a small problem the factorisation is exact, and the iterations only
refine.

It differs from the textbook method in three ways. Each target column has its own step sizes, and all share the matrix
products. The operator holds K less a constant, which is added back through column sums. And on NumPy tiles, the first
search direction is an approximate solution from `gauss_seidel`.
"""

import collections
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device, dtypes, linalg
from mlf_kelm_jax._base.linalg import Array
from mlf_kelm_jax._solvers import block_matrix, block_operator, dense_operator, gauss_seidel, ordering
from mlf_kelm_jax._solvers.block_matrix import divide_or_zero, sum_columns
from mlf_kelm_jax._solvers.solution import Record, Solution, System
from mlf_kelm_jax.errors import InputError

Operator = block_operator.Operator | dense_operator.Operator


class Stopping(NamedTuple):
    """The relative residual to reach, and the limit on iterations."""

    rtol: float
    max_steps: int


# By item size. Float32 gives up early, so that float64 can take over.
STOPPING = {4: Stopping(5e-4, 200), 8: Stopping(1e-4, 2000)}


class _Problem(NamedTuple):
    """What stays constant during a solve. `valid_mask` is 0 for padding and for rows of weight 0."""

    kernel_offset: Array
    ridge: Array
    valid_mask: Array
    squared_tolerance: Array
    max_steps: Array


class _State(NamedTuple):
    """One iterate. `alpha_sum` has the column sums of `alpha`, and `rz` those of residual × preconditioned residual."""

    alpha: Array
    alpha_sum: Array
    residual: Array
    direction: Array
    rz: Array
    step_count: Array
    not_converged: Array


class Solver:
    """A system's matrix and preconditioner, which serve any right-hand side. Use it under `jax.enable_x64`.

    The features are multiplied in `dtype`. Everything else is held in that type, or in float32 if that is wider.
    """

    def __init__(self, system: System, dtype: np.dtype, exact_distances: bool) -> None:
        self._traced = dtypes.is_traced(system)
        system = _forbid_gradient(system) if self._traced else system
        # NumPy does the bookkeeping where it can, since it has nothing to compile.
        self._xp: Any = jnp if self._traced else np
        self._dtype, accumulation_dtype = dtype, dtypes.get_accumulation_dtype(dtype)
        row_count, feature_count = system.features.shape

        is_dense = (
            not self._traced and not exact_distances and dense_operator.is_suitable(row_count, feature_count, dtype)
        )
        if is_dense:
            layout, build_operator = dense_operator.choose_layout(row_count), dense_operator.build_operator
        else:
            layout = block_operator.choose_layout(row_count, traced=self._traced)
            build_operator = block_operator.build_operator  # type: ignore[assignment]
        self._layout, landmark_count = layout, layout.landmark_blocks * layout.block_size
        order = ordering.order_rows(system, landmark_count)
        self._indices = block_matrix.pad_indices(order, layout.block_count, layout.block_size)
        self._inverse_order = self._xp.argsort(order)

        self._valid_mask = (self._indices >= 0)[..., None].astype(accumulation_dtype)
        self._ridge, extra_ridges = system.compute_ridges(accumulation_dtype), None
        if system.weights is not None:
            self._valid_mask *= (system.weights > 0)[self._indices][..., None]
            self._ridge = self._ridge[self._indices][..., None]
            extra_ridges = self._ridge[..., 0] - self._ridge.min()
        # A shift above the rounding error keeps the factorisation positive definite.
        shift = self._xp.maximum(self._ridge.min(), np.finfo(accumulation_dtype).eps * landmark_count)
        self._operator: Operator = build_operator(
            system, self._indices, layout.landmark_blocks, shift, extra_ridges, dtype, exact_distances
        )
        self._uses_numpy = linalg.is_numpy(self._operator.kernel_offset)

    def solve(self, targets: Array, stopping: Stopping) -> Solution:
        """Returns (I/C + K)⁻¹ times (n, k) targets."""
        xp, dtype = self._xp, self._valid_mask.dtype
        targets = xp.asarray(targets, dtype)
        # Columns of unit size keep the squared norms in range, whatever the targets' units.
        scales = xp.maximum(xp.abs(targets).max(0, keepdims=True), np.finfo(dtype).tiny)
        right_side = (targets / scales)[self._indices] * self._valid_mask
        squared_tolerance = stopping.rtol**2 * xp.sum(right_side**2)
        problem = _Problem(
            self._operator.kernel_offset, self._ridge, self._valid_mask, squared_tolerance, np.int32(stopping.max_steps)
        )
        zero_vectors, zero_sums = xp.zeros_like(right_side), xp.zeros_like(right_side[:1, :1])
        state = _State(
            zero_vectors, zero_sums, right_side, zero_vectors, zero_sums, xp.asarray(0, np.int32), xp.asarray(True)
        )
        state = self._iterate(*self._send_to_operator((state, problem)))
        record = Record("cg", self._dtype.name, xp.asarray(state.step_count))
        return Solution(
            self._restore_order(state.alpha) * scales, xp.asarray(state.alpha_sum)[0, 0] * scales[0], record
        )

    def multiply(self, alpha: np.ndarray) -> np.ndarray:
        """Returns K α from the stored matrix, for (n, k) float64 coefficients. Rows of weight 0 count as zero."""
        vectors = (alpha[self._indices] * self._valid_mask).astype(self._valid_mask.dtype)
        product = self._restore_order(self._operator.multiply(self._send_to_operator(vectors)))
        return product + float(self._operator.kernel_offset) * alpha.sum(0, keepdims=True)

    def _iterate(self, state: _State, problem: _Problem) -> _State:
        operator, layout = self._operator, self._layout
        if self._traced:
            return _iterate_on_device(operator, state, problem)
        if isinstance(operator, dense_operator.Operator):
            return _compiled_iterate_on_device(operator, state, problem)
        if self._uses_numpy and layout.landmark_blocks < layout.block_count:
            estimate, step_count = gauss_seidel.solve(
                operator, layout.landmark_blocks, state.residual, problem.squared_tolerance, problem.max_steps
            )
            state = _take_step(operator, state._replace(step_count=np.int32(step_count)), problem, estimate)
            # That direction came from another preconditioner, so the recurrence restarts.
            state = state._replace(rz=np.zeros_like(state.rz))
        # The host waits for the flag of an earlier step while the device is busy with the next.
        flags = collections.deque([state.not_converged] * (1 + device.get_profile().steps_ahead))
        while flags.popleft():
            state = _take_step(operator, state, problem, operator.precondition(state.residual))
            flags.append(state.not_converged)
        return state

    def _send_to_operator(self, tree: Any) -> Any:
        return tree if self._uses_numpy else self._operator.send_to_first_device(_put_on_device(tree))

    def _restore_order(self, vectors: Array) -> Array:
        return self._xp.asarray(vectors).reshape(self._indices.size, -1)[self._inverse_order]


def solve(system: System, dtype: np.dtype, exact_distances: bool) -> Solution:
    """Returns α = (I/C + K)⁻¹ T."""
    stopping = STOPPING[dtypes.get_accumulation_dtype(dtype).itemsize]
    return Solver(system, dtype, exact_distances).solve(system.targets, stopping)


@jax.custom_jvp
def _forbid_gradient(system: System) -> System:
    return system


@_forbid_gradient.defjvp
def _raise_on_gradient(primals: tuple, tangents: tuple) -> tuple:
    raise InputError("Only solver='solve' has a gradient. Use it, on fewer rows if they are too many for it.")


def _iterate_on_device(operator: Operator, state: _State, problem: _Problem) -> _State:
    return jax.lax.while_loop(
        lambda state: state.not_converged,
        lambda state: _take_step(operator, state, problem, operator.precondition(state.residual)),
        state,
    )


_compiled_iterate_on_device = jax.jit(_iterate_on_device)
# This moves a tree of small arrays ten times faster than `jax.device_put`.
_put_on_device = jax.jit(lambda tree: tree)


def _take_step(operator: Operator, state: _State, problem: _Problem, preconditioned_residual: Array) -> _State:
    state = _update_direction(state, preconditioned_residual, problem.valid_mask)
    return _update_solution(state, operator.multiply(state.direction), problem)


@linalg.jit_unless_numpy
def _update_direction(state: _State, preconditioned_residual: Array, valid_mask: Array) -> _State:
    rz = sum_columns(state.residual * preconditioned_residual)
    direction = preconditioned_residual * valid_mask + divide_or_zero(rz, state.rz) * state.direction
    return state._replace(direction=direction, rz=rz)


@linalg.jit_unless_numpy
def _update_solution(state: _State, operator_product: Array, problem: _Problem) -> _State:
    xp = linalg.get_namespace(state)
    direction_sum = sum_columns(state.direction)
    matvec = operator_product + problem.kernel_offset * direction_sum + problem.ridge * state.direction
    matvec *= problem.valid_mask
    # A step that was queued after convergence has size 0.
    step_size = xp.where(state.not_converged, divide_or_zero(state.rz, sum_columns(state.direction * matvec)), 0)
    residual = state.residual - step_size * matvec
    # NaN compares as converged, and the caller's check of the residual reports it.
    is_above_tolerance = xp.sum(residual**2) > problem.squared_tolerance
    return state._replace(
        alpha=state.alpha + step_size * state.direction,
        alpha_sum=state.alpha_sum + step_size * direction_sum,
        residual=residual,
        step_count=state.step_count + state.not_converged,
        not_converged=state.not_converged & (state.step_count < problem.max_steps) & is_above_tolerance,
    )
