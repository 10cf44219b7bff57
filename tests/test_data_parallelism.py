"""Training, feature extraction and the solvers give the same results on any number of devices and processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlf_kelm_jax

pytestmark = pytest.mark.slow

JOB_SCRIPT = Path(__file__).parent / "helpers/parallel_job.py"
RESULT_NAMES = ("cnn_weights", "custom_weights", "features", "nystrom_scores", "exact_scores")


def run_jobs(output_directory, *job_arguments):
    """Runs one process per argument list, concurrently, and returns their results."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(mlf_kelm_jax.__file__).parents[1])}
    result_paths = [output_directory / f"{index}.npz" for index in range(len(job_arguments))]
    processes = [
        subprocess.Popen([sys.executable, JOB_SCRIPT, path, *arguments], env=environment)
        for path, arguments in zip(result_paths, job_arguments, strict=True)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [dict(np.load(path)) for path in result_paths]


@pytest.fixture(scope="module")
def results_by_device_count(tmp_path_factory):
    one_device, four_devices = run_jobs(tmp_path_factory.mktemp("devices"), ["1"], ["4"])
    return {1: one_device, 4: four_devices}


def assert_results_close(actual, expected, names):
    for name in names:
        assert np.linalg.norm(actual[name] - expected[name]) < 1e-3 * np.linalg.norm(expected[name]), name


def test_four_devices_in_caller_mesh_match_one_device(results_by_device_count):
    actual, expected = results_by_device_count[4], results_by_device_count[1]
    assert (actual["device_count"], expected["device_count"]) == (4, 1)
    assert_results_close(actual, expected, (*RESULT_NAMES, "recognizer_scores"))


def test_kernel_matrix_is_sharded_evenly(results_by_device_count):
    # The lower triangle of 16 x 16 tiles, each of 32 x 32 float32 values.
    total_bytes = 4 * 32**2 * (16 * 17 // 2)
    assert results_by_device_count[1]["tile_bytes"].tolist() == [total_bytes]
    assert results_by_device_count[4]["tile_bytes"].tolist() == [total_bytes // 4] * 4


def test_two_processes_match_one_process(results_by_device_count, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    for actual in run_jobs(tmp_path, ["1", address, "2", "0"], ["1", address, "2", "1"]):
        assert actual["device_count"] == 2
        assert_results_close(actual, results_by_device_count[1], RESULT_NAMES)
