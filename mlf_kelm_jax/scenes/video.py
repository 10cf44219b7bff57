"""Detects and tracks the signs in a video, and reports each once. It needs the `video` extra."""

from collections.abc import Callable, Iterator
from pathlib import Path

from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax._io.video import DecodedFrame, Frame, frames
from mlf_kelm_jax.recognizer import Recognizer
from mlf_kelm_jax.scenes import _inference, _video_search
from mlf_kelm_jax.scenes._inference import MIN_SCORE
from mlf_kelm_jax.scenes.detector import Detector
from mlf_kelm_jax.scenes.tracking import Track, Tracker

__all__ = ["Frame", "find", "frames"]


def find(
    model: Recognizer,
    path: str | Path,
    *,
    detector: Detector | None = None,
    min_score: float = MIN_SCORE,
    every: int | None = None,
    on_frame: Callable[[Frame, list[tuple[Box, Track]]], object] | None = None,
) -> Iterator[Track]:
    """Detects, tracks and classifies the signs in a video, in constant memory.

    By default the search is adaptive. A frame is searched in full at least every 0.31 seconds, unless nothing has
    moved, and the frames between are searched only around the signs of those frames. A time-lapse is recognised by
    its content, and each of its frames is searched. Several video streams are searched one after another.

    Args:
      model: the recogniser that classifies the signs.
      path: the video file.
      detector: by default the pretrained one.
      min_score: a sign must reach this score in three searched frames, or in two at the adaptive search's rate.
      every: searches the first of each `every` frames in full, and skips the others. With 1, it searches all.
      on_frame: called with each frame that `every` does not skip, and with its `Tracker.visible`.

    Yields:
      One track per physical sign, a second of video after its last detection.

    Raises:
      InputError: as `frames` does. For a truncated or corrupt video, it follows the tracks of the readable frames.
    """

    def report_frame(frame: DecodedFrame, tracker: Tracker) -> None:
        if on_frame:
            on_frame(Frame(frame.time, frame.to_image(), frame.stream), tracker.visible())

    detector = detector or _inference.load_default_detector()
    yield from _video_search.track_signs(model, detector, path, min_score, every, report_frame)
