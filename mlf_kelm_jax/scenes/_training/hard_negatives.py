"""Mines a detector's false positives in GTSDB's images, so that later examples contain them more often."""

import dataclasses

import numpy as np
from PIL import Image

from mlf_kelm_jax._base import progress
from mlf_kelm_jax.scenes import _proposals, boxes
from mlf_kelm_jax.scenes._training.copy_paste import Sources
from mlf_kelm_jax.scenes.detector import Detector

# Only this many of an image's unannotated detections, those with the highest scores, are used.
_MAX_DETECTIONS_PER_IMAGE = 10
# An unannotated detection with at least this score is a hard negative.
_MIN_SCORE = 0.25
# From this score, a hard negative is listed twice, and a blue one is ignored instead.
_HIGH_SCORE = 0.5
# From this score, an unannotated detection of any colour is ignored, since it is probably a sign.
_PROBABLE_SIGN_SCORE = 0.88
# A detection is blue if more than this fraction of its pixels are.
_MIN_BLUE_FRACTION = 0.12


def mine_hard_negatives(detector: Detector, sources: Sources) -> Sources:
    """Returns `sources` with the detections that overlap no annotation added to its `hard_negatives`.

    GTSDB annotates only its 43 classes, and most of its other signs are blue. Detections that may be such signs are
    added to the images' `ignored_boxes` instead, so that they are not learnt as background.
    """
    images, hard_negatives = [], []
    for image_index, annotated_image in enumerate(progress.make_bar(sources.images, "Mining hard negatives")):
        image = annotated_image.read_rgb_image()
        cell_boxes, cell_scores = _proposals.detect_cells(detector, image, _MIN_SCORE)
        detected_boxes, scores = _proposals.merge_cells(
            cell_boxes, cell_scores, image.size, _proposals.NESTED_AREA_FRACTION
        )

        annotated_boxes = np.vstack([annotated_image.boxes, annotated_image.ignored_boxes])
        is_annotated = boxes.intersection(detected_boxes[:, None], annotated_boxes[None]).any(1)
        indices = np.flatnonzero(~is_annotated)[:_MAX_DETECTIONS_PER_IMAGE]
        detected_boxes, scores = detected_boxes[indices], scores[indices]

        is_blue = np.array([_is_blue(image.crop(box)) for box in detected_boxes.tolist()], bool)
        may_be_sign = scores >= np.where(is_blue, _HIGH_SCORE, _PROBABLE_SIGN_SCORE)
        ignored_boxes = np.vstack([annotated_image.ignored_boxes, detected_boxes[may_be_sign]])
        images.append(annotated_image._replace(ignored_boxes=ignored_boxes))
        is_repeated = ~may_be_sign & (scores >= _HIGH_SCORE)
        known_negatives = sources.get_hard_negatives(image_index)
        hard_negatives.append(np.vstack([known_negatives, detected_boxes[~may_be_sign], detected_boxes[is_repeated]]))
    return dataclasses.replace(sources, images=images, hard_negatives=hard_negatives)


def _is_blue(image: Image.Image) -> bool:
    red, green, blue = np.moveaxis(np.asarray(image, np.float32), 2, 0)
    return bool(np.mean((blue > 1.35 * red + 3) & (blue > 1.25 * green)) > _MIN_BLUE_FRACTION)
