"""Searches a video at a fraction of the cost of a full search of every frame.

Only keyframes, which are chosen by time and are unrelated to the codec's, get a full search. It is skipped if nothing
has moved since the last one. Near signs pass quickly, so the frame midway between two keyframes is searched too, but
only on the cheap, coarse pyramid levels. The signs of these three frames are the seeds. Each is followed through the
segment between the keyframes, in small windows around its predicted position. A segment therefore depends only on the
keyframes at its two ends, and several segments are searched at once. In a time-lapse, every frame is a keyframe.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax._io.video import DecodedFrame
from mlf_kelm_jax.data._boxes import crop_box
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import Recognizer
from mlf_kelm_jax.scenes import _inference, _parallel, _proposals, _tiling, boxes
from mlf_kelm_jax.scenes._identity import Crop
from mlf_kelm_jax.scenes._inference import Signs
from mlf_kelm_jax.scenes.detector import Detector

# Keyframes are at most this many seconds apart, so a sign that is visible for a third of a second is in one.
_MAX_KEYFRAME_INTERVAL = 0.31
# This bounds memory at very high frame rates, and where timestamps do not advance.
_MAX_SEGMENT_LENGTH = 32
# Signs are followed in about this many frames per second at most. The other frames are not converted to RGB.
_FOLLOWING_RATE = 16
# The finest pyramid level of the search between two keyframes. It detects signs of 22 pixels and more.
_MIDPOINT_MIN_SCALE = 2
# A sign at the midpoint is a seed if it reaches this multiple of `continuation_score`, which makes it the
# user's `min_score`. Lower values send many more false positives to the recogniser.
_MIDPOINT_SCORE_FACTOR = 2
# Motion is measured on the mean colours of square blocks of this many pixels, which averages out noise.
_MOTION_BLOCK_SIZE = 8
# A keyframe is static if no block differs by more than this, out of 255, from the last searched keyframe.
_MAX_STATIC_DIFFERENCE = 6
# A cell can continue a sign only if the logarithms of their sizes differ by less than this.
_MAX_LOG_SIZE_CHANGE = 0.4
# Subtracted from a cell's score per sign size of distance from the predicted position, when the best cell is chosen.
_DISTANCE_PENALTY = 0.15
# A cell or a seed belongs to a followed sign if their boxes have this IoU. Such a seed is not followed again.
_MIN_SAME_SIGN_IOU = 0.3


class FrameSigns(NamedTuple):
    """The signs of one frame, and the crop of each."""

    signs: Signs
    crops: list[Crop]


class SearchedFrame(NamedTuple):
    """A frame and the result of its search.

    Attributes:
      frame: the frame.
      signs: its signs, or None if it was skipped.
      crops: the crop of each sign.
      is_restart_point: whether a search that starts at this frame gives the same results from here on.
    """

    frame: DecodedFrame
    signs: Signs | None = None
    crops: Sequence[Crop] = ()
    is_restart_point: bool = False


class _Segment(NamedTuple):
    """The frames after one keyframe, up to and including the next.

    Attributes:
      frames: the last is the keyframe.
      keyframe_image: its RGB image, or None if it is static.
    """

    frames: list[DecodedFrame]
    keyframe_image: Image.Image | None


class _SeededSegment(NamedTuple):
    """The frames of a segment, with the signs of the keyframes at both of its ends."""

    frames: list[DecodedFrame]
    start_time: float
    start: FrameSigns
    end: FrameSigns
    is_static: bool


def search_frames(
    model: Recognizer, detector: Detector, frames: Iterable[DecodedFrame], continuation_score: float
) -> Iterator[SearchedFrame]:
    """Yields each of `frames`, in order, with the signs that reach `continuation_score`."""
    segments = _mark_static_keyframes(_split_at_keyframes(frames))
    seeded_segments = _search_keyframes(model, detector, segments, continuation_score)
    search_segment = functools.partial(_search_segment, model, detector, continuation_score)
    for searched_frames in _parallel.map_in_threads(search_segment, seeded_segments):
        yield from searched_frames


def crop_signs(image: Image.Image, signs: Signs) -> FrameSigns:
    """Returns the `signs` of `image` with their crops."""
    return FrameSigns(signs, [Crop(*crop_box(image, (x1, y1, x2, y2))) for x1, y1, x2, y2 in signs.boxes.tolist()])


def _split_at_keyframes(frames: Iterable[DecodedFrame]) -> Iterator[list[DecodedFrame]]:
    """Yields lists of consecutive frames that each end with a keyframe. The first and last frames are keyframes."""
    segment: list[DecodedFrame] = []
    keyframe_time, keyframe_size = -np.inf, None
    try:
        for frame in frames:
            if segment:
                is_overdue = frame.time - keyframe_time > _MAX_KEYFRAME_INTERVAL
                # Concatenated recordings may differ in size. The frames on both sides of the join are keyframes.
                is_resized = not frame.size == segment[-1].size == keyframe_size
                if is_overdue or is_resized or segment[-1].capture_interval or len(segment) == _MAX_SEGMENT_LENGTH:
                    yield segment
                    segment, keyframe_time, keyframe_size = [], segment[-1].time, segment[-1].size
            segment.append(frame)
    except InputError:  # The readable frames of a truncated video are still searched.
        if segment:
            yield segment
        raise
    if segment:
        yield segment


def _mark_static_keyframes(segments: Iterable[list[DecodedFrame]]) -> Iterator[_Segment]:
    reference_blocks = np.empty(0, np.int16)
    for frames in segments:
        image = frames[-1].to_image()
        blocks = np.asarray(image.reduce(_MOTION_BLOCK_SIZE), np.int16)
        if blocks.shape == reference_blocks.shape and np.abs(blocks - reference_blocks).max() <= _MAX_STATIC_DIFFERENCE:
            yield _Segment(frames, None)
        else:
            reference_blocks = blocks
            yield _Segment(frames, image)


def _search_keyframes(
    model: Recognizer, detector: Detector, segments: Iterable[_Segment], continuation_score: float
) -> Iterator[_SeededSegment]:
    def search_keyframe(segment: _Segment) -> tuple[list[DecodedFrame], FrameSigns | None]:
        if segment.keyframe_image is None:
            return segment.frames, None
        [signs] = _inference.detect_in_images(model, detector, [segment.keyframe_image], continuation_score)
        return segment.frames, crop_signs(segment.keyframe_image, signs)

    start_time, start = 0.0, FrameSigns(_inference.make_empty_signs(model), [])
    for frames, result in _parallel.map_in_threads(search_keyframe, segments):
        end = start if result is None else result
        yield _SeededSegment(frames, start_time, start, end, is_static=result is None)
        start_time, start = frames[-1].time, end


def _search_segment(
    model: Recognizer, detector: Detector, continuation_score: float, segment: _SeededSegment
) -> list[SearchedFrame]:
    *inner_frames, keyframe = segment.frames
    indices = _sample_inner_frames(len(inner_frames), keyframe.time - segment.start_time)
    if segment.is_static or not indices:
        inner_results = [segment.end] * len(indices)
    else:
        sampled_frames = [inner_frames[index] for index in indices]
        inner_results = _search_inner_frames(model, detector, continuation_score, segment, sampled_frames)
    searched_frames = [SearchedFrame(frame) for frame in inner_frames]
    for index, result in zip(indices, inner_results, strict=True):
        searched_frames[index] = SearchedFrame(inner_frames[index], *result)
    return [*searched_frames, SearchedFrame(keyframe, *segment.end, is_restart_point=not segment.is_static)]


def _sample_inner_frames(frame_count: int, duration: float) -> list[int]:
    """Returns evenly spaced indices of the `frame_count` frames between two keyframes `duration` seconds apart."""
    interval_count = min(max(round(duration * _FOLLOWING_RATE), 1), frame_count + 1)
    return [round(step * (frame_count + 1) / interval_count) - 1 for step in range(1, interval_count)]


def _search_inner_frames(
    model: Recognizer,
    detector: Detector,
    continuation_score: float,
    segment: _SeededSegment,
    frames: Sequence[DecodedFrame],
) -> list[FrameSigns]:
    """Returns the signs of the sampled `frames` between the keyframes of `segment`."""
    get_image = functools.cache(lambda index: frames[index].to_image())
    midpoint = len(frames) // 2
    tiles = _tiling.generate_tiles(get_image(midpoint), min_scale=_MIDPOINT_MIN_SCALE)
    cells = _proposals.detect_cells_in_tiles(detector, tiles, _inference.CELL_SCORE_THRESHOLD)
    seed_score = _MIDPOINT_SCORE_FACTOR * continuation_score
    [midpoint_signs] = _inference.classify_cells(model, detector, [get_image(midpoint)], [cells], seed_score)
    if not any(len(signs.boxes) for signs in (segment.start.signs, midpoint_signs, segment.end.signs)):
        return [FrameSigns(midpoint_signs, [])] * len(frames)

    images = [get_image(index) for index in range(len(frames))]
    times = [segment.start_time, *(frame.time for frame in frames), segment.frames[-1].time]
    follower = _SignFollower(detector, images, times)
    follower.follow_seeds(0, segment.start.signs.boxes)
    follower.follow_seeds(len(frames) + 1, segment.end.signs.boxes)
    follower.follow_seeds(midpoint + 1, midpoint_signs.boxes)
    inner_signs = _inference.classify_cells(model, detector, images, follower.get_cells(), continuation_score)
    return list(map(crop_signs, images, inner_signs))


class _SignFollower:
    """Collects the network's cells around the signs of one segment.

    Args:
      detector: searches the windows.
      images: the n inner frames.
      times: n + 2 times. Index 0 is the first keyframe, indices 1 to n are `images`, and n + 1 is the second keyframe.
    """

    def __init__(self, detector: Detector, images: Sequence[Image.Image], times: Sequence[float]) -> None:
        self._detector = detector
        self._images = dict(enumerate(images, 1))
        self._times = times
        self._cells: dict[int, list[_proposals.Proposals]] = {index: [] for index in self._images}
        self._followed_boxes: list[list[np.ndarray]] = [[] for _ in times]

    def follow_seeds(self, seed_index: int, seed_boxes: np.ndarray) -> None:
        """Follows each new sign of one frame forwards and backwards to the ends of the segment."""
        is_duplicate = (boxes.iou(seed_boxes, self._followed_boxes[seed_index]) >= _MIN_SAME_SIGN_IOU).any(1)
        for box in seed_boxes[~is_duplicate]:
            seed_time = self._times[seed_index]
            self._follow_sign(_FollowedSign(seed_time, box), range(seed_index, len(self._times)))
            self._follow_sign(_FollowedSign(seed_time, box), reversed(range(seed_index)))

    def get_cells(self) -> list[_proposals.Proposals]:
        """Returns the cells of each inner frame."""
        return [_proposals.concatenate_cells(parts) for parts in self._cells.values()]

    def _follow_sign(self, sign: "_FollowedSign", indices: Iterable[int]) -> None:
        for index in indices:
            time = self._times[index]
            if index in self._images:
                windows = _tiling.generate_windows(self._images[index], sign.predict_box(time))
                cells = _proposals.detect_cells_in_tiles(self._detector, windows, _inference.CELL_SCORE_THRESHOLD)
                sign.update(time, cells)
                # Other objects in the window are either seeds themselves, or not worth classifying.
                is_on_sign = boxes.paired_iou(cells.boxes, sign.predict_box(time)) >= _MIN_SAME_SIGN_IOU
                self._cells[index].append(_proposals.Proposals(cells.boxes[is_on_sign], cells.scores[is_on_sign]))
            self._followed_boxes[index].append(sign.predict_box(time))


class _FollowedSign:
    """A constant-velocity model of one sign's box, which works in either direction of time."""

    def __init__(self, time: float, box: np.ndarray) -> None:
        self._time, self._box = time, box.astype(float)
        self._velocity = np.zeros(2)

    def predict_box(self, time: float) -> np.ndarray:
        return self._box + np.tile(self._velocity * (time - self._time), 2)

    def update(self, time: float, cells: _proposals.Proposals) -> None:
        """Moves to the cell that best continues the sign. Without one, the sign keeps its velocity."""
        predicted_box = self.predict_box(time)
        size = boxes.compute_sizes(predicted_box)
        has_similar_size = np.abs(np.log(boxes.compute_sizes(cells.boxes) / size)) < _MAX_LOG_SIZE_CHANGE
        if time == self._time or not has_similar_size.any():
            return
        offsets = boxes.compute_centres(cells.boxes) - boxes.compute_centres(predicted_box)
        match_scores = cells.scores - _DISTANCE_PENALTY * np.linalg.norm(offsets, axis=1) / size
        best_index = np.argmax(np.where(has_similar_size, match_scores, -np.inf))
        self._velocity += offsets[best_index] / (time - self._time)
        self._time, self._box = time, cells.boxes[best_index]
