"""Pure functions of boxes. A box is x1, y1, x2, y2 in pixels, with x2 and y2 exclusive.

`area`, `iou`, `encode` and `decode` take NumPy or JAX arrays, and can be traced. `suppress` and `match` loop on the
host.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax.scenes._overlap_index import OverlapIndex

__all__ = ["area", "decode", "encode", "iou", "match", "suppress"]

# A NumPy array, or a JAX array that may be traced.
Array = Any

# The size, in cells, of the anchor: the box whose code is zero.
_ANCHOR_SIZE = 4
# The logarithm of a decoded size over the anchor's is clipped to this, so that its exponential cannot overflow.
_MAX_LOG_SCALE = 4


def _get_namespace(*arrays: Array) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def area(boxes: Array) -> Array:
    """Returns the (...) areas of (..., 4) boxes. A box whose corners are swapped has an area of 0."""
    extents = _get_namespace(boxes).maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return extents[..., 0] * extents[..., 1]


def compute_centres(boxes: Array) -> Array:
    """Returns the (..., 2) x and y of the centres of (..., 4) boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Returns the (...) geometric means of the widths and heights of (..., 4) boxes, each taken as at least 1."""
    return np.sqrt(np.maximum(boxes[..., 2:] - boxes[..., :2], 1).prod(-1))


def intersection(a: Array, b: Array) -> Array:
    """Returns the elementwise intersection areas of two arrays of (..., 4) boxes, which broadcast."""
    xp = _get_namespace(a, b)
    return area(xp.concatenate([xp.maximum(a[..., :2], b[..., :2]), xp.minimum(a[..., 2:], b[..., 2:])], -1))


def paired_iou(a: Array, b: Array) -> Array:
    """Returns the elementwise intersection over union of two arrays of (..., 4) boxes, which broadcast."""
    intersection_area = intersection(a, b)
    union_area = area(a) + area(b) - intersection_area
    return intersection_area / _get_namespace(a, b).where(union_area > 0, union_area, 1)


def iou(a: Array, b: Array) -> Array:
    """Returns the (n, m) intersection over union of (n, 4) boxes with (m, 4) boxes. It is 0 for boxes with no area.

    Example:
      >>> from mlf_kelm_jax.scenes import boxes
      >>> boxes.iou([[0, 0, 10, 10]], [[0, 0, 10, 5], [10, 0, 20, 10]]).tolist()
      [[0.5, 0.0]]
    """
    xp = _get_namespace(a, b)
    a, b = (xp.asarray(boxes, float).reshape(-1, 4) for boxes in (a, b))
    return paired_iou(a[:, None], b[None])


def suppress(boxes: Array, scores: Array, threshold: float = 0.5, *, nested: float = 1.0) -> np.ndarray:
    """Greedy non-maximum suppression. Returns the indices of the kept boxes, in order of decreasing score.

    Args:
      boxes: (n, 4).
      scores: (n,). Ties go to the lower index.
      threshold: a box is dropped if its intersection over union with a kept box exceeds this.
      nested: it is also dropped if more than this fraction of the smaller of the two lies in the larger.

    Example:
      >>> from mlf_kelm_jax.scenes import boxes
      >>> boxes.suppress([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]], [0.6, 0.9, 0.7]).tolist()
      [1, 2]
    """
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    areas = area(boxes)
    overlap_index = OverlapIndex(boxes)
    is_suppressed = np.zeros(len(boxes), bool)
    kept_indices = []
    for index in np.argsort(-np.asarray(scores, float), kind="stable").tolist():
        if is_suppressed[index]:
            continue
        kept_indices.append(index)
        neighbours = overlap_index.find_candidates(index)
        intersections = intersection(boxes[index], boxes[neighbours])
        unions = areas[index] + areas[neighbours] - intersections
        smaller_areas = np.minimum(areas[index], areas[neighbours])
        is_suppressed[neighbours] |= (intersections > threshold * unions) | (intersections > nested * smaller_areas)
    return np.array(kept_indices, np.intp)


def match(found: Array, truth: Array, threshold: float = 0.5) -> np.ndarray:
    """Returns, for each detection, the index of its ground-truth box or -1.

    As in COCO's evaluation, each detection in order takes the unmatched ground-truth box with the highest IoU.

    Args:
      found: (n, 4) detections, in order of decreasing score.
      truth: (m, 4) ground-truth boxes.
      threshold: the minimum intersection over union of a match.

    Example:
      >>> from mlf_kelm_jax.scenes import boxes
      >>> boxes.match([[0, 0, 10, 9], [0, 0, 10, 10]], [[0, 0, 10, 10]]).tolist()
      [0, -1]
    """
    ious = np.array(iou(found, truth))
    matches = np.full(len(ious), -1, np.intp)
    for detection_index in np.flatnonzero((ious >= threshold).any(1)):
        truth_index = ious.shape[1] - 1 - ious[detection_index, ::-1].argmax()  # COCO breaks ties by the last index.
        if ious[detection_index, truth_index] >= threshold:
            matches[detection_index] = truth_index
            ious[:, truth_index] = -1
    return matches


def encode(boxes: Array, centres: Array, stride: float) -> Array:
    """Returns the regression targets of (..., 4) boxes for cells of size `stride` at (..., 2) `centres`.

    They are the x and y offsets of the box's centre in cells, and the logarithms of its width and height over 4 cells.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax.scenes import boxes
      >>> boxes.encode(np.array([8, 0, 40, 32]), np.array([20, 20]), 8).tolist()
      [0.5, -0.5, 0.0, 0.0]
    """
    xp = _get_namespace(boxes, centres)
    offsets = (compute_centres(boxes) - centres) / stride
    log_scales = xp.log((boxes[..., 2:] - boxes[..., :2]) / (_ANCHOR_SIZE * stride))
    return xp.concatenate(xp.broadcast_arrays(offsets, log_scales), -1)


def decode(codes: Array, centres: Array, stride: float) -> Array:
    """Inverts `encode`, and returns (..., 4) boxes."""
    xp = _get_namespace(codes, centres)
    box_centres = centres + stride * codes[..., :2]
    half_extents = _ANCHOR_SIZE * stride / 2 * xp.exp(xp.minimum(codes[..., 2:], _MAX_LOG_SCALE))
    return xp.concatenate([box_centres - half_extents, box_centres + half_extents], -1)
