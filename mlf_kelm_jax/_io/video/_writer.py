"""Encodes frames as H.264."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from mlf_kelm_jax._io import atomic
from mlf_kelm_jax._io.video._container import import_av
from mlf_kelm_jax._io.video._frame import Frame

# The unit of the timestamps that are written, in seconds.
_TIME_BASE = Fraction(1, 1000)
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "21"}


def get_stream_path(path: Path, stream: int) -> Path:
    """Returns the file to which `open_video_writer(path)` writes the frames of `stream`."""
    return path.with_stem(f"{path.stem}-stream{stream}") if stream else path


@contextlib.contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that appends a frame to a new H.264 file.

    Each stream gets its own file, whose size is that of its first frame. If no frame is written, no file is created.
    """
    av = import_av(path)
    with contextlib.ExitStack() as stack:
        outputs: dict[int, tuple[Any, Any]] = {}
        timestamps: dict[int, int] = {}

        def write_frame(frame: Frame) -> None:
            width, height = (length + length % 2 for length in frame.picture.size)  # YUV 4:2:0 needs even sizes.
            if frame.stream not in outputs:
                file = stack.enter_context(atomic.atomic_write(get_stream_path(path, frame.stream), replace=False))
                container = stack.enter_context(av.open(file, "w", format="mp4"))
                stream = container.add_stream(
                    "libx264", options=_ENCODER_OPTIONS, width=width, height=height, time_base=_TIME_BASE
                )
                outputs[frame.stream] = container, stream
            container, stream = outputs[frame.stream]
            av_frame = av.VideoFrame.from_image(frame.picture.crop((0, 0, width, height)))
            timestamps[frame.stream] = max(round(frame.time / _TIME_BASE), timestamps.get(frame.stream, -1) + 1)
            av_frame.pts, av_frame.time_base = timestamps[frame.stream], _TIME_BASE
            container.mux(stream.encode(av_frame))

        yield write_frame
        for container, stream in outputs.values():
            container.mux(stream.encode(None))
