import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

import experiments
from experiments.bench import cases, processes


@pytest.fixture(autouse=True)
def set_python_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(experiments.__file__).parents[1]), prepend=os.pathsep)


def get_worker_environment(task, stage):
    with mock.patch.object(subprocess, "run", return_value=subprocess.CompletedProcess([], 1, "", "")) as run:
        processes.run_worker(task, {"stage": stage}, None)
    return run.call_args.kwargs["env"]


@pytest.mark.slow
def test_run_worker_returns_measurement():
    assert processes.run_worker("measure", {"stage": "pooling", "n": 2, "method": cases.PACKAGE}, None)["items"] == 2


@pytest.mark.slow
def test_run_worker_returns_exception_as_failure():
    actual = processes.run_worker("measure", {"stage": "absent", "method": cases.PACKAGE}, None)
    assert actual["failure"] == "KeyError: 'absent'"
    assert "Traceback" in actual["stderr"]


def test_run_worker_returns_timeout_as_failure():
    assert processes.run_worker("describe", {}, 0.01) == {"failure": "stopped after 0 s"}


def test_run_worker_disables_compilation_cache():
    assert get_worker_environment("measure", "fit")["JAX_ENABLE_COMPILATION_CACHE"] == "false"


def test_run_worker_forces_cpu_only_for_cpu_references(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert get_worker_environment("prepare", "features")["JAX_PLATFORMS"] == "cpu"
    assert "JAX_PLATFORMS" not in get_worker_environment("measure", "features")
