"""A fitted kernel ELM as named arrays, for model files and caches."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mlf_kelm_jax import kernels
from mlf_kelm_jax._solvers.solution import UNKNOWN, Record, State
from mlf_kelm_jax.errors import InputError

# These tables are the file format. Each maps a saved key, which never changes, to the field of `State` that holds it.
REQUIRED_KEYS = {
    "centres": "centres",
    "mean": "mean",
    "norms": "norms",
    "gamma": "gamma",
    "alpha": "alpha",
    "alpha_low": "alpha_low",
    "total": "total",
    "needs_float64": "needs_float64",
    "residual": "residual",
    "status": "status",
}
# Model formats 1 and 2 lack these, and `centres_low` is saved only for a state that has it.
OPTIONAL_KEYS = {"centres_low": "centres_low", "is_regression": "is_regression"}
# The fields of `Record`. Formats 1 and 2 lack them too, and "kernel", since theirs is the RBF kernel.
RECORD_KEYS = {"method": "method", "precision": "precision", "steps": "steps"}
KERNEL_KEY = "kernel"


def to_arrays(state: State) -> dict[str, np.ndarray]:
    """Returns plain arrays that `from_arrays` turns into the same state, for `np.savez` and the like.

    Example:
      >>> from mlf_kelm_jax import kelm
      >>> arrays = kelm.to_arrays(kelm.fit([[0.0], [1.0]], [0, 1], gamma=1.0, c=100.0))
      >>> kelm.predict(kelm.from_arrays(arrays), [[0.9]]).tolist()
      [1]
    """
    if kernels.BY_NAME.get(state.kernel.name) != state.kernel:
        raise InputError(f"A state with the custom {state.kernel} cannot be saved, since a model file holds no code.")
    values = {key: getattr(state, field) for key, field in (REQUIRED_KEYS | OPTIONAL_KEYS).items()}
    values |= {key: getattr(state.record, field) for key, field in RECORD_KEYS.items()}
    values[KERNEL_KEY] = state.kernel.name
    return {key: np.asarray(value) for key, value in values.items() if value is not None}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> State:
    """Returns the state that `to_arrays` was called on, in this or an earlier release.

    Raises:
      InputError: if an array is missing, or the kernel is not one of this release.
    """
    if missing_keys := [key for key in REQUIRED_KEYS if key not in arrays]:
        raise InputError(f"The kernel ELM's arrays are incomplete: they lack {', '.join(missing_keys)}.")
    kernel_name = str(arrays.get(KERNEL_KEY, kernels.RBF.name))
    if kernel_name not in kernels.BY_NAME:
        raise InputError(f"This release has no kernel named {kernel_name!r}. Upgrade mlf-kelm-jax.")
    fields: dict[str, Any] = {
        field: arrays[key] for key, field in (REQUIRED_KEYS | OPTIONAL_KEYS).items() if key in arrays
    }
    saved = {field: arrays.get(key, getattr(UNKNOWN, field)) for key, field in RECORD_KEYS.items()}
    record = Record(str(saved["method"]), str(saved["precision"]), saved["steps"])
    return jax.device_put(State(**fields, kernel=kernels.BY_NAME[kernel_name], record=record))


def describe_solve(state: State) -> dict[str, str | int]:
    """Returns the method, the precision and the step count of a state's solve, as JSON values."""
    return {"method": state.record.method, "precision": state.record.precision, "steps": int(state.record.steps)}
