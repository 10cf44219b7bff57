"""Average precision on GTSDB, as `mlf-kelm evaluate` computes it, and also by the benchmark's categories."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.evaluation import _detection
from mlf_kelm_jax.evaluation._detection import ImageResult
from mlf_kelm_jax.scenes import precision
from mlf_kelm_jax.scenes.detector import Detector

# The labels of each category in GTSDB's ReadMe. The remaining classes are "other", which the benchmark does not score.
CATEGORIES = {
    "prohibitory": (*range(6), *range(7, 11), 15, 16),
    "danger": (11, *range(18, 32)),
    "mandatory": tuple(range(33, 41)),
}
# Signs are compared with GTSRB's images as grey thumbnails of this format.
_THUMBNAIL_FORMAT = ImageFormat(32, crop=True)
# From this correlation with a GTSRB image of its class, a sign counts as shared. That includes some similar signs.
_MIN_SHARED_CORRELATION = 0.85


class Curves(NamedTuple):
    """The precision-recall curves of a subset of the signs."""

    by_category: dict[str, precision.Curve]
    by_class: dict[int, precision.Curve]
    class_agnostic: precision.Curve


def load_gtsrb_descriptors(gtsrb_dir: Path, cache_dir: Path) -> list[np.ndarray]:
    """Returns, for each class, the normalised thumbnails of GTSRB's training split, which the recogniser has seen."""
    split = gtsrb.load(gtsrb_dir, _THUMBNAIL_FORMAT, cache_dir=cache_dir).train
    return [_normalise_thumbnails(split.images[split.labels == label]) for label in range(len(gtsrb.CLASS_NAMES))]


def evaluate_split(
    model: recognizer.Recognizer,
    detector: Detector,
    images: list[AnnotatedImage],
    gtsrb_descriptors: list[np.ndarray] | None,
) -> dict[str, Curves]:
    """Returns the curves of "all" signs and, with `gtsrb_descriptors`, of the "unshared" signs if there are any."""
    results, unshared_results = [], []
    for annotated_image in progress.make_bar(images, "Scoring"):
        image = annotated_image.read_rgb_image()
        detections = scenes.find(model, image, detector=detector, min_score=0)
        results.append(ImageResult(annotated_image, detections))
        if gtsrb_descriptors:
            unshared_ground_truth = _ignore_shared_signs(annotated_image, image, gtsrb_descriptors)
            unshared_results.append(ImageResult(unshared_ground_truth, detections))
    curves_by_subset = {"all": compute_curves(results)}
    if any(len(result.ground_truth.boxes) for result in unshared_results):
        curves_by_subset["unshared"] = compute_curves(unshared_results)
    return curves_by_subset


def compute_curves(results: list[ImageResult]) -> Curves:
    """Returns the curves of `results`. A category's curve also accepts a wrong class within that category."""
    category_indices = np.full(len(gtsrb.CLASS_NAMES), len(CATEGORIES))
    for index, labels in enumerate(CATEGORIES.values()):
        category_indices[list(labels)] = index
    category_curves = _detection.compute_class_curves(results, category_indices)
    return Curves(
        by_category={name: category_curves[index] for index, name in enumerate(CATEGORIES) if index in category_curves},
        by_class=_detection.compute_class_curves(results),
        class_agnostic=_detection.compute_class_agnostic_curve(results),
    )


def summarise_curves(curves: Curves) -> dict[str, Any]:
    """Returns one subset's entry in results.json. "mean_of_classes" is the mean average precision."""
    true_positive_count, _ = _detection.count_reported_detections(curves.class_agnostic)
    return {
        "signs": curves.class_agnostic.truths,
        "categories": {name: curve.average_precision for name, curve in curves.by_category.items()},
        "mean_of_categories": precision.mean(curves.by_category.values()) if curves.by_category else None,
        "classes": {gtsrb.CLASS_NAMES[label]: curve.average_precision for label, curve in curves.by_class.items()},
        "mean_of_classes": precision.mean(curves.by_class.values()),
        "one_class": curves.class_agnostic.average_precision,
        "recall_at_default": true_positive_count / curves.class_agnostic.truths,
    }


def _normalise_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Flattens to rows of zero mean and unit norm, whose dot products are correlations."""
    descriptors = thumbnails.reshape(len(thumbnails), _THUMBNAIL_FORMAT.size**2).astype(np.float32)
    descriptors -= descriptors.mean(1, keepdims=True)
    return descriptors / np.maximum(np.linalg.norm(descriptors, axis=1, keepdims=True), 1e-6)


def _ignore_shared_signs(
    ground_truth: AnnotatedImage, image: Image.Image, gtsrb_descriptors: list[np.ndarray]
) -> AnnotatedImage:
    """Moves the signs that match one of `gtsrb_descriptors` to `ignored_boxes`."""
    is_shared = np.zeros(len(ground_truth.boxes), bool)
    for index, (box, label) in enumerate(zip(ground_truth.boxes.tolist(), ground_truth.labels, strict=True)):
        [descriptor] = _normalise_thumbnails(image_io.resize_to_format(image, _THUMBNAIL_FORMAT, tuple(box))[None])
        is_shared[index] = np.any(gtsrb_descriptors[label] @ descriptor >= _MIN_SHARED_CORRELATION)
    return ground_truth._replace(
        boxes=ground_truth.boxes[~is_shared],
        labels=ground_truth.labels[~is_shared],
        ignored_boxes=np.vstack([ground_truth.ignored_boxes, ground_truth.boxes[is_shared]]),
    )
