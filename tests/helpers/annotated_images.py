"""Builds small annotated images and detection results."""

import numpy as np

from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.evaluation._detection import ImageResult


def save_annotated_image(path, image, boxes, ignored_boxes=()):
    image.save(path)
    return AnnotatedImage(File(str(path)), _to_boxes(boxes), np.zeros(len(boxes), int), _to_boxes(ignored_boxes))


def make_predictions(probabilities):
    """Returns the recogniser's outputs for (n, classes) `probabilities`. A maximum under 0.5 is flagged as unknown."""
    probabilities = np.array(probabilities, float)
    max_probabilities = probabilities.max(1)
    labels, is_unknown = probabilities.argmax(1), max_probabilities < 0.5
    return recognizer.Verdicts(labels, probabilities, 1 - max_probabilities, probabilities, is_unknown)


def make_result(true_boxes, true_labels, detected_boxes, scores, probabilities, ignored_boxes=()):
    ground_truth = AnnotatedImage(File("a.png"), _to_boxes(true_boxes), np.array(true_labels), _to_boxes(ignored_boxes))
    detections = scenes.Signs(_to_boxes(detected_boxes), np.array(scores), make_predictions(probabilities))
    return ImageResult(ground_truth, detections)


def _to_boxes(boxes):
    return np.array(boxes, int).reshape(-1, 4)
