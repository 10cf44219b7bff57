"""Detection in still images: the detector proposes boxes, the rescorer filters them, and a recogniser classifies them.

The logit of a sign's score is a sum: the network's logit, the weighted logit of the rescorer, a bias, and a bonus
if the recogniser knows the sign's class.
"""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from mlf_kelm_jax import recognizer, values
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data._boxes import crop_box
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import _preprocessing
from mlf_kelm_jax.scenes import _parallel, _proposals, _rescoring, _seam, boxes
from mlf_kelm_jax.scenes import detector as detectors
from mlf_kelm_jax.scenes.detector import Detector

MIN_SCORE = 0.7
# Cells with a lower network score are dropped. Lowering it sends more boxes to the rescorer.
CELL_SCORE_THRESHOLD = 0.35
# The weight of the rescorer's logit, relative to the network's.
_RESCORER_WEIGHT = 0.4
# Added to every rescored logit. Lowering it lowers all scores.
_LOGIT_BIAS = -2.6
# Added to the logit of a sign with zero novelty. It falls linearly to 0 at the recogniser's unknown threshold.
_KNOWN_CLASS_BONUS = 3.0
# Boxes with a lower logit after rescoring are dropped, even with `min_score=0`.
_MIN_RESCORED_LOGIT = -4
# Crops are classified in padded batches of this size, so that one compiled shape serves any number of them.
_CLASSIFIER_BATCH_SIZE = 8
# Up to this many crops are classified faster one at a time than in a padded batch.
_MAX_UNBATCHED_CROPS = 3
# No batch spans two chunks of this many files, so a run that starts at any chunk rounds alike. See `_file_batches`.
FILES_PER_CHUNK = 48

load_default_detector = functools.cache(detectors.load)


