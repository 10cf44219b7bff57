"""`mlf-kelm map`: writes one point per physical sign, from geotagged photographs, panoramas and video."""

import dataclasses
import datetime
from pathlib import Path

from mlf_kelm_jax import recognizer
from mlf_kelm_jax._base import device, executor, progress
from mlf_kelm_jax._io import resumable
from mlf_kelm_jax._io.filesystem import OnError
from mlf_kelm_jax._io.journal import Journal
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.cli import output
from mlf_kelm_jax.data._class_names import get_natural_sort_key
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.mapping import _preflight, _search, _survey
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.scenes import _file_batches, _inference
from mlf_kelm_jax.scenes import detector as detectors


def run(
    on_error: OnError,
    paths: list[Path],
    output_directory: Path,
    model: Path | None,
    detector: Path | None,
    min_score: float | None,
    gpx: Path | None,
    start_time: datetime.datetime | None,
    field_of_view: float | None,
    resume: bool,
    scheduler: str | None,
) -> None:
    resumable.validate_directories([output_directory], resume=resume)
    model_path = model or DEFAULT_MODEL_PATH
    loaded_model = recognizer.load(model_path)
    if loaded_model.calibration is None:
        raise InputError(f"{model} is not calibrated, so it cannot tell which names to trust. Fit it again.")
    detector_path = detector or detectors.DEFAULT_DETECTOR_PATH
    min_score = _inference.MIN_SCORE if min_score is None else min_score
    search = _search.Search(loaded_model, detectors.load(detector_path), min_score, field_of_view)
    device.require_compiler_memory()

    # The names give the order of photographs that have no time.
    input_paths = sorted(set(_file_batches.list_inputs(paths, [output_directory], on_error)), key=get_natural_sort_key)
    inputs = _preflight.select_inputs(input_paths, gpx, start_time, field_of_view, on_error)
    if not inputs.paths:
        return
    # The track and its start are applied after the search, so a resumed run may correct them.
    settings = {
        "the input files": resumable.fingerprint_files(inputs.paths),
        "--model": resumable.hash_file(model_path),
        "--detector": resumable.hash_file(detector_path),
        "--min_score": min_score,
        "--field_of_view": field_of_view,
    }
    with (
        executor.open_executor(scheduler) as batch_executor,
        resumable.open_run([output_directory], settings, resume=resume) as journal,
    ):
        _search_inputs(search, inputs.paths, batch_executor, journal, on_error, is_local=scheduler is None)
        sign_count, unknown_count = _survey.write_survey(
            output_directory,
            lambda: (_search.Record(*fields) for fields in journal.read()),
            inputs,
            loaded_model,
            field_of_view,
        )
    counts = f"{output.format_count(sign_count, 'sign')} ({unknown_count:,} unknown)"
    source = output.format_count(len(inputs.paths), "file")
    print(escape_controls(f"Mapped {counts} from {source}. To check them, open {output_directory / 'review.html'}."))


def _search_inputs(
    search: _search.Search,
    paths: list[str],
    batch_executor: executor.Executor,
    journal: Journal,
    on_error: OnError,
    *,
    is_local: bool,
) -> None:
    """Appends the records that `journal` lacks, and reports the errors of all."""
    for record in journal.read():
        if error := _search.Record(*record).error:
            on_error(InputError(error))
    first_number = journal.completed_count
    with progress.make_bar(
        label="Searching", unit="file", total=len(paths), initial=first_number, miniters=0
    ) as progress_bar:
        frame_count = 0

        def on_frame() -> None:
            nonlocal frame_count
            frame_count += 1
            progress_bar.set_postfix_str(f"{frame_count:,} frames", refresh=False)
            progress_bar.update(0)

        def on_record(record: _search.Record) -> None:
            journal.append(record, is_last=record.is_last, checkpoint=record.checkpoint)
            progress_bar.update(record.is_last)
            if record.error:
                progress_bar.clear()
                on_error(InputError(record.error))

        search = dataclasses.replace(
            search, first_number=first_number, checkpoint=journal.checkpoint, on_frame=on_frame if is_local else None
        )
        batches = _file_batches.make_batches(paths, first_number)
        batch_executor.run(_search.search_files, search, batches, lambda file: [file.absolute_path], on_record)
