"""Uses clusters whose workers are threads. tests/cli/test_scene_search.py kills a worker process."""

import os
import socket

import dask
import pytest

import mlf_kelm_jax
from helpers import cluster
from mlf_kelm_jax._base import dask_executor
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def executor():
    with (
        cluster.start_cluster(processes=False) as local_cluster,
        dask_executor.connect(local_cluster.scheduler_address) as connected_executor,
    ):
        yield connected_executor


def test_run_orders_results_bounds_tasks_and_sends_context_once(executor, monkeypatch):
    monkeypatch.setattr(cluster.CountedContext, "pickle_count", 0)
    results, pending_counts = [], []

    def generate_batches():
        for index in range(40):
            pending_counts.append(index - len(results) // 4)
            yield [2 * index, 2 * index + 1]

    executor.run(cluster.report_items, cluster.CountedContext(), generate_batches(), lambda item: [], results.append)
    assert results == [sign * item for item in range(80) for sign in (1, -1)]
    assert max(pending_counts) < 2 * dask_executor._MAX_TASKS_PER_THREAD
    assert cluster.CountedContext.pickle_count == 1


def test_run_rejects_path_that_worker_lacks(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "_check_shareable", lambda path: True)
    with pytest.raises(InputError, match=r"cannot access .*missing"):
        executor.run(cluster.report_items, None, [[1]], lambda item: [tmp_path / "missing"], print)


def test_run_rejects_pipe(executor, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is not a regular file"):
        executor.run(cluster.report_items, None, [[1]], lambda item: [tmp_path / "pipe"], print)


def test_version_check_rejects_other_release(monkeypatch):
    check_version = dask_executor._make_version_check()
    monkeypatch.setattr(mlf_kelm_jax, "__version__", "0.1.0")
    with pytest.raises(InputError, match=r"A worker has mlf-kelm-jax 0\.1\.0"):
        check_version()


def test_connect_reports_unreachable_scheduler():
    with socket.socket() as unused_socket, dask.config.set({"distributed.comm.timeouts.connect": "100ms"}):
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        with pytest.raises(InputError, match="Cannot connect to --scheduler="), dask_executor.connect(address):
            pass


def test_run_reports_lost_scheduler():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        cluster.start_cluster(processes=False) as local_cluster,
        dask_executor.connect(local_cluster.scheduler_address) as executor,
        pytest.raises(InputError, match="was lost"),
    ):
        executor.run(cluster.report_items, None, [[1]] * 40, lambda item: [], lambda result: local_cluster.close())
