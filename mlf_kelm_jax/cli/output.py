"""Formats results as aligned tables, CSV and JSON Lines."""

import json
import logging
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlf_kelm_jax._io import csv_writer
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.terminal import escape_controls

if TYPE_CHECKING:  # `mending` imports SciPy, which would slow the start of every command.
    from mlf_kelm_jax.data.dataset import Split
    from mlf_kelm_jax.data.folders import Entry
    from mlf_kelm_jax.mending import Doubts
    from mlf_kelm_jax.recognizer import Recognizer, Verdicts

# One output record, from column name to value.
Row = dict[str, Any]

CORNERS = ("x1", "y1", "x2", "y2")
# The table of `evaluate` lists at most this many misclassified images. The JSON format lists all.
_MAX_MISCLASSIFIED_ROWS = 50
# Decimal places of a confidence in CSV and JSON.
_CONFIDENCE_DECIMALS = 4
_logger = logging.getLogger(__name__)


class Seconds(float):
    """A time in seconds. A table formats any other float as a percentage."""


def get_box(row: Row) -> image_io.Box:
    """Returns the corners of a detection record."""
    return row["x1"], row["y1"], row["x2"], row["y2"]


def make_directory_column(paths: Sequence[Path], output_format: str) -> Row:
    """Returns the `folder` column, which holds the working directory, if a CSV table will have relative paths.

    With it, `fit` finds the images after the table has been moved.
    """
    has_relative_paths = not all(path.is_absolute() for path in paths)
    return {"folder": str(Path.cwd())} if output_format == "csv" and has_relative_paths else {}


def warn_if_uncalibrated(model: "Recognizer") -> None:
    """Logs why the confidence and unknown columns will be empty, if `model` has no calibration."""
    if model.calibration is None:
        _logger.warning("Note: this model is not calibrated, so confidence and unknown are empty. Fit it again.")


def list_codes(model: "Recognizer") -> list[str | None]:
    """Returns the official code of each class, or an empty list if no class has one."""
    codes = [metadata.code for metadata in model.class_metadata or ()]
    return codes if any(codes) else []


def make_prediction_rows(paths: Sequence[Path], results: "Verdicts", model: "Recognizer", top_k: int) -> list[Row]:
    """Returns one record per image: path, label, name, confidence, unknown, then label_2, name_2, confidence_2, ...

    If `model` has official codes, code, code_2, ... follow.
    """
    class_names, codes = model.class_names, list_codes(model)
    top_labels = np.argsort(-results.scores, axis=1, kind="stable")[:, :top_k].tolist()
    rows = []
    for index, (path, labels) in enumerate(zip(paths, top_labels, strict=True)):
        row: Row = {"path": str(path)}
        for rank, label in enumerate(labels, 1):
            confidence = None
            if results.probabilities is not None:
                confidence = round(float(results.probabilities[index, label]), _CONFIDENCE_DECIMALS)
            suffix = f"_{rank}" if rank > 1 else ""
            row |= {f"label{suffix}": label, f"name{suffix}": class_names[label], f"confidence{suffix}": confidence}
            if rank == 1:
                row["unknown"] = None if results.unknown is None else bool(results.unknown[index])
        if codes:
            row |= {f"code_{rank}" if rank > 1 else "code": codes[label] for rank, label in enumerate(labels, 1)}
        rows.append(row)
    return rows


def add_values(rows: Sequence[Row], values: Iterable[float | None]) -> list[Row]:
    """Returns `rows` with the `value` column: an integer where possible, and None for NaN."""
    numbers = [None if value is None or math.isnan(value) else float(value) for value in values]
    return [
        row | {"value": int(number) if number and number.is_integer() else number}
        for row, number in zip(rows, numbers, strict=True)
    ]


def set_stdout_to_utf8() -> None:
    """Sets stdout to UTF-8 without newline translation, whatever the locale, for output that a program reads."""
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]


def make_row_writer(
    output_format: str, columns: Sequence[str] = (), min_widths: Sequence[int] = ()
) -> Callable[[list[Row]], None]:
    """Returns a function that prints one batch of records per call, with the header before the first.

    Args:
      output_format: "table", "csv" or "jsonl".
      columns: the header, by default the first record's keys. It is required for a CSV table that may have no rows.
      min_widths: the initial width of each column of a table. Columns only grow from batch to batch.
    """
    if output_format != "table":
        set_stdout_to_utf8()
    column_widths = list(min_widths)
    is_first_batch = True

    def write_rows(rows: list[Row]) -> None:
        nonlocal is_first_batch
        if not rows and output_format != "csv":
            return
        header = [list(columns or rows[0])] if is_first_batch else []
        if output_format == "jsonl":
            print(*map(format_json, rows), sep="\n")
        elif output_format == "csv":
            values = (row.values() for row in rows)
            csv_writer.write_rows(sys.stdout, list(columns or rows[0]), values, header=is_first_batch)
        else:
            # A table would format a decimal value as a percentage.
            rows = [row | {"value": str(row["value"])} if row.get("value") else row for row in rows]
            print(_format_table(header + [list(row.values()) for row in rows], column_widths))
        is_first_batch = False
        sys.stdout.flush()

    return write_rows


