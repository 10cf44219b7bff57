"""Connects the decoding of a video, the search of its frames and the tracker."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mlf_kelm_jax import values
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.video import DecodedFrame
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import Recognizer
from mlf_kelm_jax.scenes import _adaptive_search, _inference, _parallel, _time_lapse
from mlf_kelm_jax.scenes._adaptive_search import SearchedFrame
from mlf_kelm_jax.scenes.detector import Detector
from mlf_kelm_jax.scenes.tracking import Track, Tracker

# A detection continues a track if it reaches this fraction of `min_score`. Without it, a faint sign would be lost
# and then reported again.
_CONTINUATION_SCORE_FRACTION = 0.5
# Checkpoints are at least this many seconds of video apart.
_MIN_CHECKPOINT_INTERVAL = 2.0

# A position from which a search can resume, as JSON values: the `stream`, the frame's `time` and the `tracker`'s state.
type Checkpoint = dict[str, Any]


def track_signs(
    model: Recognizer,
    detector: Detector,
    path: str | Path,
    min_score: float,
    every: int | None,
    on_frame: Callable[[DecodedFrame, Tracker], object],
    *,
    checkpoint: Checkpoint | None = None,
    on_checkpoint: Callable[[Checkpoint], object] | None = None,
) -> Iterator[Track]:
    """Implements `video.find`. A frame is converted for `on_frame` only if that calls its `to_image`.

    `on_checkpoint` is called where every earlier track has been yielded. Given such a `checkpoint`, the search
    yields exactly the remaining tracks. The frames before it are decoded, but not searched or passed to `on_frame`.
    """
    _inference.validate_min_score(min_score)
    video_io.validate_every(1 if every is None else every)
    search_frames = _adaptive_search.search_frames if every is None else _search_all_frames
    tracker, first_stream, start_time = Tracker(min_score), 0, 0.0
    if checkpoint:
        first_stream, start_time = checkpoint["stream"], checkpoint["time"]
        tracker.restore_state(checkpoint["tracker"])
    errors: list[InputError] = []
    for stream in range(first_stream, video_io.count_streams(path)):
        if stream > first_stream:
            tracker.start_stream(stream)
            start_time = 0.0
        frames = _select_frames(path, stream, every or 1, start_time)
        checkpoint_time = start_time
        try:
            for result in search_frames(model, detector, frames, _CONTINUATION_SCORE_FRACTION * min_score):
                frame = result.frame
                is_due = result.is_restart_point and frame.time - checkpoint_time >= _MIN_CHECKPOINT_INTERVAL
                # A search that resumed after a damaged stream would not report that stream's error.
                if on_checkpoint and is_due and not errors and not tracker.get_active_numbers():
                    checkpoint_time = frame.time
                    on_checkpoint({"stream": stream, "time": frame.time, "tracker": tracker.get_state()})
                if result.signs is not None:
                    ended_tracks = tracker.update(
                        frame.time, result.signs, frame.size, crops=result.crops, min_interval=frame.capture_interval
                    )
                    yield from (apply_track_value(model, track) for track in ended_tracks)
                on_frame(frame, tracker)
        except InputError as error:
            errors.append(error)
        yield from (apply_track_value(model, track) for track in tracker.close())
    if errors:
        raise errors[0]


def apply_track_value(model: Recognizer, track: Track) -> Track:
    """Corrects the class of `track` by its value, since frames with an illegible number vote on the class too."""
    return track._replace(verdicts=values.apply_values(model, track.verdicts, np.array([track.value], float)))


def get_frame_id(track: Track) -> str:
    """Returns a suffix for file stems that identifies the track's best frame within its video."""
    stream_prefix = f"stream{track.stream}-" if track.stream else ""
    return f"{stream_prefix}{round(1000 * track.time):08}ms"


def read_best_frame(path: Path, track: Track) -> Image.Image:
    """Decodes the best frame of `track` again."""
    return video_io.read_frame_at(path, track.time, track.stream)


def _select_frames(path: str | Path, stream: int, every: int, start_time: float) -> Iterator[DecodedFrame]:
    """Yields the first of each `every` frames of a stream, except those before `start_time`."""
    frames = _time_lapse.mark_time_lapse_frames(video_io.decode_frames(path, stream))
    return (frame for frame in itertools.islice(frames, None, None, every) if frame.time >= start_time)


def _search_all_frames(
    model: Recognizer, detector: Detector, frames: Iterable[DecodedFrame], min_score: float
) -> Iterator[SearchedFrame]:
    """Yields each of `frames` with the signs of a full search."""

    def search_batch(batch: list[DecodedFrame]) -> list[SearchedFrame]:
        images = [frame.to_image() for frame in batch]
        signs = _inference.detect_in_images(model, detector, images, min_score)
        return [
            SearchedFrame(frame, *result, is_restart_point=frame is batch[0])
            for frame, result in zip(batch, map(_adaptive_search.crop_signs, images, signs), strict=True)
        ]

    batches = _parallel.batch_by_pixels(frames, lambda frame: frame.size)
    return itertools.chain.from_iterable(_parallel.map_in_threads(search_batch, batches))
