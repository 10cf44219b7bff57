"""Implements `experiments.values`: it trains a reader if requested, and measures the values that `predict` prints."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from experiments.reading import datasets, train
from experiments.reporting import markdown
from mlf_kelm_jax import recognizer, training, values
from mlf_kelm_jax._io.output_paths import validate_output_path
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.values import _inference, _reader

_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_HEADER = "Split", "Read by", "Numbers", "Right", "Wrong", "Empty", "Values on other signs", "Misnamed"


def run_experiment(
    *,
    data_dir: str,
    cache_dir: str,
    workdir: str | None,
    font_dir: str | None,
    catalogue_dir: str | None,
    epochs: int,
    examples: int,
    seed: int,
    lisa_dir: str | None,
    gtsrb_model: str | None,
    lisa_model: str | None,
    finalist: bool,
) -> str:
    """Returns the table of results. The parameters are the flags of `experiments.values`."""
    reader_path = _reader.DEFAULT_READER_PATH
    if workdir:
        if not font_dir or not catalogue_dir:
            raise InputError("--workdir trains a reader, which needs --font_dir and --catalogue_dir.")
        reader_path = Path(workdir).expanduser() / _reader.DEFAULT_READER_PATH.name
        validate_output_path(reader_path, replace=False)
        directories = (Path(path).expanduser() for path in (font_dir, catalogue_dir, data_dir, cache_dir))
        settings = training.Settings(
            epochs, optimizer="muon", learning_rate=_LEARNING_RATE, weight_decay=_WEIGHT_DECAY, seed=seed
        )
        trained = train.train_reader(
            train.load_sources(*directories), settings, examples, reader_path.parent / "checkpoints"
        )
        _reader.save_reader(trained.variables, reader_path)

    rows = []
    benchmarks = (datasets.read_gtsrb, data_dir, gtsrb_model), (datasets.read_lisa, lisa_dir, lisa_model)
    for read_splits, directory, model_path in benchmarks:
        if directory:
            model = recognizer.load(model_path or DEFAULT_MODEL_PATH)
            for crops in itertools.islice(read_splits(Path(directory).expanduser()), 2 if finalist else 1):
                rows += measure_split(model, crops, _reader.load_reader(reader_path))
    return markdown.format_table(_HEADER, rows)


def measure_split(model: recognizer.Recognizer, crops: datasets.Crops, variables: Any) -> list[list[str]]:
    """Returns a row for the reader alone, on the crops with a number, and one for `model` followed by the reader."""
    has_number = ~np.isnan(crops.values)
    readings = _reader.read_images(list(itertools.compress(crops.images, has_number)), variables)
    reader_values = np.where(readings.confidences >= _reader.MIN_CONFIDENCE, readings.values, np.nan)

    verdicts = recognizer.recognize(model, recognizer.prepare(model, crops.images))
    corrected_verdicts, predicted_values = values.read_crops(model, crops.images, verdicts, variables)
    misnamed_counts = [count_misnamed(model, result, crops.values) for result in (verdicts, corrected_verdicts)]
    return [
        [crops.split_name, "The reader", *format_rates(reader_values, crops.values[has_number]), "", ""],
        [
            crops.split_name,
            "The recogniser and the reader",
            *format_rates(predicted_values[has_number], crops.values[has_number]),
            f"{np.sum(~np.isnan(predicted_values[~has_number]))} of {np.sum(~has_number):,}",
            "{1}, and {0} without the reader".format(*misnamed_counts),
        ],
    ]


def format_rates(predicted_values: np.ndarray, true_values: np.ndarray) -> list[str]:
    """Returns the number of crops, and the percentages whose value is right, wrong and empty."""
    is_right, is_empty = predicted_values == true_values, np.isnan(predicted_values)
    return [f"{len(true_values):,}", *(f"{mask.mean():.2%}" for mask in (is_right, ~is_right & ~is_empty, is_empty))]


def count_misnamed(model: recognizer.Recognizer, verdicts: recognizer.Verdicts, true_values: np.ndarray) -> int:
    """Counts the signs with a number that are not flagged, and whose class states another number."""
    metadata = [_inference.get_number_metadata(model, label) for label in verdicts.labels.tolist()]
    stated_values = np.array([class_metadata.value for class_metadata in metadata], float)
    is_misnamed = np.abs(stated_values - true_values) > 0
    return int(np.sum(is_misnamed if verdicts.unknown is None else is_misnamed & ~verdicts.unknown))
