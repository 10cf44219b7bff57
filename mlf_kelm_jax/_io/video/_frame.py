"""The types of a video's frames."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from PIL import Image


class _FrameFields(NamedTuple):
    time: float
    picture: Image.Image


class Frame(_FrameFields):
    """One frame of a video. It unpacks to `time` and `picture`.

    Attributes:
      time: seconds from the first frame of its stream, rounded to milliseconds.
      picture: an RGB Pillow image, as a player shows it: upright, deinterlaced, and with square pixels.
      stream: the index of its video stream, from 0.
    """

    stream: int = 0

    def __new__(cls, time: float, picture: Image.Image, stream: int = 0) -> Self:
        frame = super().__new__(cls, time, picture)
        frame.stream = stream
        return frame


class DecodedFrame(NamedTuple):
    """A frame that is still in the codec's pixel format.

    Attributes:
      time: as in `Frame`.
      size: the width and height of its image.
      to_image: converts it to `Frame.picture`. It may be called on any thread, also after the file is closed.
      to_thumbnail: converts it to a small grey array of a fixed size, at a fraction of that cost.
      stream: as in `Frame`.
      capture_interval: in a time-lapse, the estimated seconds since the previous frame's capture, and otherwise 0.
        `scenes._time_lapse` sets it.
    """

    time: float
    size: tuple[int, int]
    to_image: Callable[[], Image.Image]
    to_thumbnail: Callable[[], np.ndarray]
    stream: int = 0
    capture_interval: float = 0.0
