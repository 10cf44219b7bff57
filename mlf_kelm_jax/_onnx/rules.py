"""Lowering rules from JAX primitives to standard ONNX operators.

A rule takes the graph builder, a jaxpr equation and the equation's inputs, and returns its single output.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mlf_kelm_jax._onnx.graph import Dim, GraphBuilder, Value, make_int64_vector

Equation = Any
Rule = Callable[..., Value]

# The primitives that are one ONNX operator with the same inputs.
_ELEMENTWISE_OPERATORS = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "pow", "max", "min", "neg", "abs", "sign")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "floor", "ceil")},
    **{"and": "And", "or": "Or", "not": "Not", "add_any": "Add", "logistic": "Sigmoid"},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
_REDUCTION_OPERATORS = {
    "reduce_sum": "ReduceSum",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
    "reduce_and": "ReduceMin",
}
# The end index with which ONNX's Slice runs to the end of an axis.
_SLICE_TO_END = np.iinfo(np.int64).max


class UnsupportedError(Exception):
    """A primitive, or one of its parameters, has no lowering."""


def _get_input_shape(equation: Equation, index: int = 0) -> tuple[Dim, ...]:
    return equation.invars[index].aval.shape


def _get_input_dtype(equation: Equation, index: int = 0) -> np.dtype:
    return equation.invars[index].aval.dtype


def _get_output_shape(equation: Equation) -> tuple[Dim, ...]:
    return equation.outvars[0].aval.shape


def _get_output_dtype(equation: Equation) -> np.dtype:
    return equation.outvars[0].aval.dtype


# Elementwise operations.


def _lower_elementwise(op_type: str, builder: GraphBuilder, equation: Equation, *inputs: Value) -> Value:
    return builder.add_node(op_type, *inputs)


def _lower_identity(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return x


def _lower_convert_element_type(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.cast(x, _get_input_dtype(equation), _get_output_dtype(equation))


def _lower_square(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.add_node("Mul", x, x)


def _lower_integer_pow(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    exponent = equation.params["y"]
    if exponent == 2:
        return _lower_square(builder, equation, x)
    return builder.add_node("Pow", x, np.array(exponent, _get_output_dtype(equation)))


def _lower_rsqrt(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.add_node("Reciprocal", builder.add_node("Sqrt", x))


def _lower_expm1(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.add_node("Sub", builder.add_node("Exp", x), np.array(1, _get_input_dtype(equation)))


def _lower_log1p(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.add_node("Log", builder.add_node("Add", x, np.array(1, _get_input_dtype(equation))))


def _lower_is_finite(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.add_node("Less", builder.add_node("Abs", x), np.array(np.inf, _get_input_dtype(equation)))


def _lower_not_equal(builder: GraphBuilder, equation: Equation, x: Value, y: Value) -> Value:
    return builder.add_node("Not", builder.add_node("Equal", x, y))


def _lower_select_n(builder: GraphBuilder, equation: Equation, predicate: Value, *cases: Value) -> Value:
    if _get_input_dtype(equation) != np.bool_:
        raise UnsupportedError
    if_false, if_true = cases
    if _get_output_dtype(equation) != np.bool_:
        return builder.add_node("Where", predicate, if_true, if_false)
    # ONNX Runtime does not implement Where for boolean operands.
    true_term = builder.add_node("And", predicate, if_true)
    false_term = builder.add_node("And", builder.add_node("Not", predicate), if_false)
    return builder.add_node("Or", true_term, false_term)


# Shape operations.


def _lower_reshape(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    """Lowers `squeeze`, and `reshape`, whose `dimensions` parameter is a transposition that precedes it."""
    input_shape = _get_input_shape(equation)
    permutation = equation.params["dimensions"] if equation.primitive.name == "reshape" else None
    permutation = permutation or range(len(input_shape))
    transposed_shape = [input_shape[axis] for axis in permutation]
    return builder.reshape(builder.transpose(x, permutation), transposed_shape, _get_output_shape(equation))


def _lower_transpose(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    return builder.transpose(x, equation.params["permutation"])


def _lower_concatenate(builder: GraphBuilder, equation: Equation, *parts: Value) -> Value:
    return builder.concatenate(parts, equation.params["dimension"])


def _broadcast_to_shape(
    builder: GraphBuilder, x: Value, source_shape: Sequence[Dim], axes: Sequence[int], target_shape: Sequence[Dim]
) -> Value:
    """Broadcasts `x` so that its axes become the `axes` of `target_shape`."""
    lengths_by_axis = dict(zip(axes, source_shape, strict=True))
    expanded_shape = [lengths_by_axis.get(axis, 1) for axis in range(len(target_shape))]
    x = builder.reshape(x, source_shape, expanded_shape)
    if expanded_shape == list(target_shape):
        return x
    repeats = [1 if length == target else target for length, target in zip(expanded_shape, target_shape, strict=True)]
    return builder.add_node("Expand", x, builder.evaluate_dims(repeats))


def _lower_broadcast_in_dim(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    axes = equation.params["broadcast_dimensions"]
    return _broadcast_to_shape(builder, x, _get_input_shape(equation), axes, _get_output_shape(equation))


def _evaluate_scalar_dim(builder: GraphBuilder, dim: Dim) -> Value:
    return builder.reshape(builder.evaluate_dim(dim), (1,), ())


def _lower_iota(builder: GraphBuilder, equation: Equation) -> Value:
    shape, axis = _get_output_shape(equation), equation.params["dimension"]
    start, limit, step = (_evaluate_scalar_dim(builder, dim) for dim in (0, shape[axis], 1))
    indices = builder.cast(builder.add_node("Range", start, limit, step), np.int64, _get_output_dtype(equation))
    return _broadcast_to_shape(builder, indices, [shape[axis]], [axis], shape)


def _lower_dim_as_value(builder: GraphBuilder, equation: Equation) -> Value:
    return builder.cast(_evaluate_scalar_dim(builder, equation.params["dim"]), np.int64, _get_output_dtype(equation))


def _flatten_padding(padding: Sequence[Sequence[Dim]]) -> list[Dim]:
    """Converts JAX's (low, high) padding per axis to ONNX's order: all the low values, then all the high values."""
    return [axis_padding[0] for axis_padding in padding] + [axis_padding[1] for axis_padding in padding]


def _lower_pad(builder: GraphBuilder, equation: Equation, x: Value, fill_value: Value) -> Value:
    padding = equation.params["padding_config"]
    if any(interior for _, _, interior in padding):
        raise UnsupportedError
    return builder.add_node("Pad", x, builder.evaluate_dims(_flatten_padding(padding)), fill_value)


# Reductions and contractions.


def _lower_reduction(op_type: str, builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    dtype = _get_output_dtype(equation)
    # Opset 18 has no boolean reductions.
    numeric_dtype = np.int32 if dtype == np.bool_ else dtype
    axes = make_int64_vector(*equation.params["axes"])
    x = builder.cast(x, dtype, numeric_dtype)
    reduced = builder.add_node(op_type, x, axes, keepdims=0, noop_with_empty_axes=1)
    return builder.cast(reduced, numeric_dtype, dtype)


def _lower_index_reduction(op_type: str, builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    indices = builder.add_node(op_type, x, axis=equation.params["axes"][0], keepdims=0)
    return builder.cast(indices, np.int64, _get_output_dtype(equation))


def _lower_dot_general(builder: GraphBuilder, equation: Equation, left: Value, right: Value) -> Value:
    """Lowers to one matrix product, after merging each operand's batch, free and contracting axes."""
    contracting_axes, batch_axes = equation.params["dimension_numbers"]
    is_batched, output_dtype = bool(batch_axes[0]), _get_output_dtype(equation)

    def convert_to_matrix(x: Value, index: int) -> tuple[Value, list[Dim]]:
        shape, contracting, batch = _get_input_shape(equation, index), contracting_axes[index], batch_axes[index]
        free = [axis for axis in range(len(shape)) if axis not in (*contracting, *batch)]
        axis_groups = [free, contracting] if index == 0 else [contracting, free]
        if is_batched:
            axis_groups.insert(0, batch)
        permutation = [axis for group in axis_groups for axis in group]
        matrix_shape = [math.prod(shape[axis] for axis in group) for group in axis_groups]
        x = builder.reshape(builder.transpose(x, permutation), [shape[axis] for axis in permutation], matrix_shape)
        return builder.cast(x, _get_input_dtype(equation, index), output_dtype), matrix_shape

    left, left_shape = convert_to_matrix(left, 0)
    right, right_shape = convert_to_matrix(right, 1)
    # ONNX Runtime 1.22 fuses a Transpose and a MatMul into an operator that it does not implement in float64.
    op_type = "Gemm" if output_dtype == np.float64 and not is_batched else "MatMul"
    product = builder.add_node(op_type, left, right)
    return builder.reshape(product, [*left_shape[:-1], right_shape[-1]], _get_output_shape(equation))


