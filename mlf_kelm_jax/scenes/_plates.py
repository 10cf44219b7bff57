"""Attaches each supplementary plate to the sign above it, from the geometry of their boxes alone.

Every limit is a ratio between two boxes on one post, so it holds at any distance and viewing angle.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from mlf_kelm_jax.scenes import boxes

# The range of the vertical distance from a box's bottom to the top of a plate, as a fraction of the sign's height.
_MIN_VERTICAL_GAP, _MAX_VERTICAL_GAP = -0.2, 0.4
# Bounds the horizontal distance between the centres of a sign and its plate, as a fraction of the larger width.
_MAX_CENTRE_OFFSET = 0.3
# The range of a plate's width over its sign's.
_MIN_WIDTH_RATIO, _MAX_WIDTH_RATIO = 0.45, 1.8
# A box of any shape can be a plate up to this fraction of the sign's height.
_MAX_HEIGHT_RATIO = 0.6
# Up to this fraction, it must also be more elongated than the sign, by `_MIN_RELATIVE_ASPECT_RATIO`.
_MAX_ELONGATED_HEIGHT_RATIO = 0.9
_MIN_RELATIVE_ASPECT_RATIO = 1.25
# A box with a higher width / height is a direction board, which has no plates.
_MAX_SIGN_ASPECT_RATIO = 2.0


def find_parent_signs(sign_boxes: ArrayLike) -> np.ndarray:
    """Returns, for each of the (n, 4) boxes of one image, the index of the sign whose plate it is, or -1.

    A plate is centred directly below a sign or below another of its plates, and is lower than that sign. Two signs of
    similar height on one post are not attached, and nor are stacked direction boards. A parent is never a plate.
    """
    corners = np.asarray(sign_boxes, float).reshape(-1, 4)
    widths, heights = np.maximum(corners[:, 2:] - corners[:, :2], 1).T
    centres_x, centres_y = boxes.compute_centres(corners).T
    parent_indices = np.full(len(corners), -1, np.intp)
    # For each box, the sign to which a plate directly below it would belong. Upper boxes are resolved first.
    sign_indices = np.arange(len(corners))
    for index in np.argsort(centres_y, kind="stable"):
        sign_widths, sign_heights = widths[sign_indices], heights[sign_indices]
        width_ratios, height_ratios = widths[index] / sign_widths, heights[index] / sign_heights
        gaps = (corners[index, 1] - corners[:, 3]) / sign_heights
        offsets = np.abs(centres_x[index] - centres_x) / np.maximum(widths[index], sign_widths)
        is_elongated = width_ratios >= _MIN_RELATIVE_ASPECT_RATIO * height_ratios
        is_candidate = (
            (centres_y < corners[index, 1])
            & (gaps >= _MIN_VERTICAL_GAP)
            & (gaps <= _MAX_VERTICAL_GAP)
            & (offsets <= _MAX_CENTRE_OFFSET)
            & (width_ratios >= _MIN_WIDTH_RATIO)
            & (width_ratios <= _MAX_WIDTH_RATIO)
            & (height_ratios <= np.where(is_elongated, _MAX_ELONGATED_HEIGHT_RATIO, _MAX_HEIGHT_RATIO))
            & (sign_widths <= _MAX_SIGN_ASPECT_RATIO * sign_heights)
        )
        if is_candidate.any():
            nearest_index = np.where(is_candidate, np.abs(gaps) + offsets, np.inf).argmin()
            parent_indices[index] = sign_indices[index] = sign_indices[nearest_index]
    return parent_indices


def find_parent_track(track_number: int, frame_boxes: Mapping[int, Sequence[int]]) -> int:
    """Returns the number of the track whose plate `track_number` is, or -1, from one frame's boxes by track number."""
    numbers = list(frame_boxes)
    parent_index = int(find_parent_signs(np.array(list(frame_boxes.values())))[numbers.index(track_number)])
    return numbers[parent_index] if parent_index >= 0 else -1
