"""Runs a task of `worker` in a subprocess, and turns a crash or a timeout into a result."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.bench import cases

# A longer error message is truncated in its row.
_MAX_FAILURE_LENGTH = 300
# JAX prints this line after the exception that ended a process.
_JAX_TRACEBACK_NOTICE = re.compile(r"^(-+|For simplicity, JAX has removed.*)$", re.MULTILINE)


def run_worker(task: str, case: cases.Case, timeout: float | None) -> dict[str, Any]:
    """Returns the task's result. If the process fails, returns a one-line "failure" and its "stderr"."""
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory) / "result.json"
        command = [sys.executable, "-m", "experiments.bench.worker", task, json.dumps(case), str(result_path)]
        environment = _make_environment(task, case, directory)
        try:
            process = subprocess.run(command, env=environment, capture_output=True, errors="replace", timeout=timeout)
        except subprocess.TimeoutExpired:
            return {"failure": f"stopped after {timeout:.0f} s"}
        if process.returncode == 0:
            return json.loads(result_path.read_bytes())
    return {"failure": _describe_failure(process), "stderr": process.stderr}


def _make_environment(task: str, case: cases.Case, temporary_directory: str) -> dict[str, str]:
    # The peers get OpenBLAS's default threading.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    # A cold time includes compilation.
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    # A peer shares the GPU's memory with JAX.
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # A worker that is killed cannot delete its own temporary files.
    environment["TMPDIR"] = temporary_directory
    if task == "prepare" and case["stage"] in cases.CPU_VERIFIED_STAGES:
        environment["JAX_PLATFORMS"] = "cpu"
    return environment


def _describe_failure(process: subprocess.CompletedProcess[str]) -> str:
    if process.returncode < 0:
        return f"killed by {signal.Signals(-process.returncode).name}"
    last_line = _JAX_TRACEBACK_NOTICE.sub("", process.stderr).strip().rpartition("\n")[2]
    message = last_line.removeprefix("mlf_kelm_jax.errors.")[:_MAX_FAILURE_LENGTH]
    return message or f"exited with status {process.returncode}"