class _SignFields(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    verdicts: recognizer.Verdicts


class Signs(_SignFields):
    """The n signs that were detected in an image, in order of decreasing score. It unpacks to all but `values`.

    Attributes:
      boxes: (n, 4) integer x1, y1, x2, y2 in the pixels of the EXIF-oriented image, with x2 and y2 exclusive.
        For a sign across the seam of a panorama, x2 exceeds the width.
      scores: (n,) the approximate probability that each is a sign.
      verdicts: the recogniser's prediction for each. A sign of a class that it lacks is `unknown`.
      values: (n,) the number on each, as `values.read_values` returns it. A modified copy has NaN for all.
    """

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.full(len(self.boxes), np.nan)


class ImageFile(NamedTuple):
    """A decoded file. `raw_image` keeps its format and EXIF data, and `rgb_image` is EXIF-oriented."""

    path: Path
    raw_image: Image.Image
    rgb_image: Image.Image


class _Candidates(NamedTuple):
    """(n, 4) integer boxes, and their (n,) logits without the recogniser's bonus."""

    boxes: np.ndarray
    logits: np.ndarray


def find(
    model: recognizer.Recognizer, picture: Any, *, detector: Detector | None = None, min_score: float = MIN_SCORE
) -> Signs:
    """Detects and classifies the signs in an image, at any size from 16 pixels to the full image.

    Args:
      model: the recogniser that classifies the signs.
      picture: a path, a Pillow image or an array, as `recognizer.prepare` takes one. Its EXIF orientation is applied.
      detector: by default the pretrained one.
      min_score: the score threshold, from 0 to 1.

    Raises:
      InputError: if `picture` cannot be read, or `min_score` is out of range.
    """
    validate_min_score(min_score)
    detector, raw_image = detector or load_default_detector(), _load_raw_image(picture)
    image = _convert_to_rgb(raw_image)
    [signs] = detect_in_images(model, detector, [image], min_score)
    return _add_seam_signs(model, detector, raw_image, image, signs, min_score)


def validate_min_score(min_score: float) -> None:
    if not 0 <= min_score <= 1:
        raise InputError(f"min_score must be in [0, 1], got {min_score}.")


def detect_in_files(
    model: recognizer.Recognizer,
    detector: Detector,
    paths: Iterable[Path],
    min_score: float,
    on_error: Callable[[InputError], object],
) -> Iterator[tuple[ImageFile, Signs]]:
    """Yields each readable image file with its signs, in order, and calls `on_error` for the other files."""

    def detect_in_batch(batch: list[ImageFile]) -> list[tuple[ImageFile, Signs]]:
        signs = detect_in_images(model, detector, [file.rgb_image for file in batch], min_score)
        return [
            (file, _add_seam_signs(model, detector, file.raw_image, file.rgb_image, file_signs, min_score))
            for file, file_signs in zip(batch, signs, strict=True)
        ]

    batches = itertools.chain.from_iterable(
        _parallel.batch_by_pixels(_read_image_files(chunk, on_error), lambda file: file.rgb_image.size)
        for chunk in itertools.batched(paths, FILES_PER_CHUNK)
    )
    for results in _parallel.map_in_threads(detect_in_batch, batches):
        yield from results


def detect_in_images(
    model: recognizer.Recognizer, detector: Detector, images: Sequence[Image.Image], min_score: float
) -> list[Signs]:
    """Returns the signs of each RGB image. The crops of all `images` share batches."""
    cells = [_proposals.detect_cells(detector, image, CELL_SCORE_THRESHOLD) for image in images]
    return classify_cells(model, detector, images, cells, min_score)


def classify_cells(
    model: recognizer.Recognizer,
    detector: Detector,
    images: Sequence[Image.Image],
    cells: Sequence[_proposals.Proposals],
    min_score: float,
) -> list[Signs]:
    """Merges, rescores and classifies the network's `cells` for each RGB image, and returns the signs of each."""
    proposals = [
        _proposals.merge_cells(*image_cells, image.size) for image, image_cells in zip(images, cells, strict=True)
    ]
    candidates = [_filter_candidates(scored, min_score) for scored in _rescore_proposals(detector, images, proposals)]
    crops = [
        _crop_sign(model, image, box)
        for image, image_candidates in zip(images, candidates, strict=True)
        for box in image_candidates.boxes.tolist()
    ]
    predictions = _classify_crops(model, crops)
    signs, start = [], 0
    for image_candidates in candidates:
        stop = start + len(image_candidates.boxes)
        signs.append(_score_signs(model, image_candidates, _take_rows(predictions, slice(start, stop)), min_score))
        start = stop
    return [_read_values(model, *pair) for pair in zip(images, signs, strict=True)]


def make_empty_signs(model: recognizer.Recognizer) -> Signs:
    """Returns the result for an image without signs."""
    return Signs(np.empty((0, 4), int), np.empty(0), _classify_crops(model, []))


def _add_seam_signs(
    model: recognizer.Recognizer,
    detector: Detector,
    raw_image: Image.Image,
    image: Image.Image,
    signs: Signs,
    min_score: float,
) -> Signs:
    """Returns the `signs` of the RGB `image`, and those across its seam if `raw_image` is a 360° panorama."""
    if (strip := _seam.cut_strip(raw_image, image)) is None:
        return signs
    [strip_signs] = detect_in_images(model, detector, [strip], min_score)
    all_boxes, is_kept = _seam.select_boxes(signs.boxes, strip_signs.boxes, image.width, strip.width)
    all_signs = jax.tree.map(lambda *columns: np.concatenate(columns), signs, strip_signs)._replace(boxes=all_boxes)
    order = np.argsort(-all_signs.scores, kind="stable")
    kept_signs = _take_rows(all_signs, order[is_kept[order]])
    kept_signs.values = np.concatenate([signs.values, strip_signs.values])[order[is_kept[order]]]
    return kept_signs


def _load_raw_image(source: Any) -> Image.Image:
    """Returns a path, a Pillow image or an array as a Pillow image."""
    if isinstance(source, str | os.PathLike):
        return image_io.read_image(Path(os.fsdecode(source)), source)
    return source if isinstance(source, Image.Image) else _preprocessing.convert_array_to_image(source)


def _convert_to_rgb(source: Image.Image) -> Image.Image:
    """Applies the EXIF orientation, and removes transparency."""
    if not min(source.size):
        raise InputError(f"The image has no pixels: its size is {source.width}×{source.height}.")
    try:
        return image_io.remove_alpha(image_io.apply_orientation(source), "RGB")
    except (ValueError, OSError) as error:
        raise InputError(f"The image cannot be converted from mode {source.mode} to RGB ({error}).") from error


def _read_image_files(paths: Iterable[Path], on_error: Callable[[InputError], object]) -> Iterator[ImageFile]:
    for path in paths:
        try:
            raw_image = image_io.read_image(path, path)
        except InputError as error:
            on_error(error)
            continue
        try:
            rgb_image = _convert_to_rgb(raw_image)
        except InputError as error:
            on_error(InputError(f"{path}: {error}"))
            continue
        yield ImageFile(path, raw_image, rgb_image)


def _rescore_proposals(
    detector: Detector, images: Sequence[Image.Image], proposals: Sequence[_proposals.Proposals]
) -> list[_Candidates]:
    """Returns the proposals of each image with their combined logits."""
    scores = np.concatenate([image_proposals.scores for image_proposals in proposals])
    logits = np.log(scores / (1 - scores.astype(float) + 1e-4))
    if detector.checker is not None:
        crops = [
            _rescoring.crop_boxes(image, proposed.boxes) for image, proposed in zip(images, proposals, strict=True)
        ]
        rescorer_logits = _rescoring.compute_sign_logits(detector.checker, np.concatenate(crops))
        logits += _RESCORER_WEIGHT * rescorer_logits + _LOGIT_BIAS
    image_stops = np.cumsum([len(image_proposals.boxes) for image_proposals in proposals])
    return [
        _Candidates(image_proposals.boxes, image_logits)
        for image_proposals, image_logits in zip(proposals, np.split(logits, image_stops[:-1]), strict=True)
    ]


def _filter_candidates(candidates: _Candidates, min_score: float) -> _Candidates:
    """Drops the boxes that cannot reach `min_score` even with the full bonus, and those in or around a better box."""
    can_reach_threshold = _sigmoid(candidates.logits + _KNOWN_CLASS_BONUS) >= min_score
    candidates = _take_rows(candidates, can_reach_threshold & (candidates.logits > _MIN_RESCORED_LOGIT))
    return _take_rows(
        candidates, boxes.suppress(*candidates, _proposals.SUPPRESSION_IOU, nested=_proposals.NESTED_AREA_FRACTION)
    )


def _crop_sign(model: recognizer.Recognizer, image: Image.Image, box: list[int]) -> np.ndarray:
    """Returns the recogniser's input for `box`, with the margin that `fit` gives to annotated boxes."""
    x1, y1, x2, y2 = box
    crop, box_in_crop = crop_box(image, (x1, y1, x2, y2))
    return image_io.resize_to_format(crop, model.image_format, box_in_crop)


def _classify_crops(model: recognizer.Recognizer, crops: list[np.ndarray]) -> recognizer.Verdicts:
    if not crops:  # `recognize` would trace the model only to learn these shapes.
        class_scores = np.empty((0, len(model.class_names)), np.float32)
        calibrated_outputs = (None, None) if model.calibration is None else (class_scores, np.empty(0, bool))
        return recognizer.Verdicts(np.empty(0, np.intp), class_scores, np.empty(0, np.float32), *calibrated_outputs)
    batch_size = 1 if len(crops) <= _MAX_UNBATCHED_CROPS else _CLASSIFIER_BATCH_SIZE
    batch_count = -(-len(crops) // batch_size)
    batches = np.resize(crops, (batch_count, batch_size, *model.image_format.shape))
    batch_predictions = [recognizer.recognize(model, batch) for batch in batches]
    return jax.tree.map(lambda *outputs: np.concatenate(outputs)[: len(crops)], *batch_predictions)


def _score_signs(
    model: recognizer.Recognizer, candidates: _Candidates, predictions: recognizer.Verdicts, min_score: float
) -> Signs:
    """Adds the bonus for known classes, and returns the candidates that then reach `min_score`, best first."""
    logits = candidates.logits
    if model.calibration is not None:
        relative_novelty = predictions.novelty / max(model.calibration.threshold, 1e-6)
        logits = logits + _KNOWN_CLASS_BONUS * np.clip(1 - relative_novelty, 0, 1)
    scores = _sigmoid(logits)
    kept_indices = np.argsort(-scores, kind="stable")[: np.sum(scores >= min_score)]
    return _take_rows(Signs(candidates.boxes, scores, predictions), kept_indices)


def _read_values(model: recognizer.Recognizer, image: Image.Image, signs: Signs) -> Signs:
    """Returns `signs` with their `values`, and with the classes that those correct."""
    crops = (crop_box(image, (x1, y1, x2, y2))[0] for x1, y1, x2, y2 in signs.boxes.tolist())
    verdicts, numbers = values.read_crops(model, crops, signs.verdicts)
    corrected_signs = Signs(signs.boxes, signs.scores, verdicts)
    corrected_signs.values = numbers
    return corrected_signs


def _take_rows[Tree](tree: Tree, index: np.ndarray | slice) -> Tree:
    return jax.tree.map(lambda array: array[index], tree)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
