"""A builder of ONNX graphs, with arithmetic on symbolic tensor shapes."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mlf_kelm_jax._io import npz

# The name of a tensor in the graph, or a constant.
Value = str | np.ndarray
# An integer, or one of JAX's symbolic dimensions.
Dim = Any

# The ONNX operators for the expressions in symbolic dimensions. Dimensions are not negative, so Div rounds down.
_DIM_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_DIM_FUNCTIONS = {"floordiv": "Div", "mod": "Mod", "max": "Max", "min": "Min"}


def make_int64_vector(*values: int) -> np.ndarray:
    """Returns `values` in the form that ONNX requires for axes, indices and shapes."""
    return np.array(values, np.int64)


def get_element_type(dtype: Any) -> int:
    """Returns the `onnx.TensorProto` data type for a NumPy `dtype`."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_value_info(name: str, spec: Any) -> onnx.ValueInfoProto:
    """Declares an input or an output with `spec.shape` and `spec.dtype`."""
    shape = [dim if isinstance(dim, int) else str(dim) for dim in spec.shape]
    return helper.make_tensor_value_info(name, get_element_type(spec.dtype), shape)


class GraphBuilder:
    """Accumulates the nodes and the deduplicated constants of one graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._top_level_nodes = self.nodes
        self._dim_tensors: dict[str, Value] = {}
        self._name_count = 0

    def make_unique_name(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}_{self._name_count}"

    def register_value(self, value: Value) -> str:
        """Returns the tensor name of `value`, after adding it as an initialiser if it is a constant."""
        if isinstance(value, str):
            return value
        name = f"constant_{npz.compute_fingerprint(value)}"
        self._constants.setdefault(name, value)
        return name

    def add_node(self, op_type: str, *inputs: Value, output_name: str | None = None, **attributes: Any) -> str:
        """Adds a node with one output, and returns the name of that output."""
        output_name = output_name or self.make_unique_name(op_type)
        input_names = [self.register_value(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    @contextlib.contextmanager
    def redirect_nodes(self, nodes: list[onnx.NodeProto]) -> Iterator[None]:
        """Appends new nodes to `nodes` inside the context, as for the body of a loop."""
        previous_nodes, self.nodes = self.nodes, nodes
        try:
            yield
        finally:
            self.nodes = previous_nodes

    def bind_symbolic_dims(self, input_name: str, shape: Sequence[Dim]) -> None:
        """Defines the symbols in an input's `shape`. Each dimension must be a symbol or a multiple, such as 32*rows."""
        for axis, dim in enumerate(shape):
            if isinstance(dim, int):
                continue
            length = self.add_node("Shape", input_name, start=axis, end=axis + 1)
            self._dim_tensors[str(dim)] = length
            factor, _, symbol = str(dim).rpartition("*")
            if factor:
                self._dim_tensors[symbol] = self.add_node("Div", length, make_int64_vector(int(factor)))

    def evaluate_dim(self, dim: Dim) -> Value:
        """Returns `dim` as an int64 tensor of shape (1,)."""
        if isinstance(dim, int | np.integer):
            return make_int64_vector(int(dim))
        expression = str(dim)
        if expression not in self._dim_tensors:
            syntax_tree = ast.parse(expression.replace("^", "**"), mode="eval").body
            # The result is cached, so it must be in scope for every loop body.
            with self.redirect_nodes(self._top_level_nodes):
                self._dim_tensors[expression] = self._evaluate_expression(syntax_tree)
        return self._dim_tensors[expression]

    def _evaluate_expression(self, term: ast.expr) -> Value:
        if isinstance(term, ast.Name):
            return self._dim_tensors[term.id]
        if isinstance(term, ast.BinOp):
            operands = self._evaluate_expression(term.left), self._evaluate_expression(term.right)
            return self.add_node(_DIM_OPERATORS[type(term.op)], *operands)
        if isinstance(term, ast.UnaryOp):
            return self.add_node("Neg", self._evaluate_expression(term.operand))
        if isinstance(term, ast.Call):
            return self.add_node(_DIM_FUNCTIONS[ast.unparse(term.func)], *map(self._evaluate_expression, term.args))
        return make_int64_vector(ast.literal_eval(term))

    def evaluate_dims(self, dims: Sequence[Dim]) -> Value:
        """Returns `dims` as an int64 vector."""
        return self.concatenate([self.evaluate_dim(dim) for dim in dims]) if len(dims) else make_int64_vector()

    def concatenate(self, parts: Sequence[Value], axis: int = 0) -> Value:
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.concatenate(parts, axis)
        return self.add_node("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def cast(self, x: Value, source_dtype: Any, target_dtype: Any) -> Value:
        if np.dtype(source_dtype) == np.dtype(target_dtype):
            return x
        return self.add_node("Cast", x, to=get_element_type(target_dtype))

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        if list(permutation) == sorted(permutation):
            return x
        if isinstance(x, np.ndarray):
            return x.transpose(permutation)
        return self.add_node("Transpose", x, perm=list(map(int, permutation)))

    def reshape(self, x: Value, source_shape: Sequence[Dim], target_shape: Sequence[Dim]) -> Value:
        if tuple(source_shape) == tuple(target_shape):
            return x
        if isinstance(x, np.ndarray):
            return x.reshape(target_shape)
        if sum(not isinstance(dim, int) for dim in target_shape) == 1:
            # More runtimes support a constant shape, so a single symbolic dimension is inferred.
            constant_shape = make_int64_vector(*(dim if isinstance(dim, int) else -1 for dim in target_shape))
            return self.add_node("Reshape", x, constant_shape)
        return self.add_node("Reshape", x, self.evaluate_dims(target_shape), allowzero=1)

    def build_graph(
        self, graph_name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """Returns the graph, without the nodes and the constants on which no output depends."""
        live_names = {output.name for output in outputs}
        live_nodes = []
        for node in reversed(self.nodes):
            if not live_names.isdisjoint(node.output):
                live_nodes.append(node)
                live_names.update(_iterate_input_names(node))
        initialisers = [
            numpy_helper.from_array(value, name) for name, value in self._constants.items() if name in live_names
        ]
        return helper.make_graph(live_nodes[::-1], graph_name, inputs, outputs, initialisers)


def _iterate_input_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yields the names of the tensors that `node` or a node of its subgraphs reads."""
    yield from node.input
    for attribute in node.attribute:
        for subgraph_node in attribute.g.node:
            yield from _iterate_input_names(subgraph_node)
