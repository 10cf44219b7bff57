"""Adapters through which training, feature extraction and the recogniser call any Linen or NNX module."""

import dataclasses
import inspect
import sys
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from mlf_kelm_jax.errors import InputError

# The conventional names of the argument that sets a module's mode, each with its value during training.
_TRAINING_MODE_VALUES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
# `np.dtype.isbuiltin` of a dtype that another package defines, such as bfloat16.
_USER_DEFINED_DTYPE = 2


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Static:
    """Passes any value through `jit` as a constant. An unhashable value, such as a list, is compared by identity."""

    value: Any

    def _get_comparison_key(self) -> Any:
        try:
            hash(self.value)
        except TypeError:
            return id(self.value)
        return type(self.value), self.value

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return False
        return other.value is self.value or other._get_comparison_key() == self._get_comparison_key()


@dataclasses.dataclass(frozen=True)
class NnxGraph:
    """The graph definition of an NNX module, without its state."""

    definition: Any


def wrap_static_leaves(tree: Any) -> Any:
    """Wraps each leaf that is not an array in `Static`, so that `tree` can be an argument of a jitted function."""
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, np.ndarray | jax.Array) else Static(leaf), tree)


def unwrap_static_leaves(tree: Any) -> Any:
    """Inverts `wrap_static_leaves`."""

    def is_static(node: Any) -> bool:
        return isinstance(node, Static)

    return jax.tree.map(lambda leaf: leaf.value if is_static(leaf) else leaf, tree, is_leaf=is_static)


def format_key_path(path: tuple[Any, ...]) -> str:
    """Formats the key path of a pytree leaf as "outer/inner"."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def to_numpy(value: Any) -> np.ndarray:
    """Returns `value` in a built-in NumPy dtype, for saving or hashing. bfloat16 becomes float32 without loss."""
    value = np.asarray(value)
    return value.astype(np.float32) if value.dtype.isbuiltin == _USER_DEFINED_DTYPE else value


def get_mode_kwargs(module: Any, *, training: bool, axis_name: str | None = None) -> dict[str, Any]:
    """Returns the keyword arguments that select training or inference, limited to those of `module.__call__`."""
    kwargs: dict[str, Any] = {name: value == training for name, value in _TRAINING_MODE_VALUES.items()}
    kwargs["axis_name"] = axis_name
    parameter_names = inspect.signature(module.__call__).parameters if callable(module) else ()
    return {name: value for name, value in kwargs.items() if name in parameter_names}


def add_inference_kwargs(module: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Adds the inference-mode arguments that `kwargs` lacks, unless it selects a `method` other than `__call__`."""
    return kwargs if "method" in kwargs else get_mode_kwargs(module, training=False) | kwargs


def require_linen(module: Any, purpose: str, alternative: str = "") -> None:
    """Raises `InputError` unless `module` is a Linen module instance. `purpose` and `alternative` word the message."""
    if not isinstance(module, nn.Module):
        actual = f"the class {module.__name__}" if isinstance(module, type) else f"a {type(module).__name__}"
        raise InputError(f"{purpose} needs an instance of a flax.linen.Module{alternative}, not {actual}.")


def is_nnx(module: Any) -> bool:
    """Returns whether `module` is an NNX module, without the cost of importing NNX."""
    return "flax.nnx" in sys.modules and isinstance(module, sys.modules["flax.nnx"].Module)


def split_module(module: Any, variables: Any) -> tuple[nn.Module | NnxGraph, Any]:
    """Returns a module's static part and its arrays. An NNX module is cloned in inference mode, and holds its own."""
    if is_nnx(module):
        from flax import nnx

        if variables is not None:
            raise InputError("An NNX module holds its own variables, so give None for the variables argument.")
        clone = nnx.clone(module)
        clone.eval()
        nnx.pop(clone, nnx.Intermediate)
        definition, state = nnx.split(clone)
        return NnxGraph(definition), state
    if not isinstance(module, NnxGraph):
        require_linen(module, "Feature extraction", " or of an NNX module")
        if not isinstance(variables, Mapping):
            raise InputError(f"variables must be the dict that the module's init returns, not {type(variables)}.")
    return module, variables


def apply_module(
    module: Any, variables: Any, images: jax.Array, collection: str, kwargs: Any
) -> tuple[Any, dict[str, Any]]:
    """Runs `module` in inference mode. Returns its output, and the values sown to `collection` by "outer/inner" key."""
    module, variables = split_module(module, variables)
    if isinstance(module, NnxGraph):
        from flax import nnx

        merged_module = nnx.merge(module.definition, variables, copy=True)
        variable_type = nnx.variable_type_from_name(collection, allow_register=True)
        output, state = nnx.capture(merged_module, variable_type)(images, **add_inference_kwargs(merged_module, kwargs))
        return output, {"/".join(map(str, path)): variable.get_value() for path, variable in nnx.to_flat_state(state)}
    # `init` returns the values that it sowed among the variables, and `sow` would append to those.
    variables = {name: value for name, value in variables.items() if name != collection}
    output, state = module.apply(variables, images, mutable=[collection], **add_inference_kwargs(module, kwargs))
    return output, traverse_util.flatten_dict(dict(state.get(collection, {})), sep="/")
