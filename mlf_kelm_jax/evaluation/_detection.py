"""Metrics of detection. Every average precision that the project reports is computed here.

They are COCO's AP at an IoU of 0.5. All detections count, including those that the recogniser flags as unknown.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.scenes import MIN_SCORE, Signs, boxes, precision

# The label of a ground-truth box whose class is not known.
UNLABELLED = -1


class ImageResult(NamedTuple):
    """An image's ground truth, with the model's class indices as labels, and its detections at `min_score=0`."""

    ground_truth: AnnotatedImage
    detections: Signs


def compute_class_agnostic_curve(results: Sequence[ImageResult]) -> precision.Curve:
    """Returns the precision-recall curve of all signs as one class, with detections ranked by their score."""
    return precision.curve(
        precision.Scene(detections.boxes, detections.scores, ground_truth.boxes, ignored=ground_truth.ignored_boxes)
        for ground_truth, detections in results
    )


def compute_class_curves(
    results: Sequence[ImageResult], class_groups: np.ndarray | None = None
) -> dict[int, precision.Curve]:
    """Returns the curve of each class that has a ground-truth box. Their `precision.mean` is the mAP.

    Detections are ranked by their score times the predicted class's probability, or by their score alone if the model
    has no calibration. `UNLABELLED` boxes are ignored.

    Args:
      results: one for each image.
      class_groups: the group of each class index. If it is given, the curves are of groups instead of classes.
    """
    scenes = []
    for ground_truth, (detected_boxes, scores, predictions) in results:
        if predictions.probabilities is not None:
            scores = scores * predictions.probabilities.max(1)
        is_labelled = ground_truth.labels != UNLABELLED
        labels, true_labels = predictions.labels, ground_truth.labels[is_labelled]
        if class_groups is not None:
            labels, true_labels = class_groups[labels], class_groups[true_labels]
        true_boxes = ground_truth.boxes[is_labelled]
        ignored_boxes = np.vstack([ground_truth.ignored_boxes, ground_truth.boxes[~is_labelled]])
        scenes.append(precision.Scene(detected_boxes, scores, true_boxes, labels, true_labels, ignored_boxes))
    return precision.by_class(scenes)


def count_reported_detections(curve: precision.Curve) -> tuple[int, int]:
    """Returns the true and the false positives of a class-agnostic `curve` at the default score threshold."""
    is_true_positive = curve.is_right[curve.scores >= MIN_SCORE]
    return int(is_true_positive.sum()), int((~is_true_positive).sum())


def summarise_detections(class_names: Sequence[str], results: Sequence[ImageResult]) -> dict[str, Any]:
    """Returns the `detection` object of `mlf-kelm evaluate`'s JSON."""
    class_agnostic_curve = compute_class_agnostic_curve(results)
    class_curves = compute_class_curves(results)
    true_positive_count, false_positive_count = count_reported_detections(class_agnostic_curve)
    return {
        "scenes": len(results),
        "empty_scenes": sum(not len(result.ground_truth.boxes) for result in results),
        "signs": class_agnostic_curve.truths,
        "average_precision": class_agnostic_curve.average_precision,
        "mean_average_precision": precision.mean(class_curves.values()) if class_curves else None,
        "min_score": MIN_SCORE,
        "found": true_positive_count,
        "false": false_positive_count,
        "classes": [
            {
                "label": label,
                "name": class_names[label],
                "signs": curve.truths,
                "average_precision": curve.average_precision,
            }
            for label, curve in class_curves.items()
        ],
        "missed": [
            {"path": str(result.ground_truth.file), "box": box}
            for result in results
            for box in _select_missed_boxes(result).tolist()
        ],
    }


def _select_missed_boxes(result: ImageResult) -> np.ndarray:
    """Returns the ground-truth boxes that no detection matches at the default score threshold."""
    ground_truth, detections = result
    matched_indices = boxes.match(detections.boxes[detections.scores >= MIN_SCORE], ground_truth.boxes)
    return np.delete(ground_truth.boxes, matched_indices[matched_indices >= 0], axis=0)
