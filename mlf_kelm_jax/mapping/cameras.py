"""Converts boxes in flat and equirectangular images to directions and angular sizes."""

from typing import NamedTuple

import numpy as np

__all__ = ["PANORAMA_FIELD_OF_VIEW", "Rays", "cast_rays"]

PANORAMA_FIELD_OF_VIEW = 360.0
# The standard deviation of a box's centre and height has one part in pixels, and one relative to its height.
_BOX_ERROR_PIXELS = 1.0
_BOX_ERROR_FRACTION = 0.03
# The relative error of a box that touches the edge of a flat image, and so may be truncated.
_TRUNCATED_ERROR_FRACTION = 0.5
_EDGE_PIXELS = 2


class Rays(NamedTuple):
    """The geometry of n boxes, relative to a level camera.

    Attributes:
      azimuths: (n,) radians clockwise from the centre of the image.
      slopes: (n,) each sign's height above the camera, divided by its horizontal range.
      angular_heights: (n,) each sign's vertical size, divided by its horizontal range.
      aspect_ratios: (n,) its apparent width divided by its height.
      box_errors: (n,) the standard deviation of each box's centre and height, as a fraction of its height.
    """

    azimuths: np.ndarray
    slopes: np.ndarray
    angular_heights: np.ndarray
    aspect_ratios: np.ndarray
    box_errors: np.ndarray


def cast_rays(boxes: np.ndarray, image_size: tuple[int, int], field_of_view: float) -> Rays:
    """Returns the rays through (n, 4) `boxes` of x1, y1, x2 and y2.

    Args:
      boxes: in pixels. In a panorama, x2 exceeds the width for a box that crosses the seam.
      image_size: the width and the height, in pixels.
      field_of_view: horizontal, in degrees. 360 is an equirectangular panorama, and any other a pinhole camera whose
        principal point is the centre of the image.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax.mapping import cameras
      >>> rays = cameras.cast_rays(np.array([[2990, 990, 3010, 1010]]), (4000, 2000), field_of_view=360)
      >>> np.degrees(rays.azimuths).round()
      array([90.])
    """
    width, height = image_size
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    right, up = boxes[:, 0::2] - width / 2, height / 2 - boxes[:, 1::2]
    box_errors = np.hypot(_BOX_ERROR_PIXELS / (boxes[:, 3] - boxes[:, 1]), _BOX_ERROR_FRACTION)
    if field_of_view == PANORAMA_FIELD_OF_VIEW:
        radians_per_pixel = 2 * np.pi / width
        edge_azimuths = right * radians_per_pixel
        edge_slopes = np.tan(np.clip(up * radians_per_pixel, -1.5, 1.5))
    else:
        focal_length = width / 2 / np.tan(np.radians(field_of_view) / 2)
        edge_azimuths = np.arctan(right / focal_length)
        edge_slopes = up / np.hypot(focal_length, right.mean(1, keepdims=True))
        margins = np.column_stack([boxes[:, :2], np.array([image_size]) - boxes[:, 2:]])
        box_errors = np.where(margins.min(1) < _EDGE_PIXELS, _TRUNCATED_ERROR_FRACTION, box_errors)
    angular_heights = np.maximum(edge_slopes[:, 0] - edge_slopes[:, 1], 1e-4)
    aspect_ratios = (edge_azimuths[:, 1] - edge_azimuths[:, 0]) / angular_heights
    return Rays(edge_azimuths.mean(1), edge_slopes.mean(1), angular_heights, aspect_ratios, box_errors)
