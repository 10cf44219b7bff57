"""One detection run: validates the flags, loads the data, trains in stages, scores and writes the results."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

from experiments import work_directory
from experiments.detection import data, report, scoring, synthetic_data
from experiments.reporting import machine
from mlf_kelm_jax import drawings, recognizer, training
from mlf_kelm_jax._io import atomic, output_paths
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.scenes import detector as detector_module
from mlf_kelm_jax.scenes._training import copy_paste, hard_negatives, train
from mlf_kelm_jax.scenes.detector import Detector, Network

_DETECTOR_FILE = "detector.npz"
_RESULT_FILES = ("results.json", "report.md", "precision.png")
# The flags that are fields of every stage's `training.Settings`.
_SETTINGS_FLAGS = ("batch_size", "optimizer", "learning_rate", "weight_decay", "seed")
_log = logging.getLogger(__name__)


def run_experiment(options: dict[str, Any]) -> str:
    """Trains and scores with `options`, the flag values of `experiments.gtsdb`, and returns the report."""
    workdir, cache_dir = _parse_path(options, "workdir"), _parse_path(options, "cache_dir")
    if not workdir or not cache_dir:
        raise InputError(f"{'--cache_dir' if workdir else '--workdir'} must name a directory, but it is empty.")
    if not 0 <= options["validation_fraction"] < 1:
        raise InputError(f"--validation_fraction must be in [0, 1), got {options['validation_fraction']}.")
    start = _load_start(options)
    common_settings = {name: options[name] for name in _SETTINGS_FLAGS}
    stages = [training.Settings(epochs, **common_settings) for epochs in _parse_integers(options, "epochs")]
    model, detector = _load_model(options), _load_detector(options)
    is_training = detector is None

    with work_directory.acquire_lock(workdir):
        for name in (_DETECTOR_FILE, *_RESULT_FILES) if is_training else _RESULT_FILES:
            if output_paths.validate_output_path(workdir / name) and not options["overwrite"]:
                raise InputError(f"{workdir / name} already exists. Use another --workdir, or add --overwrite.")
        dataset_name, source = _locate_dataset(options, cache_dir)
        splits = data.load_splits(source, options["validation_fraction"])
        requested_names = ["validation", "test"] if options["test"] else ["validation"]
        scored_names = [name for name in requested_names if _has_signs(splits[name])]
        if not scored_names:
            raise InputError(f"{source} has no sign to score in its {' or '.join(requested_names)} split.")
        if is_training and not _has_signs(splits["train"]):
            raise InputError(f"{source} has no sign to train on in its training split.")
        gtsrb_dir = _parse_path(options, "gtsrb_dir")
        gtsrb_descriptors = scoring.load_gtsrb_descriptors(gtsrb_dir, cache_dir) if gtsrb_dir else None

        results = {"data": dataset_name, "flags": options, **machine.describe_machine()}
        results["scenes"] = {name: len(images) for name, images in splits.items()}
        if detector is None:
            detector, results["training"] = _train_detector(start, stages, splits["train"], options, workdir)
        curves = {
            name: scoring.evaluate_split(model, detector, splits[name], gtsrb_descriptors) for name in scored_names
        }
        results["scores"] = {
            split_name: {subset: scoring.summarise_curves(value) for subset, value in curves_by_subset.items()}
            for split_name, curves_by_subset in curves.items()
        }

        if is_training:
            detector_module.save(detector, workdir / _DETECTOR_FILE, replace=options["overwrite"])
        report_text = report.format_report(results)
        atomic.write_json(workdir / "results.json", results)
        atomic.write_text(workdir / "report.md", report_text)
        plotted_name = scored_names[-1]
        report.plot_curves(curves[plotted_name], workdir / "precision.png", f"{dataset_name}, {plotted_name} split")
    return f"{report_text}\nThe files are in {workdir}"


def _parse_path(options: dict[str, Any], name: str) -> Path | None:
    return Path(options[name]).expanduser() if options[name] else None


def _parse_integers(options: dict[str, Any], name: str, count: int | None = None) -> tuple[int, ...]:
    """Parses a list flag as `count` positive integers, or as at least one if `count` is None."""
    texts = options[name]
    has_valid_length = len(texts) == count if count else len(texts) > 0
    if not has_valid_length or not all(text.isdecimal() and int(text) > 0 for text in texts):
        raise InputError(f"--{name} takes {count or 'one or more'} positive integers, got {','.join(texts)!r}.")
    return tuple(map(int, texts))


def _load_model(options: dict[str, Any]) -> recognizer.Recognizer:
    path = _parse_path(options, "model") or DEFAULT_MODEL_PATH
    model = recognizer.load(path)
    if model.class_names != gtsrb.CLASS_NAMES or model.calibration is None:
        raise InputError(f"--model={path} must be a calibrated model of GTSRB's 43 classes, which GTSDB's labels use.")
    return model


def _load_detector(options: dict[str, Any]) -> Detector | None:
    if options["detector"] == "shipped":
        return detector_module.load()
    path = _parse_path(options, "detector")
    return detector_module.load(path) if path else None


def _load_start(options: dict[str, Any]) -> Detector | Network:
    """Returns the detector of --start, which has its own widths and depths, or a network to initialise."""
    if path := _parse_path(options, "start"):
        return detector_module.load(path)
    return Network(_parse_integers(options, "widths", 3), _parse_integers(options, "depths", 2))


def _locate_dataset(options: dict[str, Any], cache_dir: Path) -> tuple[str, Path]:
    """Returns the dataset's name and its path, after downloading or generating it if there is no --data_dir."""
    if data_dir := _parse_path(options, "data_dir"):
        return "GTSDB", data_dir
    if options["dataset"] == "synthetic":
        return "synthetic scenes", synthetic_data.write_dataset(cache_dir)
    return "GTSDB", data.download_archive(cache_dir)


