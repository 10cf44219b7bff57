"""Average precision as COCO defines it, at one IoU threshold and with no limit on the detections per image."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import boxes

__all__ = ["Curve", "Scene", "by_class", "curve", "mean"]

# COCO's recall thresholds, at which the interpolated precision is averaged.
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)


class Scene(NamedTuple):
    """The detections and the ground truth of one image. Boxes are x1, y1, x2, y2, with x2 and y2 exclusive.

    Attributes:
      boxes: (n, 4) detected boxes, in any order.
      scores: (n,) their confidence scores.
      truths: (m, 4) ground-truth boxes.
      labels: (n,) the classes of the detections, for `by_class`.
      true_labels: (m,) the classes of the ground-truth boxes, for `by_class`.
      ignored: (k, 4) regions that need not be detected. As with COCO's crowds, an unmatched detection is not counted
        if at least the fraction `iou` of its area lies in one of them.
    """

    boxes: ArrayLike
    scores: ArrayLike
    truths: ArrayLike
    labels: ArrayLike | None = None
    true_labels: ArrayLike | None = None
    ignored: ArrayLike = ()


class Curve(NamedTuple):
    """A precision-recall curve, with a point for each of the n counted detections, by descending score.

    Attributes:
      average_precision: in [0, 1], the mean over 101 recall thresholds of the highest precision at or above each.
      precision: (n,) the fraction of the detections so far that are true positives.
      recall: (n,) the fraction of the ground-truth boxes that they match.
      scores: (n,) each detection's score.
      is_right: (n,) whether each detection is a true positive.
      truths: the number of ground-truth boxes.
    """

    average_precision: float
    precision: np.ndarray
    recall: np.ndarray
    scores: np.ndarray
    is_right: np.ndarray
    truths: int


def curve(scenes: Iterable[Scene], iou: float = 0.5) -> Curve:
    """Returns the class-agnostic precision-recall curve, in which all signs are one class.

    Args:
      scenes: one for each image, including those with no sign.
      iou: the intersection over union from which a detection matches a ground-truth box. Each is matched at most once.

    Raises:
      InputError: if there is no ground-truth box, or a scene's arrays have inconsistent shapes or are not finite.

    Example:
      >>> from mlf_kelm_jax.scenes import precision
      >>> scene = precision.Scene([[0, 0, 9, 9], [20, 0, 29, 9]], scores=[0.9, 0.6], truths=[[20, 0, 30, 10]])
      >>> result = precision.curve([scene])
      >>> result.average_precision, result.recall.tolist()
      (0.5, [0.0, 1.0])
    """
    if not 0 < iou <= 1:
        raise InputError(f"iou must be in (0, 1], got {iou}.")
    matches = [_match_detections(scene, iou) for scene in scenes]
    ground_truth_count = sum(match.ground_truth_count for match in matches)
    if not ground_truth_count:
        raise InputError(f"Average precision is undefined: the {len(matches)} scenes have no ground-truth box.")
    scores = np.concatenate([match.scores for match in matches])
    order = np.argsort(-scores, kind="stable")
    is_true_positive = np.concatenate([match.is_true_positive for match in matches])[order]

    true_positive_counts = np.cumsum(is_true_positive)
    precision = true_positive_counts / np.arange(1, len(order) + 1)
    recall = true_positive_counts / ground_truth_count
    # The appended 0 is the precision at the thresholds that the recall never reaches.
    interpolated_precision = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    average_precision = float(interpolated_precision[np.searchsorted(recall, _RECALL_THRESHOLDS)].mean())
    return Curve(average_precision, precision, recall, scores[order], is_true_positive, ground_truth_count)


def by_class(scenes: Iterable[Scene], iou: float = 0.5) -> dict[int, Curve]:
    """Returns the `curve` of each label that has a ground-truth box. A detection matches only boxes of its class.

    Example:
      >>> from mlf_kelm_jax.scenes import precision
      >>> signs = [[0, 0, 9, 9], [20, 0, 29, 9]]
      >>> curves = precision.by_class([precision.Scene(signs, [0.9, 0.6], signs, labels=[3, 3], true_labels=[3, 5])])
      >>> {label: curve.average_precision for label, curve in curves.items()}, precision.mean(curves.values())
      ({3: 1.0, 5: 0.0}, 0.5)
    """
    labelled_scenes = [_validate_labelled_scene(scene) for scene in scenes]
    present_labels = sorted({label for scene in labelled_scenes for label in scene.true_labels.tolist()})
    return {
        int(label): curve((scene.select_class(label) for scene in labelled_scenes), iou) for label in present_labels
    }


def mean(curves: Iterable[Curve]) -> float:
    """Returns the mean average precision of one or more curves."""
    average_precisions = [class_curve.average_precision for class_curve in curves]
    if not average_precisions:
        raise InputError("Mean average precision is undefined: curves is empty, as no ground-truth box has a class.")
    return float(np.mean(average_precisions))


class _Matches(NamedTuple):
    """The counted detections of one image."""

    scores: np.ndarray
    is_true_positive: np.ndarray
    ground_truth_count: int


class _LabelledScene(NamedTuple):
    """A `Scene` whose arrays, including its labels, have been validated."""

    boxes: np.ndarray
    scores: np.ndarray
    truths: np.ndarray
    labels: np.ndarray
    true_labels: np.ndarray
    ignored: ArrayLike

    def select_class(self, label: float) -> Scene:
        is_selected = self.labels == label
        true_boxes = self.truths[self.true_labels == label]
        return Scene(self.boxes[is_selected], self.scores[is_selected], true_boxes, ignored=self.ignored)


def _match_detections(scene: Scene, iou: float) -> _Matches:
    detected_boxes, true_boxes = _validate_boxes("boxes", scene.boxes), _validate_boxes("truths", scene.truths)
    scores = _validate_vector("scores", scene.scores, len(detected_boxes))
    if not len(detected_boxes):
        return _Matches(scores, np.zeros(0, bool), len(true_boxes))
    order = np.argsort(-scores, kind="stable")
    detected_boxes, scores = detected_boxes[order], scores[order]
    is_true_positive = boxes.match(detected_boxes, true_boxes, iou) >= 0

    ignored_boxes = _validate_boxes("ignored", scene.ignored)
    ignored_area = boxes.intersection(detected_boxes[:, None], ignored_boxes[None]).max(1, initial=0)
    is_in_ignored_region = (ignored_area > 0) & (ignored_area >= iou * boxes.area(detected_boxes))
    is_counted = is_true_positive | ~is_in_ignored_region
    return _Matches(scores[is_counted], is_true_positive[is_counted], len(true_boxes))


def _validate_labelled_scene(scene: Scene) -> _LabelledScene:
    detected_boxes, true_boxes = _validate_boxes("boxes", scene.boxes), _validate_boxes("truths", scene.truths)
    return _LabelledScene(
        boxes=detected_boxes,
        scores=_validate_vector("scores", scene.scores, len(detected_boxes)),
        truths=true_boxes,
        labels=_validate_vector("labels", scene.labels, len(detected_boxes)),
        true_labels=_validate_vector("true_labels", scene.true_labels, len(true_boxes)),
        ignored=scene.ignored,
    )


def _validate_boxes(field_name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    if array.size and array.shape[1:] != (4,):
        raise InputError(f"Scene.{field_name} must have shape (n, 4), got {array.shape}.")
    _check_finite(field_name, array)
    return array.reshape(-1, 4)


def _validate_vector(field_name: str, values: ArrayLike | None, box_count: int) -> np.ndarray:
    array = np.asarray(() if values is None else values, float)
    if array.shape != (box_count,):
        raise InputError(f"Scene.{field_name} must have shape ({box_count},), one value per box, got {array.shape}.")
    _check_finite(field_name, array)
    return array


def _check_finite(field_name: str, array: np.ndarray) -> None:
    if not np.isfinite(array).all():
        raise InputError(f"Scene.{field_name} must be finite, got {array[~np.isfinite(array)][0]}.")
