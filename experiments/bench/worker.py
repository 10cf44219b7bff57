"""Runs one task of the benchmark: `python -m experiments.bench.worker TASK CASE_JSON RESULT_PATH`."""

import importlib.metadata
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.bench import cases, inputs, stages, timing, verification
from experiments.bench.cases import Case
from experiments.reporting import machine
from mlf_kelm_jax import recognizer
from mlf_kelm_jax._base import dtypes
from mlf_kelm_jax._io import atomic

# The size of the square matrices whose float32 product measures the device's matrix rate.
_CPU_MATRIX_SIZE = 2048
_ACCELERATOR_MATRIX_SIZE = 8192
_PEER_DISTRIBUTIONS = ("scikit-learn", "himalaya", "torch", "onnxruntime")


def describe_machine(_: Case) -> dict[str, Any]:
    """Returns the device, the library versions, and the device's float32 "matrix_rate" in flops per second."""
    size = _CPU_MATRIX_SIZE if jax.default_backend() == "cpu" else _ACCELERATOR_MATRIX_SIZE
    matrix = jax.device_put(np.random.default_rng(0).random((size, size), np.float32))
    multiply = jax.jit(dtypes.matmul)
    seconds = timing.time_workload(stages.Workload(lambda: multiply(matrix, matrix), {}))["warm_seconds"]
    description = machine.describe_machine()
    for name in _PEER_DISTRIBUTIONS:
        if distribution := next(iter(importlib.metadata.distributions(name=name)), None):
            description["versions"][name] = distribution.version
    return description | {"matrix_rate": 2 * size**3 / seconds}


def prepare_inputs(case: Case) -> dict[str, Any]:
    """Caches the inputs and the reference of `case`, so that computing them affects no measurement."""
    stage = case["stage"]
    if stage in ("fit", "selection", "streaming", "elm"):
        problem = inputs.load_problem(case)
        if stage == "fit":
            verification.load_float64_scores(case, problem)
    elif stage in cases.CPU_VERIFIED_STAGES and case.get("verify"):
        verification.save_cpu_output(case)
    elif stage == "scenes":
        inputs.load_scenes(case)
    else:
        inputs.load_dataset(case, recognizer.load(case["model"]).image_format)
    return {}


def measure_case(case: Case) -> dict[str, Any]:
    """Returns the fields of the row of `case`."""
    is_peer = case["method"] != cases.PACKAGE
    fields = timing.time_workload(stages.make_workload(case), is_peer=is_peer)
    if case["stage"] in cases.CPU_VERIFIED_STAGES and case.get("verify") and not is_peer:
        fields |= verification.compare_with_cpu(case)
    return fields


TASKS: dict[str, Callable[[Case], dict[str, Any]]] = {
    "describe": describe_machine,
    "prepare": prepare_inputs,
    "measure": measure_case,
}

if __name__ == "__main__":
    task, case_json, result_path = sys.argv[1:]
    atomic.write_json(Path(result_path), TASKS[task](json.loads(case_json)))
