"""Formats a benchmark's results as Markdown that contains no directory names, so that it can be shared."""

import re
from typing import Any

from experiments.bench import cases, comparison
from experiments.bench.comparison import Row
from experiments.reporting import markdown

_HEADER = (
    "Stage",
    "n",
    "d",
    "Method",
    "Cold (s)",
    "Warm (s)",
    "Speedup, cold",
    "Speedup, warm",
    "Items/s",
    "Peak (GiB)",
    "Matrix rate (%)",
    "Error (%)",
    "Notes",
)
# The directories of an absolute POSIX or Windows path, or of one under "~". A directory name may contain spaces.
_DIRECTORY_PATTERN = re.compile(r"(?<![\w.])(?:[A-Za-z]:|~)?[\\/](?:[^\\/:'\"\n]*[\\/])+")


def format_report(results: dict[str, Any]) -> str:
    """Returns the machine's description, the table of all rows, and the definitions of its columns."""
    device, rows, options = results["device"], results["rows"], results["flags"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    skipped_count = sum(map(comparison.is_skipped, rows))
    failure_count = sum(not comparison.is_correct(row) for row in rows) - skipped_count
    table = markdown.format_table(_HEADER, (format_cells(row, comparison.find_peer_rows(row, rows)) for row in rows))
    lines = [
        "# Benchmark",
        "",
        f"- Data: {results['data']}. The fits use gamma = {options['gamma']:g} and C = {options['c']:g}.",
        f"- Device: {device['count']} x {markdown.escape(device['kind'])} with {device['cpu_cores']} CPU cores. "
        f"Its float32 matrix rate is {results['matrix_rate'] / 1e9:,.0f} GFLOP/s.",
        f"- Versions: {markdown.escape(versions)}.",
        f"- {failure_count} of {len(rows)} cases failed or were incorrect, and {skipped_count} were skipped. "
        f"The command took {results['elapsed_seconds']:,.0f} s.",
        "",
        table,
        "",
        "Cold is the first call, with compilation. Warm is the median of later calls. A speedup is the time of the",
        "fastest correct peer over this package's. The error is the relative norm of the difference from float64 for",
        "a solver, and from the CPU for a network. A result is incorrect if its error exceeds",
        f"{comparison.MAX_ERROR:.1%}, or {comparison.MAX_TRAINING_ERROR:.0%} for the weight update of a training step.",
    ]
    return "\n".join(lines) + "\n"


def format_cells(row: Row, peer_rows: list[Row]) -> list[str]:
    """Returns the table cells of `row`, with its speedups over `peer_rows`."""
    case = row["case"]
    method = ", ".join(filter(None, [case["method"], cases.describe_variant(case)]))
    column_count = str(row.get("d", case.get("synthetic_columns", "")))
    if "synthetic_columns" in case:
        column_count += " synthetic"
    cells = [case["stage"], f"{case['n']:,}", column_count, method]
    if "failure" in row:
        empty_cells = [""] * (len(_HEADER) - len(cells) - 1)
        message = _DIRECTORY_PATTERN.sub("", row["failure"])
        return [*cells, *empty_cells, message if comparison.is_skipped(row) else f"FAILED: {message}"]
    notes = ["" if comparison.is_correct(row) else "INCORRECT", row.get("note", "")]
    return [
        *cells,
        _format_number(row["cold_seconds"]),
        _format_number(row["warm_seconds"]),
        _format_number(comparison.compute_speedup(row, peer_rows, cold=True)),
        _format_number(comparison.compute_speedup(row, peer_rows, cold=False)),
        _format_number(row.get("items"), scale=1 / comparison.get_best_seconds(row)),
        _format_number(row["peak_device_gib"] or row["peak_host_gib"]),
        _format_number(row.get("share_of_matrix_rate"), scale=100),
        _format_number(row.get("error"), scale=100),
        ": ".join(filter(None, notes)),
    ]


def _format_number(value: float | None, scale: float = 1) -> str:
    if value is None:
        return ""
    value *= scale
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
