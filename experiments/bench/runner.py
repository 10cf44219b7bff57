"""Measures the benchmark's cases within its time budget, and saves the results after each."""

import json
import logging
import time
from pathlib import Path
from typing import Any

from experiments import work_directory
from experiments.bench import cases, comparison, processes, speedup_plot, summary
from experiments.bench.cases import Case, Options
from experiments.bench.comparison import Row
from mlf_kelm_jax._io import atomic
from mlf_kelm_jax.errors import InputError

# The fraction of --time_budget that one process may use, so that a case that hangs leaves time for the others.
_MAX_BUDGET_FRACTION = 1 / 3
_BUDGET_FAILURE = f"{comparison.SKIPPED_PREFIX}the time budget was spent"
_INPUT_ERROR_PREFIX = "InputError: "
_log = logging.getLogger(__name__)


def run_benchmark(options: Options) -> str:
    """Measures every case that `options` select, and returns the report."""
    workdir = Path(options["workdir"]).expanduser()
    case_groups = cases.plan_case_groups(options)
    with work_directory.acquire_lock(workdir):
        results = _measure_groups(case_groups, options, workdir)
    return f"{summary.format_report(results)}\nbenchmark.json, benchmark.md and benchmark.png are in {workdir}"


def _measure_groups(case_groups: list[list[Case]], options: Options, workdir: Path) -> dict[str, Any]:
    start_time = time.monotonic()

    def run_task(task: str, case: Case, timeout: float | None = None) -> dict[str, Any]:
        if (budget := options["time_budget"]) is None:
            return processes.run_worker(task, case, timeout)
        remaining_seconds = budget - (time.monotonic() - start_time)
        if remaining_seconds <= 0:
            return {"failure": _BUDGET_FAILURE}
        timeout = min(timeout or budget, budget * _MAX_BUDGET_FRACTION, remaining_seconds)
        fields = processes.run_worker(task, case, timeout)
        was_cut_short = "failure" in fields and time.monotonic() - start_time >= budget
        return {"failure": _BUDGET_FAILURE} if was_cut_short else fields

    rows = _load_rows(workdir / "benchmark.json", options) if options["resume"] else []
    if not rows and not case_groups:
        raise InputError(f"--stages={','.join(options['stages'])} and the size flags select no case.")
    # This process never initialises JAX's backend, so that each worker has all of the device's memory.
    machine = run_task("describe", {})
    if "failure" in machine:
        raise InputError(f"Cannot measure the device: {machine['failure']}")
    results = machine | {"flags": options, "rows": rows}

    for group in case_groups:
        pending_cases = [case for case in group if all(row["case"] != case for row in rows)]
        if not pending_cases:
            continue
        preparation = run_task("prepare", group[0])
        if preparation.get("failure", "").startswith(_INPUT_ERROR_PREFIX):
            raise InputError(preparation["failure"].removeprefix(_INPUT_ERROR_PREFIX))
        for case in pending_cases:
            timeout = None if case["method"] == cases.PACKAGE else options["timeout"]
            fields = preparation if "failure" in preparation else run_task("measure", case, timeout)
            row: Row = {"case": case, **fields}
            if "flops" in row:
                row["share_of_matrix_rate"] = row["flops"] / comparison.get_best_seconds(row) / machine["matrix_rate"]
            _log.info("%s", " | ".join(summary.format_cells(row, [])))
            rows.append(row)
            if not comparison.is_skipped(row):
                _save_results(results, workdir, start_time)
    _save_results(results, workdir, start_time)
    return results


def _load_rows(path: Path, options: Options) -> list[Row]:
    """Returns the rows of an earlier run, without the skipped ones."""
    rows = json.loads(path.read_bytes())["rows"] if path.exists() else []
    for name in ("data_dir", "gamma", "c"):
        if rows and (saved_value := rows[0]["case"][name]) != options[name]:
            raise InputError(
                f"{path} was measured with --{name}={saved_value}, not {options[name]}. "
                "Use another --workdir, or drop --resume."
            )
    return [row for row in rows if not comparison.is_skipped(row)]


def _save_results(results: dict[str, Any], workdir: Path, start_time: float) -> None:
    """Updates the derived fields of `results`, and writes all three files, so that none is left from an older run."""
    rows = results["rows"]
    rows.sort(key=lambda row: cases.get_sort_key(row["case"]))
    results["data"] = " and ".join(dict.fromkeys(cases.describe_data(row["case"]) for row in rows))
    results["elapsed_seconds"] = time.monotonic() - start_time
    atomic.write_json(workdir / "benchmark.json", results)
    atomic.write_text(workdir / "benchmark.md", summary.format_report(results))
    speedup_plot.save_plot(results, workdir / "benchmark.png")