def format_evaluation(result: dict[str, Any]) -> str:
    """Formats the result of `evaluate`, omitting classes that have no images and were never predicted."""
    if result["accuracy"] is None:
        return _format_detection_metrics(result["detection"])
    class_rows = [row for row in result["classes"] if row["images"] or row["precision"] is not None]
    summary_lines = [f"Accuracy: {result['accuracy']:.2%} ({result['correct']} of {result['images']})"]
    if result["unknown"] is not None:
        summary_lines.append(f"Flagged unknown: {result['unknown']:.2%} ({result['flagged']} of {result['images']})")
    sections = [
        "\n".join(summary_lines),
        _format_records(class_rows),
        _format_confusion_matrix(result["confusion"], [row["label"] for row in class_rows]),
    ]
    if result["mistakes"]:
        sections.append(_format_misclassified(result["mistakes"]))
    if result["detection"]:
        sections.append(_format_detection_metrics(result["detection"]))
    return "\n\n".join(sections)


def format_count(count: int, noun: str) -> str:
    """Formats a count with its noun: "no sign", "1 sign" or "2 signs"."""
    if count == 0:
        return f"no {noun}"
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_class_table(class_names: Sequence[str], split: "Split", is_synthetic: np.ndarray) -> str:
    """Formats each class's number of real images, of their groups, and of synthetic images if there are any."""
    rows: list[list[Any]] = [["label", "name", "images", "groups", "synthetic"]]
    for label, name in enumerate(class_names):
        in_class = split.labels == label
        real_groups = split.groups[in_class & ~is_synthetic]
        rows.append([label, name, len(real_groups), len(np.unique(real_groups)), np.sum(in_class & is_synthetic)])
    return _format_table(rows if is_synthetic.any() else [row[:-1] for row in rows])


def format_label_table(class_names: Sequence[str]) -> str:
    """Formats each class's label and name."""
    return _format_table([["label", "name"], *([label, name] for label, name in enumerate(class_names))])


def format_label_issues(
    label_issues: "Doubts", entries: Sequence["Entry[str]"], class_names: Sequence[str], labels: np.ndarray
) -> str:
    """Formats the images with suspected label errors, with the location of each annotation if there is one."""
    rows = []
    for index, suggested_label in zip(label_issues.images, label_issues.labels, strict=True):
        entry = entries[index]
        rows.append(
            {
                "path": entry.path,
                "name": class_names[labels[index]],
                "looks like": class_names[suggested_label],
                "source": entry.box.origin if entry.box else None,
            }
        )
    columns = ["path", "name", "looks like"]
    if any(row["source"] for row in rows):
        columns.append("source")
    advice = (
        "Check the labels of these images, the most likely error first. To relabel one, put it in a directory named "
        "after its correct class, and run mlf-kelm add or fit."
    )
    return f"{advice}\n\n{_format_records(rows, columns)}"


def format_json(value: Any) -> str:
    """Formats `value` as one line of JSON. Non-ASCII letters are kept, and non-printable characters are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def _format_confusion_matrix(confusion: list[list[int]], labels: list[int]) -> str:
    rows: list[list[Any]] = [["", *labels]]
    for true_label in labels:
        rows.append([true_label, *(confusion[true_label][predicted_label] or "." for predicted_label in labels)])
    title = "Confusion matrix, with a row for each true label and a column for each predicted one:"
    return f"{title}\n\n{_format_table(rows, separator=' ')}"


def _format_misclassified(rows: list[Row]) -> str:
    title = "Misclassified images, the most likely label error first."
    if len(rows) > _MAX_MISCLASSIFIED_ROWS:
        title += f" --format=json lists all {len(rows):,}."
    columns = ["path", "true_name", "name", "confidence", "unknown"]
    if rows[0]["source"]:
        columns.append("source")
    return f"{title}\n\n{_format_records(rows[:_MAX_MISCLASSIFIED_ROWS], columns)}"


def _format_detection_metrics(metrics: dict[str, Any]) -> str:
    lines = [
        f"Finding the {metrics['signs']} signs in {metrics['scenes']} scenes ({metrics['empty_scenes']} with none), "
        "at an IoU of 0.5:",
        f"Average precision as one class: {metrics['average_precision']:.2%}",
        f"At the default score of {metrics['min_score']}: {metrics['found']} found, {len(metrics['missed'])} missed, "
        f"{metrics['false']} false",
    ]
    if not metrics["classes"]:
        return "\n".join(lines)
    lines.insert(2, f"Mean average precision by class: {metrics['mean_average_precision']:.2%}")
    return "\n".join(lines) + "\n\n" + _format_records(metrics["classes"])


def _format_records(rows: Sequence[Row], columns: Sequence[str] = ()) -> str:
    """Formats `columns` of the records, by default all, as a table with a header."""
    header = list(columns or rows[0])
    return _format_table([header, *([row[column] for column in header] for row in rows)])


def _format_table(rows: list[list[Any]], column_widths: list[int] | None = None, separator: str = "  ") -> str:
    """Formats rows with left-aligned columns. `column_widths` is updated in place, to align the next batch."""
    cells = [[_format_table_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if column_widths:
        widths = list(map(max, widths, column_widths))
    if column_widths is not None:
        column_widths[:] = widths
    return "\n".join(separator.join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _format_table_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Seconds):
        return f"{value:.3f}"
    if isinstance(value, float):
        return f"{value:.2%}"
    return "-" if value is None else escape_controls(str(value))