def _invert_permutation(permutation: Sequence[int]) -> list[int]:
    return np.argsort(permutation).tolist()


def _lower_convolution(builder: GraphBuilder, equation: Equation, x: Value, weights: Value) -> Value:
    params, layout = equation.params, equation.params["dimension_numbers"]
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise UnsupportedError
    output = builder.add_node(
        "Conv",
        builder.transpose(x, layout.lhs_spec),
        builder.transpose(weights, layout.rhs_spec),
        strides=params["window_strides"],
        pads=_flatten_padding(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return builder.transpose(output, _invert_permutation(layout.out_spec))


def _lower_reduce_window(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    """Lowers to ONNX's pooling, with two axes that the window does not span as its batch and channel axes."""
    params = equation.params
    window, strides, padding = params["window_dimensions"], params["window_strides"], params["padding"]
    axes = range(len(window))
    unpooled_axes = [axis for axis in axes if (window[axis], strides[axis], padding[axis]) == (1, 1, (0, 0))]
    if len(unpooled_axes) < 2 or {*params["base_dilation"], *params["window_dilation"]} != {1}:
        raise UnsupportedError
    leading_axes = [unpooled_axes[0], unpooled_axes[-1]]
    spatial_axes = [axis for axis in axes if axis not in leading_axes]
    permutation = leading_axes + spatial_axes
    attributes: dict[str, Any] = {
        "kernel_shape": [window[axis] for axis in spatial_axes],
        "strides": [strides[axis] for axis in spatial_axes],
        "pads": _flatten_padding([padding[axis] for axis in spatial_axes]),
    }
    x = builder.transpose(x, permutation)
    if equation.primitive.name == "reduce_window_max":
        output = builder.add_node("MaxPool", x, **attributes)
    else:
        # ONNX has no sum pooling.
        mean = builder.add_node("AveragePool", x, count_include_pad=1, **attributes)
        output = builder.add_node("Mul", mean, np.array(math.prod(window), _get_output_dtype(equation)))
    return builder.transpose(output, _invert_permutation(permutation))


# Indexing.


def _lower_slice(builder: GraphBuilder, equation: Equation, x: Value) -> Value:
    shape, params = _get_input_shape(equation), equation.params
    ends = [_SLICE_TO_END if end == length else end for end, length in zip(params["limit_indices"], shape, strict=True)]
    steps = params["strides"] or [1] * len(shape)
    operands = params["start_indices"], ends, range(len(shape)), steps
    return builder.add_node("Slice", x, *map(builder.evaluate_dims, operands))


def _compute_window_bounds(
    builder: GraphBuilder, start: Value, start_spec: Any, window_length: Dim, axis_length: Dim
) -> tuple[Value, Value]:
    """Returns the start and the end of a window, with `start` clamped, as in JAX, to keep it inside the axis."""
    if isinstance(start, np.ndarray) and isinstance(axis_length, int) and isinstance(window_length, int):
        clamped_start = min(max(start.item(), 0), axis_length - window_length)
        return make_int64_vector(clamped_start), make_int64_vector(clamped_start + window_length)
    start = builder.cast(builder.reshape(start, start_spec.shape, (1,)), start_spec.dtype, np.int64)
    start = builder.add_node("Max", start, make_int64_vector(0))
    start = builder.add_node("Min", start, builder.evaluate_dim(axis_length - window_length))
    return start, builder.add_node("Add", start, builder.evaluate_dim(window_length))


def _slice_window(
    builder: GraphBuilder, equation: Equation, x: Value, starts_by_axis: dict[int, Value], start_spec: Any
) -> Value:
    """Returns the window of `x` with the equation's `slice_sizes`. An axis not in `starts_by_axis` starts at 0."""
    lengths = zip(equation.params["slice_sizes"], _get_input_shape(equation), strict=True)
    for axis, (window_length, axis_length) in enumerate(lengths):
        if window_length != axis_length:
            start = starts_by_axis.get(axis, make_int64_vector(0))
            bounds = _compute_window_bounds(builder, start, start_spec, window_length, axis_length)
            x = builder.add_node("Slice", x, *bounds, make_int64_vector(axis))
    return x


def _lower_dynamic_slice(builder: GraphBuilder, equation: Equation, x: Value, *starts: Value) -> Value:
    return _slice_window(builder, equation, x, dict(enumerate(starts)), equation.invars[-1].aval)


def _lower_dynamic_update_slice(
    builder: GraphBuilder, equation: Equation, x: Value, update: Value, *starts: Value
) -> Value:
    """Lowers to slices and concatenations, recursively along each axis that `update` does not span."""
    shape, update_shape = _get_input_shape(equation, 0), _get_input_shape(equation, 1)
    start_spec = equation.invars[-1].aval

    def replace_window(region: Value, axes: Sequence[int]) -> Value:
        if not axes:
            return update
        axis, *remaining_axes = axes
        start, end = _compute_window_bounds(builder, starts[axis], start_spec, update_shape[axis], shape[axis])
        all_bounds = (make_int64_vector(0), start), (start, end), (end, make_int64_vector(_SLICE_TO_END))
        prefix, window, suffix = (
            builder.add_node("Slice", region, *bounds, make_int64_vector(axis)) for bounds in all_bounds
        )
        return builder.concatenate([prefix, replace_window(window, remaining_axes), suffix], axis)

    return replace_window(x, [axis for axis in range(len(shape)) if shape[axis] != update_shape[axis]])


def _lower_gather(builder: GraphBuilder, equation: Equation, x: Value, indices: Value) -> Value:
    """Lowers the two forms that NumPy-style indexing produces: one window, or full slices at many indices."""
    has_batching_dims = equation.params["dimension_numbers"].operand_batching_dims
    if has_batching_dims or equation.params["mode"] != jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        raise UnsupportedError
    if len(_get_input_shape(equation, 1)) == 1:
        return _gather_window(builder, equation, x, indices)
    return _gather_slices(builder, equation, x, indices)


def _gather_window(builder: GraphBuilder, equation: Equation, x: Value, indices: Value) -> Value:
    starts_by_axis: dict[int, Value] = {}
    for position, axis in enumerate(equation.params["dimension_numbers"].start_index_map):
        if isinstance(indices, np.ndarray):
            starts_by_axis[axis] = indices[position : position + 1]
        else:
            starts_by_axis[axis] = builder.add_node("Gather", indices, make_int64_vector(position))
    start_spec = jax.ShapeDtypeStruct((1,), _get_input_dtype(equation, 1))
    window = _slice_window(builder, equation, x, starts_by_axis, start_spec)
    return builder.reshape(window, equation.params["slice_sizes"], _get_output_shape(equation))


def _gather_slices(builder: GraphBuilder, equation: Equation, x: Value, indices: Value) -> Value:
    layout, slice_sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape, indices_shape = _get_input_shape(equation, 0), _get_input_shape(equation, 1)
    indexed_axes = layout.start_index_map
    full_slice_sizes = tuple(1 if axis in indexed_axes else length for axis, length in enumerate(shape))
    if tuple(slice_sizes) != full_slice_sizes or set(layout.collapsed_slice_dims) != set(indexed_axes):
        raise UnsupportedError

    sliced_axes = [axis for axis in range(len(shape)) if axis not in indexed_axes]
    x = builder.transpose(x, [*indexed_axes, *sliced_axes])
    if len(indexed_axes) == 1:
        gathered = builder.add_node("Gather", x, builder.reshape(indices, indices_shape, indices_shape[:-1]))
    else:
        gathered = builder.add_node("GatherND", x, builder.cast(indices, _get_input_dtype(equation, 1), np.int64))
    # ONNX puts the axes of `indices` first, and JAX puts the sliced axes at `offset_dims`.
    batch_axes = [axis for axis in range(len(_get_output_shape(equation))) if axis not in layout.offset_dims]
    return builder.transpose(gathered, _invert_permutation([*batch_axes, *layout.offset_dims]))


# By the name of the primitive.
RULES: dict[str, Rule] = {
    **{name: functools.partial(_lower_elementwise, op_type) for name, op_type in _ELEMENTWISE_OPERATORS.items()},
    **{name: functools.partial(_lower_reduction, op_type) for name, op_type in _REDUCTION_OPERATORS.items()},
    "argmax": functools.partial(_lower_index_reduction, "ArgMax"),
    "argmin": functools.partial(_lower_index_reduction, "ArgMin"),
    "broadcast_in_dim": _lower_broadcast_in_dim,
    "concatenate": _lower_concatenate,
    "conv_general_dilated": _lower_convolution,
    "convert_element_type": _lower_convert_element_type,
    "copy": _lower_identity,
    "dim_as_value": _lower_dim_as_value,
    "dot_general": _lower_dot_general,
    "dynamic_slice": _lower_dynamic_slice,
    "dynamic_update_slice": _lower_dynamic_update_slice,
    "expm1": _lower_expm1,
    "gather": _lower_gather,
    "integer_pow": _lower_integer_pow,
    "iota": _lower_iota,
    "is_finite": _lower_is_finite,
    "log1p": _lower_log1p,
    "ne": _lower_not_equal,
    "pad": _lower_pad,
    "reduce_window_max": _lower_reduce_window,
    "reduce_window_sum": _lower_reduce_window,
    "reshape": _lower_reshape,
    "rsqrt": _lower_rsqrt,
    "select_n": _lower_select_n,
    "sharding_constraint": _lower_identity,
    "slice": _lower_slice,
    "square": _lower_square,
    "squeeze": _lower_reshape,
    "stop_gradient": _lower_identity,
    "transpose": _lower_transpose,
}
