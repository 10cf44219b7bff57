"""Finds the signs that cross the seam of a 360° panorama, where its right edge meets its left.

A narrow strip that joins the two edges is searched as another image. Its boxes across the seam replace the fragments
that the panorama itself gave.
"""

import numpy as np
from PIL import Image

from mlf_kelm_jax._io import panoramas

# The strip extends this fraction of the panorama's width to each side of the seam, which is 15°.
_HALF_WIDTH_FRACTION = 1 / 24


def cut_strip(raw_image: Image.Image, image: Image.Image) -> Image.Image | None:
    """Returns the strip of the RGB `image`, or None unless the tags of its `raw_image` say that it spans 360°."""
    if not panoramas.has_seam(raw_image):
        return None
    half_width = max(round(_HALF_WIDTH_FRACTION * image.width), 1)
    return panoramas.crop_across_seam(image, (image.width - half_width, 0, image.width + half_width, image.height))


def select_boxes(
    boxes: np.ndarray, strip_boxes: np.ndarray, width: int, strip_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns all (n + m, 4) boxes in the pixels of the panorama, and which of them to keep.

    A box across the seam has an x2 that exceeds `width`.
    """
    strip_boxes = strip_boxes + np.array([[1, 0, 1, 0]]) * (width - strip_width // 2)
    crosses_seam = (strip_boxes[:, 0] < width) & (strip_boxes[:, 2] > width)
    seam_boxes = strip_boxes[crosses_seam][None]
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2)[:, None]
    centres[..., 0] += width * (centres[..., 0] < width / 2)
    is_fragment = ((seam_boxes[..., :2] <= centres) & (centres <= seam_boxes[..., 2:])).all(2).any(1)
    return np.concatenate([boxes, strip_boxes]), np.concatenate([~is_fragment, crosses_seam])
