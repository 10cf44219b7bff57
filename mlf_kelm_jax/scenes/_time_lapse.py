"""Recognises time-lapse video by its content, since its timestamps are those of playback.

In ordinary video, frames that are four apart differ about three times as much as consecutive ones. In a time-lapse,
consecutive frames are already nearly unrelated, so the ratio of the two differences approaches 1.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from mlf_kelm_jax._io.video import DecodedFrame
from mlf_kelm_jax.errors import InputError

# The distance in frames of the longer difference. A frame's window has this many frames on each side.
_LAG = 4
# This much of a block's difference, out of 255, is noise.
_NOISE_LEVEL = 6
# Two thumbnails are alike if the sum of their differences beyond the noise level is lower.
_MIN_DIFFERENCE = 30
# The ratio of ordinary driving at 30 frames per second. It stands in for that of a static window.
_ORDINARY_RATIO = 0.3
# A frame that differs from a neighbour is part of a time-lapse if its own window reaches this ratio.
_MIN_WINDOW_RATIO = 0.6
# So is any frame if the moving average of the ratio reaches this, which detects moderate speed-ups too.
_MIN_AVERAGE_RATIO = 0.42
_RATIO_SMOOTHING_FRAMES = 60
# The capture intervals in seconds that are assumed at `_MIN_AVERAGE_RATIO`, and from `_MIN_WINDOW_RATIO` on.
_CAPTURE_INTERVALS = 0.15, 0.5


def mark_time_lapse_frames(frames: Iterable[DecodedFrame]) -> Iterator[DecodedFrame]:
    """Yields `frames` with `capture_interval` set. If they raise `InputError`, the earlier frames come first."""
    window = _Window()
    pending_frames: deque[DecodedFrame] = deque()

    def release_frames(remaining_count: int) -> Iterator[DecodedFrame]:
        while len(pending_frames) > remaining_count:
            capture_interval = window.estimate_capture_interval(-len(pending_frames))
            yield pending_frames.popleft()._replace(capture_interval=capture_interval)

    try:
        for frame in frames:
            window.add_thumbnail(frame.to_thumbnail())
            pending_frames.append(frame)
            if window.is_full():
                yield from release_frames(_LAG)
    except InputError:
        yield from release_frames(0)
        raise
    yield from release_frames(0)


class _Window:
    """The thumbnails of the latest frames, and the ratio of their differences."""

    def __init__(self) -> None:
        self._thumbnails: deque[np.ndarray] = deque(maxlen=2 * _LAG + 1)
        self._has_changed = np.empty(0, bool)
        self._ratio = self._average_ratio = _ORDINARY_RATIO
        self._ratio_count = 1

    def is_full(self) -> bool:
        return len(self._thumbnails) == self._thumbnails.maxlen

    def add_thumbnail(self, thumbnail: np.ndarray) -> None:
        self._thumbnails.append(thumbnail)
        if not self.is_full():
            return
        differences, lagged_difference = self._compute_differences(1), self._compute_differences(_LAG).mean()
        is_different = np.pad(differences >= _MIN_DIFFERENCE, 1)
        self._has_changed = is_different[:-1] | is_different[1:]
        self._ratio = _ORDINARY_RATIO
        if is_different.any():
            self._ratio = min(differences.mean() / max(lagged_difference, 1), 1)
        self._ratio_count = min(self._ratio_count + 1, _RATIO_SMOOTHING_FRAMES)
        self._average_ratio += (self._ratio - self._average_ratio) / self._ratio_count

    def estimate_capture_interval(self, index: int) -> float:
        """Returns the `capture_interval` of the frame at `index` in the window."""
        is_abrupt = self._ratio >= _MIN_WINDOW_RATIO and self._has_changed[index]
        ratio = self._ratio if is_abrupt else self._average_ratio
        return float(np.interp(ratio, (_MIN_AVERAGE_RATIO, _MIN_WINDOW_RATIO), _CAPTURE_INTERVALS, left=0))

    def _compute_differences(self, lag: int) -> np.ndarray:
        thumbnails = np.array(self._thumbnails)
        return np.maximum(np.abs(thumbnails[lag:] - thumbnails[:-lag]) - _NOISE_LEVEL, 0).sum((1, 2))
