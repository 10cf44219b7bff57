"""Draws detections on an image, each as a box with a caption."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from mlf_kelm_jax._io import captions
from mlf_kelm_jax._io.images import Box

_KNOWN_COLOUR = "#3cf06e"
_UNKNOWN_COLOUR = "#ffb428"
# The font size is this fraction of the image's longer side.
_FONT_SIZE_FRACTION = 1 / 64
# In pixels. Smaller text is illegible.
_MIN_FONT_SIZE = 10
# A caption that does not fit is tried again at this fraction of its size.
_FONT_SHRINK_FACTOR = 0.7
# An outline is at most this fraction of its sign's shorter side, so that it does not hide a neighbouring sign.
_MAX_LINE_WIDTH_FRACTION = 0.1
# A longer class name is truncated, so that its caption does not cover the image.
_MAX_NAME_LENGTH = 60


class Detection(NamedTuple):
    """A sign to draw. `confidence` is the probability of the class `name`, or None for an uncalibrated model."""

    box: Box
    name: str
    confidence: float | None
    is_unknown: bool


def draw_detections(image: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    """Returns a copy of an RGB image with a box and a caption for each detection. Unknown signs are orange.

    A caption never covers a sign or another caption. It shrinks to fit, and is omitted if even the smallest would.
    """
    image = image.copy()
    draw = ImageDraw.Draw(image)
    font_size = max(round(max(image.size) * _FONT_SIZE_FRACTION), _MIN_FONT_SIZE)
    is_occupied = np.zeros((image.height, image.width), bool)
    outline_boxes = []
    for detection in detections:
        x1, y1, x2, y2 = detection.box
        line_width = max(min(font_size // 6, round(min(x2 - x1, y2 - y1) * _MAX_LINE_WIDTH_FRACTION)), 1)
        outline_boxes.append((x1 - line_width, y1 - line_width, x2 + line_width, y2 + line_width))
        draw.rectangle(_to_inclusive(outline_boxes[-1]), outline=_get_colour(detection), width=line_width)
        is_occupied[_to_slices(outline_boxes[-1])] = True

    for detection, outline_box in zip(detections, outline_boxes, strict=True):
        if fitted_caption := _fit_caption(_format_caption(detection), font_size, outline_box, is_occupied):
            mask, caption_box = fitted_caption
            x1, y1, x2, _ = caption_box
            draw.rectangle(_to_inclusive(caption_box), _get_colour(detection))
            image.paste("black", ((x1 + x2 - mask.width) // 2, y1), mask)
            is_occupied[_to_slices(caption_box)] = True
    return image


def _get_colour(detection: Detection) -> str:
    return _UNKNOWN_COLOUR if detection.is_unknown else _KNOWN_COLOUR


def _format_caption(detection: Detection) -> str:
    if detection.is_unknown:
        return "unknown"
    name = detection.name[:_MAX_NAME_LENGTH]
    return name if detection.confidence is None else f"{name} ({detection.confidence:.0%})"


def _to_inclusive(box: Box) -> Box:
    return box[0], box[1], box[2] - 1, box[3] - 1


def _to_slices(box: Box) -> tuple[slice, slice]:
    x1, y1, x2, y2 = (max(coordinate, 0) for coordinate in box)
    return slice(y1, y2), slice(x1, x2)


def _fit_caption(caption: str, font_size: int, box: Box, is_occupied: np.ndarray) -> tuple[Image.Image, Box] | None:
    """Returns the mask and the box of the largest caption that touches `box` and no pixel that `is_occupied`."""
    (x1, y1, x2, y2), (image_height, image_width) = box, is_occupied.shape
    while True:
        mask = captions.render_line(caption, font_size)
        width, height = mask.width + font_size // 2, mask.height
        above_and_below = [(x, y) for x in (x1, x2 - width) for y in (y1 - height, y2)]
        beside = [(x, y) for y in (y1, y2 - height) for x in (x2, x1 - width)]
        for x, y in above_and_below + beside:
            left, top = max(min(x, image_width - width), 0), max(min(y, image_height - height), 0)
            caption_box = left, top, left + width, top + height
            is_truncated = width > image_width and font_size > _MIN_FONT_SIZE
            if not is_truncated and not is_occupied[_to_slices(caption_box)].any():
                return mask, caption_box
        if font_size == _MIN_FONT_SIZE:
            return None
        font_size = max(round(font_size * _FONT_SHRINK_FACTOR), _MIN_FONT_SIZE)
