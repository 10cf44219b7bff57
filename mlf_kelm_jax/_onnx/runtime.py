"""Runs an ONNX model on the CPU."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from mlf_kelm_jax.errors import InputError

_LOG_SEVERITY_FATAL = 4


def load_model(model_bytes: bytes) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Returns a serialised model as a function from its single input to its outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_SEVERITY_FATAL
    try:
        session = onnxruntime.InferenceSession(model_bytes, options, providers=["CPUExecutionProvider"])
    except (runtime_errors.Fail, runtime_errors.InvalidGraph, runtime_errors.NotImplemented) as error:
        # The usual cause is an operator that ONNX Runtime does not implement for a dtype.
        raise InputError(f"ONNX Runtime cannot run this model, so it is not exported: {error}") from error
    input_name = session.get_inputs()[0].name
    output_names = [output.name for output in session.get_outputs()]

    def run_model(input_array: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(output_names, session.run(output_names, {input_name: input_array}), strict=True))

    return run_model
