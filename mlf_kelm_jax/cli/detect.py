"""`mlf-kelm detect`: prints one row per sign in images and videos."""

import contextlib
import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mlf_kelm_jax import recognizer
from mlf_kelm_jax._base import device, executor, progress
from mlf_kelm_jax._io import resumable
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.journal import Journal
from mlf_kelm_jax.cli import output, scene_files, scene_search
from mlf_kelm_jax.cli.scene_search import TIME_COLUMNS, VIDEO_COLUMNS, Result
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data._formats import output_files
from mlf_kelm_jax.data._formats.coco_writer import ImageRecord
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.scenes import _file_batches, _inference
from mlf_kelm_jax.scenes import detector as detectors

_IMAGE_COLUMNS = ("path", *output.CORNERS, "score", "label", "name", "confidence", "unknown")
_logger = logging.getLogger(__name__)


def run(
    on_error: folders.OnError,
    paths: list[Path],
    model: Path | None,
    detector: Path | None,
    min_score: float | None,
    format: str,
    every: int | None,
    resume: bool,
    scheduler: str | None,
    **directory_flags: Path | None,
) -> None:
    model_path, detector_path = model or DEFAULT_MODEL_PATH, detector or detectors.DEFAULT_DETECTOR_PATH
    loaded_model = recognizer.load(model_path)
    output_directories = {flag: path for flag, path in directory_flags.items() if path}
    output_files.validate_output_directories(output_directories, resume=resume)
    writer = scene_files.SceneWriter(
        loaded_model.class_names, **{flag: path.absolute() for flag, path in output_directories.items()}
    )
    min_score = _inference.MIN_SCORE if min_score is None else min_score
    search = scene_search.Search(loaded_model, detectors.load(detector_path), min_score, every, writer)
    device.require_compiler_memory()
    output.warn_if_uncalibrated(loaded_model)

    # All inputs are listed first, since a video adds columns, and an output directory may lie inside an input one.
    input_paths = _file_batches.list_inputs(paths, writer.directories, on_error)
    default_row = _make_default_row(input_paths, format, loaded_model) | output.make_directory_column(paths, format)
    default_row["value"] = None
    column_widths = _get_min_column_widths(list(default_row), input_paths, loaded_model.class_names)

    with contextlib.ExitStack() as stack:
        batch_executor = stack.enter_context(executor.open_executor(scheduler))
        journal = None
        if output_directories and input_paths:
            settings = {
                "the input files": resumable.fingerprint_files(input_paths),
                "--model": resumable.hash_file(model_path),
                "--detector": resumable.hash_file(detector_path),
                "--min_score": min_score,
                "--every": every,
                **{f"--{flag}": str(path) for flag, path in output_directories.items()},
            }
            directories = list(output_directories.values())
            journal = stack.enter_context(resumable.open_run(directories, settings, resume=resume))
            # An interrupted run gets the annotations of its finished images too.
            stack.callback(writer.write_coco_annotations, functools.partial(_read_coco_records, journal))
        progress_bar = stack.enter_context(progress.make_bar(label="Searching", unit="image"))
        printer = _ResultPrinter(format, default_row, column_widths, on_error, progress_bar)
        if scheduler is None:
            search = dataclasses.replace(search, on_frame=progress_bar.update)
        _search_inputs(search, input_paths, batch_executor, journal, printer)
    printer.print_summary()


def _read_coco_records(journal: Journal) -> Iterator[ImageRecord]:
    return (coco_record for record in journal.read() for coco_record in Result(*record).coco_records)


def _search_inputs(
    search: scene_search.Search,
    input_paths: Sequence[str],
    batch_executor: executor.Executor,
    journal: Journal | None,
    printer: "_ResultPrinter",
) -> None:
    """Prints the results that `journal` has, and then computes, records and prints the others."""
    stems = None
    if journal:
        for record in journal.read():
            printer.print_result(Result(*record))
        search = dataclasses.replace(search, first_number=journal.completed_count, checkpoint=journal.checkpoint)
        stems = output_files.allocate_stems(input_paths)

    def on_result(result: Result) -> None:
        if journal:
            journal.append(result, is_last=result.is_last, checkpoint=result.checkpoint)
        printer.print_result(result)

    batches = _file_batches.make_batches(input_paths, search.first_number, stems)
    batch_executor.run(scene_search.search_files, search, batches, search.get_required_paths, on_result)


def _make_default_row(input_paths: Sequence[str], output_format: str, model: recognizer.Recognizer) -> output.Row:
    """Returns a row whose columns are in output order and have no values."""
    columns = list(_IMAGE_COLUMNS)
    if any(map(video_io.is_video, input_paths)):
        columns += VIDEO_COLUMNS
    if output_format == "csv":
        columns.append("guess")
    if output.list_codes(model):
        columns.append("code")
    return dict.fromkeys([*columns, "sign_id", "parent_id"])


def _get_min_column_widths(columns: Sequence[str], input_paths: Sequence[str], class_names: Sequence[str]) -> list[int]:
    """Returns widths that keep a table aligned if it is printed in several parts, as for a video or several images."""
    if len(input_paths) < 2 and "time" not in columns:
        return []
    widths = dict.fromkeys(output.CORNERS, 4) | dict.fromkeys(("score", *TIME_COLUMNS), 7)
    widths |= {"path": max(map(len, input_paths)), "name": max(map(len, class_names))}
    return [widths.get(column, 0) for column in columns]


class _ResultPrinter:
    """Prints the rows and the errors of results, and counts them."""

    def __init__(
        self,
        output_format: str,
        default_row: output.Row,
        column_widths: Sequence[int],
        on_error: folders.OnError,
        progress_bar: Any,
    ) -> None:
        self._write_rows = output.make_row_writer(output_format, list(default_row), column_widths)
        self._default_row, self._on_error, self._progress_bar = default_row, on_error, progress_bar
        self._sign_count = 0
        self._file_counts = Counter[str]()

    def print_result(self, result: Result) -> None:
        if result.rows or result.error:
            self._progress_bar.clear()
        self._write_rows(list(map(self._complete_row, result.rows)))
        self._sign_count += len(result.rows)
        if result.error:
            self._on_error(InputError(result.error))
        if result.file_kind:
            self._file_counts[result.file_kind] += 1
            self._progress_bar.update()

    def print_summary(self) -> None:
        self._write_rows([])
        if file_counts := [output.format_count(count, kind) for kind, count in sorted(self._file_counts.items())]:
            _logger.info("Found %s in %s.", output.format_count(self._sign_count, "sign"), " and ".join(file_counts))

    def _complete_row(self, row: output.Row) -> output.Row:
        """Adds the missing columns. `guess` repeats an unknown sign's name, so that `fit` can detect a correction."""
        guess = {"guess": row["name"]} if row["unknown"] and "guess" in self._default_row else {}
        times = {column: output.Seconds(row[column]) for column in TIME_COLUMNS if column in row}
        return self._default_row | row | times | guess