def _has_signs(images: list[AnnotatedImage]) -> bool:
    return any(len(image.boxes) for image in images)


def _log_skipped_drawing(error: InputError) -> None:
    _log.warning("Note: a drawing is skipped. %s", error)


def _train_detector(
    start: Detector | Network,
    stages: list[training.Settings],
    images: list[AnnotatedImage],
    options: dict[str, Any],
    workdir: Path,
) -> tuple[Detector, dict[str, Any]]:
    """Trains the proposal network in `stages`, each with the previous one's hard negatives, and then the rescorer."""
    drawings_dir = _parse_path(options, "drawings")
    templates = (
        drawings.load(drawings_dir, _log_skipped_drawing).images if drawings_dir else synthetic_data.make_drawings()
    )
    sources = copy_paste.Sources(images, templates)
    sources = original_sources = data.add_extra_boxes(sources) if options["extra_boxes"] else sources
    checkpoint_dir = workdir / "checkpoints"

    losses: list[float] = []
    elapsed_seconds = 0.0
    for settings in stages:
        if losses and isinstance(start, Detector):
            start_time = time.perf_counter()
            sources = hard_negatives.mine_hard_negatives(start, original_sources)
            elapsed_seconds += time.perf_counter() - start_time
        detector, result = train.train_proposal_network(
            start, sources, settings, examples_per_epoch=options["examples"], checkpoint_dir=checkpoint_dir
        )
        start = detector
        losses += result.losses
        elapsed_seconds += result.seconds  # It includes the time before a checkpoint was resumed.

    start_time = time.perf_counter()
    rescorer_settings = dataclasses.replace(stages[0], epochs=options["checker_epochs"])
    detector, rescorer_result = train.train_rescorer(
        detector, sources, rescorer_settings, example_count=options["checker_examples"], checkpoint_dir=checkpoint_dir
    )
    elapsed_seconds += time.perf_counter() - start_time
    return train.shift_logits(detector, options["proposal_offset"], options["checker_offset"]), {
        "drawings": len(templates),
        "losses": losses,
        "checker_losses": rescorer_result.losses,
        "seconds": elapsed_seconds,
    }
