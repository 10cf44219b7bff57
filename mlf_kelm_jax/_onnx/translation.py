"""Translates a JAX function to an ONNX model by interpreting its jaxpr."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper

import mlf_kelm_jax
from mlf_kelm_jax._onnx import PRODUCER, rules
from mlf_kelm_jax._onnx.graph import GraphBuilder, Value, make_value_info
from mlf_kelm_jax.errors import InputError

# The versions of ONNX 1.13, from 2022, so that older runtimes can open the file.
_OPSET_VERSION = 18
_IR_VERSION = 8
# The primitives that only call a jaxpr and are inlined, each with the parameter that holds its jaxpr.
_CALL_JAXPR_PARAMS = {
    "jit": "jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
# The most elements in a result of constant folding. A larger limit stores more broadcast constants in the file.
_MAX_FOLDED_SIZE = 512


def translate_function(
    function: Callable[[Any], Mapping[str, Any]],
    input_name: str,
    input_spec: jax.ShapeDtypeStruct,
    graph_name: str,
    metadata: dict[str, str],
) -> bytes:
    """Returns the serialised ONNX model of a `function` from one array to a dict of arrays.

    The shape of `input_spec` may be symbolic.

    Raises:
      InputError: if `function` uses a primitive that has no lowering.
    """
    jaxpr, output_specs = jax.make_jaxpr(function, return_shape=True)(input_spec)
    builder = GraphBuilder()
    builder.bind_symbolic_dims(input_name, input_spec.shape)
    # Constant folding must keep the precision of float64 subcomputations.
    with jax.enable_x64():
        output_values = _lower_jaxpr(builder, jaxpr, [input_name])

    # JAX flattens a dict in the order of its sorted keys.
    output_names = sorted(output_specs)
    for name, value in zip(output_names, output_values, strict=True):
        builder.add_node("Identity", value, output_name=name)
    graph = builder.build_graph(
        graph_name,
        inputs=[make_value_info(input_name, input_spec)],
        outputs=[make_value_info(name, output_specs[name]) for name in output_names],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET_VERSION)],
        ir_version=_IR_VERSION,
        producer_name=PRODUCER,
        producer_version=mlf_kelm_jax.__version__,
    )
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _lower_jaxpr(builder: GraphBuilder, open_or_closed_jaxpr: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(open_or_closed_jaxpr, "jaxpr", open_or_closed_jaxpr)
    constants = getattr(open_or_closed_jaxpr, "consts", ())
    environment: dict[Any, Value] = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, constant in zip(jaxpr.constvars, constants, strict=True):
        environment[variable] = np.asarray(constant, variable.aval.dtype)

    def read_variable(variable: Any) -> Value:
        dtype = variable.aval.dtype
        return np.asarray(variable.val, dtype) if isinstance(variable, Literal) else environment[variable]

    for equation in jaxpr.eqns:
        try:
            outputs = _lower_equation(builder, equation, [read_variable(variable) for variable in equation.invars])
        except rules.UnsupportedError:
            raise InputError(
                f"The model uses JAX's operation {equation.primitive.name!r} in a form that has no ONNX translation. "
                "jax.export can save any model, as StableHLO."
            ) from None
        environment.update(zip(equation.outvars, outputs, strict=True))
    return [read_variable(variable) for variable in jaxpr.outvars]


def _lower_equation(builder: GraphBuilder, equation: Any, inputs: list[Value]) -> Sequence[Value]:
    name = equation.primitive.name
    if name in _CALL_JAXPR_PARAMS:
        return _lower_jaxpr(builder, equation.params[_CALL_JAXPR_PARAMS[name]], inputs)
    if name == "scan":
        return _unroll_scan(builder, equation, inputs)
    if name == "while":
        return _lower_while(builder, equation, inputs)
    if name not in rules.RULES:
        raise rules.UnsupportedError
    if _is_foldable(equation, inputs):
        return [np.asarray(equation.primitive.bind(*inputs, **equation.params), equation.outvars[0].aval.dtype)]
    return [rules.RULES[name](builder, equation, *inputs)]


def _is_foldable(equation: Any, inputs: list[Value]) -> bool:
    """Returns whether the equation's output is a small constant, which can be computed during the translation."""
    output_spec = equation.outvars[0].aval
    return (
        equation.primitive.name != "dim_as_value"
        and all(isinstance(value, np.ndarray) for value in inputs)
        and all(isinstance(dim, int) for dim in output_spec.shape)
        and output_spec.size <= _MAX_FOLDED_SIZE
    )


def _unroll_scan(builder: GraphBuilder, equation: Any, inputs: list[Value]) -> Sequence[Value]:
    """Unrolls a `scan` that has only constants and a carry, such as a `fori_loop` with a static trip count."""
    body = equation.params["jaxpr"]
    # A scanned input or a stacked output has one more axis outside the body than inside.
    outer_shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
    if outer_shapes != [spec.shape for spec in (*body.in_avals, *body.out_avals)]:
        raise rules.UnsupportedError
    carry_count = len(equation.outvars)
    constants, carry = inputs[:-carry_count], inputs[-carry_count:]
    for _ in range(equation.params["length"]):
        carry = _lower_jaxpr(builder, body, constants + carry)
    return carry


def _lower_while(builder: GraphBuilder, equation: Any, inputs: list[Value]) -> Sequence[Value]:
    """Lowers to ONNX's Loop, which takes the initial condition as an input and the next one from its body."""
    body_start = equation.params["cond_nconsts"]
    carry_start = body_start + equation.params["body_nconsts"]
    condition_constants, body_constants = inputs[:body_start], inputs[body_start:carry_start]
    initial_carry = inputs[carry_start:]

    def lower_condition(carry: Sequence[Value]) -> Value:
        return _lower_jaxpr(builder, equation.params["cond_jaxpr"], [*condition_constants, *carry])[0]

    # The body maps (iteration number, condition, *carry) to (condition, *carry).
    output_specs = [jax.ShapeDtypeStruct((), bool), *(variable.aval for variable in equation.outvars)]
    input_specs = [jax.ShapeDtypeStruct((), np.int64), *output_specs]
    input_names = [builder.make_unique_name("carry") for _ in input_specs]
    body_nodes: list[onnx.NodeProto] = []
    with builder.redirect_nodes(body_nodes):
        carry = _lower_jaxpr(builder, equation.params["body_jaxpr"], [*body_constants, *input_names[2:]])
        output_names = [builder.add_node("Identity", value) for value in (lower_condition(carry), *carry)]
    body = helper.make_graph(
        body_nodes,
        "loop_body",
        inputs=list(map(make_value_info, input_names, input_specs)),
        outputs=list(map(make_value_info, output_names, output_specs)),
    )

    no_trip_count = ""
    loop_inputs = [builder.register_value(value) for value in (lower_condition(initial_carry), *initial_carry)]
    loop_outputs = [builder.make_unique_name("Loop") for _ in equation.outvars]
    builder.nodes.append(helper.make_node("Loop", [no_trip_count, *loop_inputs], loop_outputs, body=body))
    return loop_outputs
