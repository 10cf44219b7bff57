"""Reads the crops whose class shows a number, and reconciles each class with the number that was read."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import ClassMetadata, Recognizer, Verdicts, _confidence, _preprocessing
from mlf_kelm_jax.values import _reader

# A reading overrides the number that its class states if it has this confidence, or more than the class. Otherwise the
# sign is flagged and has no value. No wrong reading of the validation data reached it.
_MIN_OVERRIDING_CONFIDENCE = 0.97
# The value of a physical sign needs this fraction of the weight of its observations that have one.
_MIN_VOTE_FRACTION = 2 / 3
# A class without metadata shows a number if it has one of GTSRB's names.
_GTSRB_METADATA = {
    name: ClassMetadata(shows_number=True, value=float(match[2]), value_group=-2 if match[1] else -1)
    for name in gtsrb.CLASS_NAMES
    if (match := re.fullmatch(r"(End of )?speed limit (\d+)", name, re.IGNORECASE))
}


def read_values(model: Recognizer, pictures: Any, verdicts: Verdicts) -> tuple[Verdicts, np.ndarray]:
    """Reads the number on each sign whose class shows one, and corrects a class that states another number.

    Where several classes are one sign with different numbers, the class with the number that was read is chosen. If
    there is none, the class that stands for any number is chosen, or else the prediction is flagged as unknown.

    Args:
      model: the recogniser.
      pictures: the crops at their original size, as `recognizer.prepare` takes them.
      verdicts: the result of `recognizer.recognize` for those crops.

    Returns:
      The corrected predictions, and the (n,) numbers without their units. A sign without a legible number has NaN.

    Raises:
      InputError: if an image cannot be read, or `pictures` and `verdicts` differ in length.

    Example:
      >>> from mlf_kelm_jax import recognizer, values
      >>> from mlf_kelm_jax.data import synthetic
      >>> model = recognizer.load()
      >>> crops = [synthetic.draw(synthetic.CLASS_NAMES.index(name)) for name in ("Speed limit 30", "Give way")]
      >>> verdicts = recognizer.recognize(model, recognizer.prepare(model, crops))
      >>> verdicts, numbers = values.read_values(model, crops, verdicts)
      >>> numbers.tolist()
      [30.0, nan]
    """
    sources = list(_preprocessing.split_sources(pictures))
    if len(sources) != len(verdicts.labels):
        raise InputError(f"pictures has {len(sources)} images, but verdicts has {len(verdicts.labels)} predictions.")
    metadata = [get_number_metadata(model, label) for label in np.asarray(verdicts.labels).tolist()]
    crops = [
        _preprocessing.load_image(source, model.image_format) if class_metadata.shows_number else None
        for source, class_metadata in zip(sources, metadata, strict=True)
    ]
    return read_crops(model, crops, verdicts)


def read_crops(
    model: Recognizer, crops: Iterable[Image.Image | None], verdicts: Verdicts, variables: Any = None
) -> tuple[Verdicts, np.ndarray]:
    """Implements `read_values` for EXIF-oriented crops. `variables` are by default the pretrained reader's."""
    metadata = [get_number_metadata(model, label) for label in np.asarray(verdicts.labels).tolist()]
    numbered_crops = {index: crop for index, crop in enumerate(crops) if crop and metadata[index].shows_number}
    # The number that the recogniser has recognised by itself, or NaN. A weak reading that agrees with it suffices.
    expected_values = np.array([class_metadata.value for class_metadata in metadata], float)
    if verdicts.unknown is not None:
        expected_values[np.asarray(verdicts.unknown)] = np.nan
    readings = _reader.read_images(list(numbered_crops.values()), variables, expected_values[list(numbered_crops)])
    values = np.full(len(metadata), np.nan)
    disputed_indices = []
    for index, value, confidence in zip(numbered_crops, *readings, strict=True):
        if confidence < _reader.MIN_CONFIDENCE and value != expected_values[index]:
            continue
        class_confidence = 1.0 if verdicts.probabilities is None else float(verdicts.probabilities[index].max())
        if metadata[index].value in (None, value) or confidence >= min(class_confidence, _MIN_OVERRIDING_CONFIDENCE):
            values[index] = value
        else:
            disputed_indices.append(index)
    corrected = apply_values(model, verdicts, values)
    for index in disputed_indices:
        _flag_unknown(corrected, index)
    return corrected, values


