"""Plots this package's speedup over each correct peer, with one line per case."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from experiments.bench import cases, comparison
from experiments.bench.comparison import Row
from experiments.reporting import plots

# A fit of at least this many rows takes seconds and is usually done once, so its cold time is compared.
_MIN_COLD_FIT_ROWS = 10_000
# The vertical distance between two peers' markers in a line, so that equal speedups do not overlap.
_MARKER_SPACING = 0.17
# The factor by which the x axis extends beyond the extreme speedups.
_AXIS_MARGIN = 1.25
_COLOURS_AND_MARKERS = [("#e69f00", "o"), ("#009e73", "s"), ("#0072b2", "D"), ("#cc79a7", "^"), ("#d55e00", "v")]
_PEER_STYLES = dict(zip(cases.METHODS[1:], _COLOURS_AND_MARKERS, strict=True))
_LABEL_TEMPLATES = {
    "fit": "Exact fit, {n:,} rows × {d}",
    "training": "CNN training, batches of {n:,}",
    "features": "CNN features, {n:,} at a time",
    "pooling": "Pooling, {n:,} at a time",
    "scenes": "Detection in {n:,} scenes",
}


class Speedup(NamedTuple):
    """A peer's time over this package's. `ratio` is None if either is incorrect, and `reason` then says why."""

    peer: str
    ratio: float | None
    reason: str = ""


def compute_speedups(rows: list[Row]) -> dict[str, list[Speedup]]:
    """Returns the speedups of each case that has a peer, by the case's label. The fits come first."""
    speedups: dict[str, list[Speedup]] = {}
    for row in sorted(rows, key=lambda row: (row["case"]["stage"] != "fit", row["case"]["stage"], row["case"]["n"])):
        if not (peer_rows := comparison.find_peer_rows(row, rows)):
            continue
        cold = row["case"]["stage"] == "fit" and row["case"]["n"] >= _MIN_COLD_FIT_ROWS
        label = _format_label(row, peer_rows, cold)
        # Two models can have the same feature dimension.
        candidates = itertools.chain([label], (f"{label} ({number})" for number in itertools.count(2)))
        unique_label = next(candidate for candidate in candidates if candidate not in speedups)
        speedups[unique_label] = [_compare_rows(row, peer_row, cold) for peer_row in peer_rows]
    return speedups


def save_plot(results: dict[str, Any], path: Path) -> None:
    """Writes the plot of `results` to `path`."""
    speedups = compute_speedups(results["rows"])
    all_speedups = [speedup for line in speedups.values() for speedup in line]
    figure, [[axes]] = plots.make_grid(1, 1, 11, 2 + 0.36 * len(speedups))
    _configure_axes(axes, list(speedups), [speedup.ratio for speedup in all_speedups if speedup.ratio])
    for line_index, line in enumerate(speedups.values()):
        _draw_line(axes, line_index, line)
    if speedups:
        peers = {speedup.peer for speedup in all_speedups}
        handles = [
            Line2D([], [], color=colour, marker=marker, linestyle="", label=peer)
            for peer, (colour, marker) in _PEER_STYLES.items()
            if peer in peers
        ]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9)
    else:
        axes.text(0.5, 0.5, "No peer was run.", transform=axes.transAxes, ha="center")
    plots.save_figure(
        figure, path, f"Speedup over each correct peer, on {results['data']} ({results['device']['kind']})"
    )


def _format_label(row: Row, peer_rows: list[Row], cold: bool) -> str:
    case = row["case"]
    column_count = next((f"{other['d']:,}" for other in (row, *peer_rows) if "d" in other), "?")
    parts = [
        _LABEL_TEMPLATES[case["stage"]].format(n=case["n"], d=column_count),
        "synthetic" if "synthetic_columns" in case else "",
        cases.describe_variant(case),
        "first call" if cold else "",
    ]
    return ", ".join(filter(None, parts))


def _compare_rows(row: Row, peer_row: Row, cold: bool) -> Speedup:
    peer = peer_row["case"]["method"]
    for compared in row, peer_row:
        method = compared["case"]["method"]
        if comparison.is_skipped(compared):
            return Speedup(peer, None, f"{method} was skipped")
        if "failure" in compared:
            return Speedup(peer, None, f"{method} failed: {plots.format_label(compared['failure'].partition(':')[0])}")
        if not comparison.is_correct(compared):
            return Speedup(peer, None, f"{method} has an error of {100 * compared['error']:.3g}%")
    return Speedup(peer, comparison.compute_speedup(row, [peer_row], cold=cold))


def _configure_axes(axes: Axes, labels: list[str], ratios: list[float]) -> None:
    min_ratio = min([0.6, *ratios]) / _AXIS_MARGIN
    max_ratio = max([2, *ratios]) * _AXIS_MARGIN
    axes.set(xscale="log", xlim=(min_ratio, max_ratio), ylim=(max(len(labels), 1) - 0.5, -0.5))
    axes.axvspan(min_ratio, 1, color="#f6e3e0", zorder=0)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_title("The peer is faster", loc="left", fontsize=10)
    axes.set_title(f"{cases.PACKAGE} is faster", loc="right", fontsize=10)
    axes.set_xlabel(f'The peer\'s time divided by that of {cases.PACKAGE}. Only a "first call" includes compilation.')
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 3, 5)), minor_locator=ticker.NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.set_yticks([index + 0.5 for index in range(len(labels))], minor=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="x", alpha=0.3)
    axes.grid(axis="y", which="minor", alpha=0.3)


def _draw_line(axes: Axes, line_index: int, line: list[Speedup]) -> None:
    for peer_index, (peer, ratio, _) in enumerate(line):
        if ratio:
            y = line_index + _MARKER_SPACING * (peer_index - (len(line) - 1) / 2)
            colour, marker = _PEER_STYLES[peer]
            axes.plot([1, ratio], [y, y], color=colour, linewidth=1, alpha=0.45)
            axes.plot(ratio, y, marker, color=colour)
    reasons = "\n".join(dict.fromkeys(speedup.reason for speedup in line if speedup.reason))
    axes.text(1.01, line_index, reasons, transform=axes.get_yaxis_transform(), va="center", fontsize=7, linespacing=1)
