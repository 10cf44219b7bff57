"""Scores a country's classifier on a benchmark's crops, by official code."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.reporting import markdown
from mlf_kelm_jax import countries, recognizer, values
from mlf_kelm_jax.data import belgium, lisa
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError

# The official code of each of BelgiumTSC's classes, model-labelled. The catalogue draws C31 and D1 in one direction
# each, so it lacks classes 30 and 35, which point the other way.
_BELGIAN_CODES = (
    "A13 A14 A15 A1a A1b A1c A1d A23 A25 A29 A31 A33 A41 A51 A7a A7b A7c B15 B17 B1 B19 B5 C1 C11 C21 C23 C27 C29 C3 "
    "C31 - C35 C43 D10 D1 - D3 D5 D7 D9 E1 E3 E5 E7 B21 E9a E9a E9b E9c E9d E9e F12a F12b F19 F45 F47 F49 F50 F59 F87 "
    "B11 B9"
)
# The MUTCD codes of each of LISA's tags without its number, model-labelled. A code without a side is drawn for the
# right. The catalogue lacks the other tags, which are Californian signs.
_AMERICAN_CODES = {
    "addedLane": "W4-3 W4-3R W4-3L",
    "curveLeft": "W1-2L",
    "curveRight": "W1-2 W1-2R",
    "dip": "W8-2",
    "doNotEnter": "R5-1",
    "doNotPass": "R4-1",
    "intersection": "W2-1",
    "keepRight": "R4-7",
    "laneEnds": "W4-2 W4-2R W4-2L",
    "merge": "W4-1 W4-1R W4-1L",
    "noLeftTurn": "R3-2",
    "noRightTurn": "R3-1",
    "pedestrianCrossing": "W11-2",
    "rampSpeedAdvisory": "W13-3",
    "rightLaneMustTurn": "R3-7 R3-7R",
    "roundabout": "W2-6",
    "school": "S1-1",
    "signalAhead": "W3-3",
    "speedLimit": "R2-1",
    "stop": "R1-1",
    "stopAhead": "W3-1",
    "turnLeft": "W1-1L",
    "turnRight": "W1-1 W1-1R",
    "yield": "R1-2",
    "yieldAhead": "W3-2",
}
# The value reader gets the crops at this size, which is larger than most are.
_READER_FORMAT = ImageFormat(96, colour=True)


class Rates(NamedTuple):
    """Fractions of the crops whose sign the catalogue has, and last, of the other crops."""

    right_and_unflagged: float
    wrong_and_unflagged: float
    flagged: float
    right: float
    right_with_alternatives: float
    other_signs_unflagged: float


# Returns a benchmark's crops in one format, and the accepted codes of each, which are none if it has no drawing.
LoadCrops = Callable[[ImageFormat], tuple[Split, list[set[str]]]]


def report_accuracy(belgium_dir: str | None, lisa_dir: str | None, split: str, model_dir: Sequence[str]) -> str:
    """Returns a Markdown table with a row for each country and directory of models, and their means."""
    benchmarks = {"BE": (load_belgium, belgium_dir), "US": (load_lisa, lisa_dir)}
    if not (belgium_dir or lisa_dir):
        raise InputError("Give --belgium_dir, --lisa_dir or both.")
    rows = []
    for country, (load_crops, data_dir) in benchmarks.items():
        if not data_dir:
            continue
        load_cached = functools.cache(functools.partial(load_crops, data_dir, split))
        paths = [Path(directory, f"{country}.npz") for directory in model_dir] or [countries.get_model_path(country)]
        rates = {path.parent.name: measure_rates(recognizer.load(path), load_cached) for path in paths}
        if len(rates) > 1:
            rates["Mean"] = Rates(*np.mean(list(rates.values()), axis=0))
        has_drawing = list(map(bool, load_cached(_READER_FORMAT)[1]))
        crop_counts = f"{sum(has_drawing):,} + {has_drawing.count(False):,}"
        rows += [[country, name, crop_counts, *(f"{rate:.2%}" for rate in row)] for name, row in rates.items()]
    titles = [field.replace("_", " ").capitalize() for field in Rates._fields]
    return markdown.format_table(["Country", "Model", "Crops + other signs", *titles], rows)


def measure_rates(model: recognizer.Recognizer, load_crops: LoadCrops) -> Rates:
    """Classifies the crops and reads their values, as `predict` does."""
    crops, accepted_codes = load_crops(model.image_format)
    predictions = recognizer.recognize(model, crops.images)
    predictions, _ = values.read_values(model, load_crops(_READER_FORMAT)[0].images, predictions)
    metadata = [model.get_class_metadata(label) for label in predictions.labels]
    return compute_rates(metadata, predictions.unknown, accepted_codes)


def compute_rates(
    predicted_classes: Sequence[recognizer.ClassMetadata], unknown: np.ndarray, accepted_codes: Sequence[set[str]]
) -> Rates:
    pairs = list(zip(predicted_classes, accepted_codes, strict=True))
    has_drawing = np.array([bool(codes) for codes in accepted_codes])
    is_right = np.array([item.code in codes for item, codes in pairs])
    is_alternative = np.array([any(other.code in codes for other in item.alternatives) for item, codes in pairs])
    masks = is_right & ~unknown, ~is_right & ~unknown, unknown, is_right, is_right | is_alternative
    return Rates._make([*np.mean(np.array(masks)[:, has_drawing], axis=1), np.mean(~unknown[~has_drawing])])


def load_belgium(data_dir: str, split: str, image_format: ImageFormat) -> tuple[Split, list[set[str]]]:
    dataset = belgium.load(data_dir, image_format)
    crops = dataset.test if split == "test" else dataset.train
    codes = _BELGIAN_CODES.split()
    return crops, [{codes[label]} - {"-"} for label in crops.labels]


def load_lisa(data_dir: str, split: str, image_format: ImageFormat) -> tuple[Split, list[set[str]]]:
    dataset = lisa.load(data_dir, image_format)
    crops = Split(*map(np.concatenate, zip(dataset.train, dataset.test, strict=True)))
    crops = crops.take(crops.groups % 2 == (split == "test"))
    tags = [re.sub(r"(\d+|Urdbl)$", "", name) for name in dataset.class_names]
    return crops, [set(_AMERICAN_CODES.get(tags[label], "").split()) for label in crops.labels]