def apply_values(model: Recognizer, verdicts: Verdicts, values: np.ndarray) -> Verdicts:
    """Returns `verdicts`, relabelled or flagged so that no class states another number than its entry of `values`."""
    corrected = Verdicts(*(None if field is None else np.array(field) for field in verdicts))
    for index in np.flatnonzero(~np.isnan(values)).tolist():
        label, value = int(corrected.labels[index]), float(values[index])
        members = _list_group_members(model, label)
        # Of several classes with one number, the best-scoring is assigned last.
        ranked_members = sorted(members, key=corrected.scores[index].__getitem__)
        labels_by_value = {get_number_metadata(model, member).value: member for member in ranked_members}
        new_label = labels_by_value.get(value, labels_by_value.get(None))
        if new_label is None:
            _flag_unknown(corrected, index)
        elif new_label != label or (len(members) > 1 and corrected.unknown is not None and corrected.unknown[index]):
            _select_member(model, corrected, index, new_label, members)
    return corrected


def get_number_metadata(model: Recognizer, label: int) -> ClassMetadata:
    """Returns the metadata of a class or, if it has none, that of GTSRB's class of the same name."""
    metadata = model.get_class_metadata(label)
    if metadata != ClassMetadata() or label < 0:
        return metadata
    return _GTSRB_METADATA.get(model.class_names[label], metadata)


def format_value(value: float | None) -> str:
    """Formats a value with a decimal point and no trailing zeros, such as "30" or "3.5". NaN and None are empty."""
    return "" if value is None or math.isnan(value) else f"{value:g}"


class ValueVote:
    """The weighted vote of the observations of one physical sign. Those without a value abstain."""

    def __init__(self) -> None:
        self._weights_by_value: dict[float, float] = defaultdict(float)

    def add(self, value: float | None, weight: float) -> None:
        if value is not None and not math.isnan(value):
            self._weights_by_value[float(value)] += float(weight)

    def get_value(self) -> float | None:
        """Returns the value that has two thirds of the weight, or None."""
        min_weight = _MIN_VOTE_FRACTION * sum(self._weights_by_value.values())
        return next((value for value, weight in self._weights_by_value.items() if weight >= min_weight), None)


def _list_group_members(model: Recognizer, label: int) -> list[int]:
    group = get_number_metadata(model, label).value_group
    if group is None:
        return [label]
    return [other for other in range(len(model.class_names)) if get_number_metadata(model, other).value_group == group]


def _select_member(model: Recognizer, verdicts: Verdicts, index: int, label: int, members: list[int]) -> None:
    """Gives `label` the best score of the `members` of its group, which then no longer compete with it."""
    scores = verdicts.scores[index : index + 1]
    best_score = scores[0, members].max()
    scores[0, members] = min(scores.min(), 0)
    scores[0, label], verdicts.labels[index] = best_score, label
    if model.calibration is not None and verdicts.unknown is not None:
        novelty = verdicts.novelty[index : index + 1]
        [verdicts.probabilities[index]] = _confidence.compute_probabilities(model.calibration, scores, novelty)
        [verdicts.unknown[index]] = _confidence.is_unknown(model.calibration, scores, novelty)


def _flag_unknown(verdicts: Verdicts, index: int) -> None:
    if verdicts.unknown is not None:
        probabilities = verdicts.probabilities[index]
        probabilities *= min(_confidence.MAX_UNKNOWN_CONFIDENCE / probabilities.max(), 1)
        verdicts.unknown[index] = True
