"""Converts decoded frames to the images that a player shows."""

import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

# The keys are the top left 2×2 entries of a display matrix, in which a phone records its orientation.
_TRANSPOSE_BY_DISPLAY_MATRIX = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}
# A thumbnail is 32×18 means of 8×8 sampled pixels.
_THUMBNAIL_SAMPLE_SIZE = 256, 144
_THUMBNAIL_BLOCK_SIZE = 8


class FrameConverter:
    """Converts one stream's frames to upright, progressive RGB images with square pixels, on any thread.

    Args:
      av: PyAV.
      stream: the PyAV stream.
      first_frame: any of its frames.
      is_rear_cubemap: whether it is the second row of a cubemap, whose rear face is stored rotated clockwise.
    """

    def __init__(self, av: ModuleType, stream: Any, first_frame: Any, is_rear_cubemap: bool) -> None:
        self._av = av
        self._time_base = stream.time_base
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._thumbnail_reformatter = av.video.reformatter.VideoReformatter()
        self._lock = threading.Lock()
        self._pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        # Only one frame's side data is read, since that frame is then freed only by the garbage collector.
        side_data = first_frame.side_data.get("DISPLAYMATRIX")
        matrix = np.frombuffer(side_data, np.int32)[[0, 1, 3, 4]] if side_data else np.array([1, 0, 0, 1])
        if is_rear_cubemap:
            matrix = np.array([0, -1, 1, 0])
        unit_matrix = np.rint(matrix / max(np.abs(matrix).max(), 1)).astype(int)
        self._transpose = _TRANSPOSE_BY_DISPLAY_MATRIX.get(tuple(unit_matrix.tolist()))
        self._swaps_axes = self._transpose is not None and unit_matrix[0] == 0

    def get_size(self, av_frame: Any) -> tuple[int, int]:
        """Returns the width and height of the image that `convert` returns."""
        width, height = self._get_display_width(av_frame), av_frame.height
        return (height, width) if self._swaps_axes else (width, height)

    def convert(self, av_frame: Any, neighbours: Sequence[Any] = ()) -> Image.Image:
        """Returns the image of `av_frame`. With its previous and next frame as `neighbours`, it is deinterlaced."""
        with self._lock:
            if neighbours:
                av_frame = self._deinterlace(av_frame, *neighbours)
            rgb_frame = self._reformatter.reformat(
                av_frame, self._get_display_width(av_frame), av_frame.height, "rgb24"
            )
        image = Image.fromarray(rgb_frame.to_ndarray())
        return image if self._transpose is None else image.transpose(self._transpose)

    def make_thumbnail(self, av_frame: Any) -> np.ndarray:
        """Returns the (18, 32) mean luma of the blocks of `av_frame`, which is not rotated."""
        samples = self._thumbnail_reformatter.reformat(av_frame, *_THUMBNAIL_SAMPLE_SIZE, "gray", interpolation="POINT")
        return np.asarray(Image.fromarray(samples.to_ndarray()).reduce(_THUMBNAIL_BLOCK_SIZE), np.int16)

    def _deinterlace(self, av_frame: Any, previous_frame: Any, next_frame: Any) -> Any:
        """Returns the first field of `av_frame` at full height.

        Each frame gets its own filter graph, so that skipped frames cost nothing and the result is the same after a
        seek. A neighbour is None at either end of the stream.
        """
        previous_frames, next_frames = (
            [frame] if frame is not None and _get_layout(frame) == _get_layout(av_frame) else []
            for frame in (previous_frame, next_frame)
        )
        graph = self._av.filter.Graph()
        width, height, pixel_format = _get_layout(av_frame)
        source = graph.add_buffer(width=width, height=height, format=pixel_format, time_base=self._time_base)
        graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        for frame in [*previous_frames, av_frame, *next_frames, None]:
            graph.push(frame)
        if previous_frames:
            graph.pull()
        return graph.pull()

    def _get_display_width(self, av_frame: Any) -> int:
        return max(round(av_frame.width * self._pixel_aspect_ratio), 1)


def _get_layout(av_frame: Any) -> tuple[int, int, str]:
    return av_frame.width, av_frame.height, av_frame.format.name
