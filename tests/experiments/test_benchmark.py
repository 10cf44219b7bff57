import itertools
import json
from pathlib import Path
from unittest import mock

import pytest

from experiments import benchmark
from experiments.bench import (
    cases,
    processes,
    runner,
    speedup_plot,
    stages,
    synthetic_data,
    timing,
    verification,
    worker,
)
from helpers import command

MODEL = Path(__file__).parents[1] / "models/format_1.npz"
MACHINE = {"device": {"kind": "cpu", "count": 1, "cpu_cores": 2}, "versions": {}, "matrix_rate": 1e9}
MEASUREMENT = {"cold_seconds": 2, "warm_seconds": 1, "peak_host_gib": 1, "peak_device_gib": None}
FEATURE_FLAGS = ("--stages=features", "--peers=", "--feature_images=1,2,3")


@pytest.fixture
def in_process_workers(monkeypatch):
    monkeypatch.setattr(processes, "run_worker", lambda task, case, timeout: worker.TASKS[task](case))
    monkeypatch.setattr(timing, "_MIN_WARM_SECONDS", 0)
    monkeypatch.setattr(worker, "_CPU_MATRIX_SIZE", 64)


def mock_workers(monkeypatch, measurements=None, preparations=None):
    """Makes the workers return, or raise, the given values in order, and returns the mock of `run_worker`."""
    tasks = {
        "describe": mock.Mock(return_value=MACHINE),
        "prepare": mock.Mock(side_effect=preparations or itertools.repeat({})),
        "measure": mock.Mock(side_effect=measurements or itertools.repeat(MEASUREMENT)),
    }
    run_worker = mock.Mock(side_effect=lambda task, case, timeout: tasks[task]())
    monkeypatch.setattr(processes, "run_worker", run_worker)
    monkeypatch.setattr(speedup_plot, "save_plot", mock.Mock())
    return run_worker


def run_benchmark(workdir, *flags):
    command.call_main(benchmark.main, *flags, f"--workdir={workdir}")
    return json.loads((workdir / "benchmark.json").read_bytes())["rows"]


def read_report(workdir):
    return (workdir / "benchmark.md").read_text(encoding="utf-8")


@pytest.mark.usefixtures("in_process_workers")
def test_benchmark_fit_on_cnn_features_writes_rows_report_and_plot(tmp_path):
    rows = run_benchmark(tmp_path, f"--models={MODEL}", "--stages=fit", "--rows=150", "--peers=scikit-learn")

    assert [row["case"]["method"] for row in rows] == [cases.PACKAGE, "scikit-learn"]
    for row in rows:
        assert 0 < row["error"] < 0.005
        assert 0.05 < row["peak_host_gib"] < 50
        assert {"cold_seconds", "warm_seconds", "share_of_matrix_rate"} <= set(row)
    assert "Data: synthetic signs" in read_report(tmp_path)
    assert (tmp_path / "benchmark.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_workers")
def test_benchmark_accelerator_flags_verify_every_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(speedup_plot, "save_plot", mock.Mock())
    monkeypatch.setattr(cases, "_SCENE_COUNT", 1)
    monkeypatch.setattr(verification, "_PROBE_IMAGE_COUNT", 4)
    monkeypatch.setattr(stages, "_NYSTROM_CENTRE_COUNT", 50)
    monkeypatch.setattr(synthetic_data, "_FRAMES_PER_TRACK", 2)
    small_recipe = "--widths=4,4,4", "--epochs=1", "--notransformer", "--optimizer=adamw", "--centres=50"
    monkeypatch.setattr(stages, "_RECIPE_FLAGS", (*stages._RECIPE_FLAGS, *small_recipe))
    small_sizes = [f"--{name}=300x40" for name in ("rows", "selection_rows", "stream_rows", "elm_rows")]
    small_sizes += ["--batch_sizes=4", "--training_images=4", "--feature_images=4", "--recipe_images=300"]

    rows = run_benchmark(tmp_path, "--flagfile=accelerator.flags", *small_sizes, "--peers=", "--time_budget=9999")

    *verified_rows, recipe_row = rows
    expected_stages = ["training", "features", *["fit"] * 4, "selection", "streaming", "elm", "scenes"]
    assert [row["case"]["stage"] for row in verified_rows] == expected_stages
    assert all(row["error"] < 0.005 for row in verified_rows)
    assert [row["note"].split()[0] for row in verified_rows[4:6]] == ["solve", "cg"]
    assert verified_rows[-1]["note"] == "4 signs"
    assert "synthetic" in recipe_row["note"]
    assert "0 of 11 cases failed" in read_report(tmp_path)
    assert str(tmp_path) not in read_report(tmp_path)


def test_benchmark_continues_after_failed_preparation(tmp_path, monkeypatch):
    mock_workers(monkeypatch, preparations=[{}, {"failure": "killed by SIGKILL"}, {}])
    rows = run_benchmark(tmp_path, *FEATURE_FLAGS)
    assert [row.get("failure") for row in rows] == [None, "killed by SIGKILL", None]


def test_benchmark_stops_on_invalid_input(tmp_path, monkeypatch):
    mock_workers(monkeypatch, preparations=[{"failure": "InputError: no such model"}])
    with pytest.raises(SystemExit, match=r"^Error: no such model"):
        run_benchmark(tmp_path, *FEATURE_FLAGS)


def test_benchmark_resume_measures_only_missing_rows(tmp_path, monkeypatch):
    mock_workers(monkeypatch, [{"failure": "first run"}, KeyboardInterrupt])
    with pytest.raises(SystemExit, match="--resume"):
        run_benchmark(tmp_path, *FEATURE_FLAGS)
    assert "first run" in read_report(tmp_path)

    mock_workers(monkeypatch)
    rows = run_benchmark(tmp_path, *FEATURE_FLAGS, "--resume")
    assert [row.get("failure") for row in rows] == ["first run", None, None]


def test_benchmark_resume_rejects_changed_gamma(tmp_path, monkeypatch):
    mock_workers(monkeypatch)
    run_benchmark(tmp_path, *FEATURE_FLAGS, "--feature_images=1")
    with pytest.raises(SystemExit, match=r"--gamma=0\.3, not 1\.0"):
        run_benchmark(tmp_path, *FEATURE_FLAGS, "--resume", "--gamma=1")


def test_benchmark_time_budget_limits_timeouts_and_defers_cases(tmp_path, monkeypatch):
    run_worker = mock_workers(monkeypatch)
    # Each worker takes 25 s of a mock clock.
    monkeypatch.setattr(runner, "time", mock.Mock(monotonic=lambda: 25 * run_worker.call_count))

    rows = run_benchmark(tmp_path, *FEATURE_FLAGS, "--time_budget=90")

    assert [call.args[2] for call in run_worker.call_args_list] == pytest.approx([30, 30, 30, 15])
    assert ["time budget" in row.get("failure", "") for row in rows] == [False, True, True]
    assert "0 of 3 cases failed or were incorrect, and 2 were skipped" in read_report(tmp_path)
    resumed_rows = run_benchmark(tmp_path, *FEATURE_FLAGS, "--resume")
    assert [row.get("failure") for row in resumed_rows] == [None] * 3
