"""Associates detections across frames, so that each physical sign is reported once and its frames vote on its class."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.recognizer import Verdicts
from mlf_kelm_jax.scenes import _identity, boxes
from mlf_kelm_jax.scenes._identity import Crop, View
from mlf_kelm_jax.scenes._inference import Signs
from mlf_kelm_jax.values import ValueVote

__all__ = ["Track", "Tracker"]

# A track ends after this many seconds without a detection. A longer timeout bridges longer occlusions.
_TRACK_TIMEOUT_SECONDS = 1.0
# At low frame rates, the timeout is at least this many frame intervals, so that a track survives one missed frame.
_MIN_TIMEOUT_INTERVALS = 2.5
# A track is confirmed once this many of its detections reach `min_score`. More rejects more false positives.
_CONFIRMATION_FRAME_COUNT = 3
# At low frame rates, the frames of this many seconds suffice. It is just under 0.1, to allow for rounded timestamps.
_CONFIRMATION_SECONDS = 0.095
# The frame interval is a moving average over about this many frames.
_INTERVAL_SMOOTHING_FRAMES = 10
# A track's velocity is a moving average over about this many detections. Fewer follows acceleration, but also noise.
_VELOCITY_SMOOTHING_FRAMES = 3

# The gating radius: how far a detection may be from a track's predicted centre, in units of the sign's size.
_BASE_GATING_RADIUS = 1.0
# The radius grows by this much per second since the track's last detection.
_GATING_RADIUS_PER_SECOND = 3.0
# The same for a track with one detection, whose velocity is unknown.
_INITIAL_GATING_RADIUS_PER_SECOND = 40.0
# Beyond this radius, nearby signs would be confused too often.
_MAX_GATING_RADIUS = 8.0
# The radius for a detection whose class scores have nothing in common with the track's. Distant signs are often
# misclassified, so it is not 0.
_DISSIMILAR_GATING_RADIUS = 0.5
# How far the logarithm of a detection's size may be from the predicted one.
_BASE_LOG_SIZE_TOLERANCE = 0.45
# That tolerance grows by this much per second since the track's last detection.
_LOG_SIZE_TOLERANCE_PER_SECOND = 0.7
# A track and a detection whose matching cost reaches this are not matched.
_MAX_MATCH_COST = 5.0

# A detection's vote grows with its area up to this size in pixels, beyond which classification does not improve.
_MAX_VOTING_SIZE = 64
# The relative weight of a detection that touches the frame's edge, and so may be truncated.
_TRUNCATED_WEIGHT = 0.1
# A track keeps this many crops.
_BEST_CROP_COUNT = 5
# The attributes that are the whole state of a tracker without active tracks.
_IDLE_STATE_ATTRIBUTES = "_track_count", "_stream", "_time", "_capture_time", "_frame_interval", "_frame_count"


class Observation(NamedTuple):
    """One detection of a track: the frame's `time`, the `box`, and the frame's width and height."""

    time: float
    box: Box
    frame_size: tuple[int, int]


class _TrackFields(NamedTuple):
    number: int
    start: float
    end: float
    frames: int
    time: float
    box: Box
    score: float
    verdicts: Verdicts
    beside: dict[int, Box]


class Track(_TrackFields):
    """One physical sign in a video. Times are in seconds. It unpacks to the attributes up to `beside`.

    Attributes:
      number: its identifier, unique within the video.
      start: the time of its first detection.
      end: the time of its last detection.
      frames: the number of frames in which it was detected.
      time: the time of its best frame, in which it is large, not truncated and has a high score.
      box: x1, y1, x2 and y2 in that frame.
      score: its highest detection score.
      verdicts: the weighted vote of its frames, as the prediction for a batch of one image.
      beside: the boxes of all the tracks in its best frame, by track number.
      stream: the index of its video stream, from 0.
      observations: the `time`, `box` and `frame_size` of each detection, in order.
      best_crops: up to five crops, best first, each an RGB `image` with a margin and the sign's `box` in it.
      value: the number on the sign, by the weighted vote of the frames in which it is legible, or None.
    """

    stream: int = 0
    observations: Sequence[Observation] = ()
    best_crops: Sequence[Crop] = ()
    value: float | None = None

    def _replace(self, **fields: Any) -> "Track":
        """Unlike the inherited method, it keeps the attributes that are not fields of the tuple."""
        track = super()._replace(**fields)
        vars(track).update(vars(self))
        return track


class Tracker:
    """A multi-object tracker for signs. It keeps only the tracks that were detected in the last second.

    Each track predicts its box at constant velocity. The Hungarian algorithm then assigns detections to tracks, by
    distance, size and the similarity of their class scores. A detection that scores under `min_score` can continue a
    track, but cannot start or confirm one. One that clearly shows another sign starts a new track.

    Example:
      >>> import numpy as np
      >>> from mlf_kelm_jax import recognizer, scenes
      >>> from mlf_kelm_jax.scenes import tracking
      >>> verdicts = recognizer.Verdicts(np.array([1]), np.array([[0.1, 0.9]]), np.zeros(1), None, None)
      >>> tracker = tracking.Tracker()
      >>> for step in range(5):
      ...     boxes = np.array([[100 + 9 * step, 50, 130 + 9 * step, 80]])
      ...     ended = tracker.update(step / 25, scenes.Signs(boxes, np.array([0.9]), verdicts), (640, 480))
      >>> [(track.start, track.end, track.frames) for track in tracker.close()]
      [(0.0, 0.16, 5)]
    """

    def __init__(self, min_score: float = 0.0) -> None:
        self._min_score = min_score
        self._track_count = 0
        self._active_tracks: list[_ActiveTrack] = []
        self.start_stream(0)

    def start_stream(self, stream: int) -> None:
        """Resets the clock for another video stream, after `close`. The track numbers continue."""
        self._stream = stream
        self._frame_boxes: dict[int, Box] = {}
        self._frame_size = 0, 0
        self._time = self._capture_time = self._frame_interval = 0.0
        self._frame_count = 0

    def get_state(self) -> list[float]:
        """Returns the state of a tracker that has no active tracks, as JSON values."""
        return [getattr(self, name) for name in _IDLE_STATE_ATTRIBUTES]

    def restore_state(self, state: Sequence[float]) -> None:
        """Continues from the result of `get_state`."""
        vars(self).update(zip(_IDLE_STATE_ATTRIBUTES, state, strict=True))

    def get_active_numbers(self) -> set[int]:
        """Returns the numbers of the tracks that have not ended, including unconfirmed ones."""
        return {track.number for track in self._active_tracks}

    def update(
        self, time: float, signs: Signs, size: tuple[int, int], *, crops: Sequence[Crop] = (), min_interval: float = 0.0
    ) -> list[Track]:
        """Adds the `signs` of the next frame, whose width and height are `size`, and returns the tracks that ended.

        For a time-lapse, `min_interval` is the number of seconds since the previous frame's capture. `crops` has one
        item per sign, as in `Track.best_crops`, and separates consecutive signs that the model does not know.
        """
        is_new_recording = time < self._time or tuple(size) != self._frame_size
        ended_tracks = self.close() if is_new_recording else []
        self._frame_size = size[0], size[1]
        self._advance_clock(time, min_interval)
        ended_tracks += self._remove_expired_tracks(min_interval)

        corners = np.asarray(signs.boxes, float).reshape(-1, 4)
        sizes = boxes.compute_sizes(corners)
        states = np.column_stack([boxes.compute_centres(corners), np.log(sizes)])
        touches_edge = (corners[:, :2] <= 1).any(1) | (corners[:, 2:] >= np.array([size]) - 1).any(1)
        weights = np.maximum(signs.scores, 1e-6) * np.where(touches_edge, _TRUNCATED_WEIGHT, 1)
        views = _identity.make_views(signs.verdicts, sizes, touches_edge, crops)
        matched_tracks = self._match_detections(states, np.asarray(signs.verdicts.scores), views)

        self._frame_boxes = {}
        for index, (x1, y1, x2, y2) in enumerate(corners.astype(int).tolist()):
            is_confident = bool(signs.scores[index] >= self._min_score)
            track = matched_tracks.get(index)
            if track is None:
                if not is_confident:
                    continue
                track = _ActiveTrack(self._track_count, self._stream, time, states[index], views[index])
                self._track_count += 1
                self._active_tracks.append(track)
            self._frame_boxes[track.number] = box = x1, y1, x2, y2
            track.add_observation(Observation(time, box, self._frame_size), self._capture_time, states[index])
            track.identity.add_view(views[index])
            track.add_score(float(signs.scores[index]), is_confident, is_time_lapse=min_interval > 0)
            vote_weight = weights[index] * min(sizes[index], _MAX_VOTING_SIZE) ** 2
            track.add_vote(signs.verdicts, index, vote_weight)
            track.value_vote.add(signs.values[index], vote_weight)
            track.update_best_frame(time, weights[index] * sizes[index], self._frame_boxes)
            if crops:
                track.add_crop(weights[index] * sizes[index], crops[index])
        return ended_tracks

    def visible(self) -> list[tuple[Box, Track]]:
        """Returns the box and the current state of each confirmed track that was detected in the last frame."""
        detected_tracks = [track for track in self._active_tracks if track.number in self._frame_boxes]
        return [(self._frame_boxes[track.number], track) for track in self._select_confirmed(detected_tracks)]

    def close(self) -> list[Track]:
        """Ends all active tracks, and returns the confirmed ones."""
        ended_tracks, self._active_tracks = self._active_tracks, []
        return self._select_confirmed(ended_tracks)

    def _advance_clock(self, time: float, min_interval: float) -> None:
        """The capture time advances like `time`, except in a time-lapse. The gates and the timeout depend on it."""
        self._capture_time += max(time - self._time, min_interval)
        if self._frame_count and time > self._time:
            interval_error = time - self._time - self._frame_interval
            self._frame_interval += interval_error / min(self._frame_count, _INTERVAL_SMOOTHING_FRAMES)
        self._time = time
        self._frame_count += 1

    def _remove_expired_tracks(self, min_interval: float) -> list[Track]:
        timeout_seconds = max(_TRACK_TIMEOUT_SECONDS, _MIN_TIMEOUT_INTERVALS * max(self._frame_interval, min_interval))
        expiry_time = self._capture_time - timeout_seconds
        expired_tracks = [track for track in self._active_tracks if track.capture_time < expiry_time]
        self._active_tracks = [track for track in self._active_tracks if track not in expired_tracks]
        return self._select_confirmed(expired_tracks)

    def _select_confirmed(self, tracks: list["_ActiveTrack"]) -> list[Track]:
        count_for_frame_rate = math.ceil(_CONFIRMATION_SECONDS / max(self._frame_interval, 1e-3))
        required_count = min(_CONFIRMATION_FRAME_COUNT, self._frame_count, count_for_frame_rate)
        return [track.to_track() for track in tracks if track.confident_count >= required_count]

    def _match_detections(
        self, states: np.ndarray, class_scores: np.ndarray, views: Sequence[View]
    ) -> dict[int, "_ActiveTrack"]:
        """Returns the matched track of each detection that has one, by the detection's index."""
        if not self._active_tracks or not len(states):
            return {}
        from scipy.optimize import linear_sum_assignment  # It is slow to import, and still images do not need it.

        times = self._time, self._capture_time
        costs = np.array([track.compute_match_costs(*times, states, class_scores) for track in self._active_tracks])
        for track_index, detection_index in np.argwhere(costs < _MAX_MATCH_COST).tolist():
            track = self._active_tracks[track_index]
            if track.identity.is_other_sign(views[detection_index], self._capture_time - track.capture_time):
                costs[track_index, detection_index] = _MAX_MATCH_COST
        return {
            int(detection_index): self._active_tracks[track_index]
            for track_index, detection_index in zip(*linear_sum_assignment(costs), strict=True)
            if costs[track_index, detection_index] < _MAX_MATCH_COST
        }


class _VoteSum:
    """The weighted sums of some detections' predictions. `probabilities` stays 0 for an uncalibrated model."""

    def __init__(self, class_count: int) -> None:
        self.weight = 0.0
        self.novelty = 0.0
        self.class_scores = np.zeros(class_count)
        self.probabilities = np.zeros(class_count)


class _ActiveTrack:
    """A track that has not ended. Its state is the x and y of its box's centre, and the logarithm of its size."""

    def __init__(self, number: int, stream: int, time: float, state: np.ndarray, view: View) -> None:
        self.number = number
        self.end = time
        self.capture_time = 0.0
        self.identity = _identity.Identity(view)
        self.confident_count = 0
        self.value_vote = ValueVote()
        self._start = time
        self._stream = stream
        self._observations: list[Observation] = []
        self._crops_with_quality: list[tuple[float, Crop]] = []
        self._max_score = 0.0
        self._state = state
        self._velocity = np.zeros(3)
        self._best_quality = 0.0
        self._best_time = time
        self._best_frame_boxes: dict[int, Box] = {}
        self._has_probabilities = False
        # Detections that were flagged unknown are summed separately. The key is None for an uncalibrated model.
        self._votes_by_unknown_flag: dict[bool | None, _VoteSum] = {}

    def compute_match_costs(
        self, time: float, capture_time: float, states: np.ndarray, class_scores: np.ndarray
    ) -> np.ndarray:
        """Returns the (n,) cost of matching each detection, which is `_MAX_MATCH_COST` outside the gates."""
        elapsed_seconds = capture_time - self.capture_time
        size = math.exp(self._state[2])
        displacement = (time - self.end) * self._velocity
        residuals = states - (self._state + displacement)[None]

        has_velocity = len(self._observations) > 1
        radius_per_second = _GATING_RADIUS_PER_SECOND if has_velocity else _INITIAL_GATING_RADIUS_PER_SECOND
        velocity_uncertainty = math.hypot(*displacement[:2]) / size / 2
        gating_radius = _BASE_GATING_RADIUS + radius_per_second * elapsed_seconds + velocity_uncertainty
        gating_radius = min(gating_radius, _MAX_GATING_RADIUS)

        similarity = self._compute_cosine_similarity(class_scores)
        detection_radii = similarity * gating_radius + (1 - similarity) * _DISSIMILAR_GATING_RADIUS
        distances = np.hypot(residuals[:, 0], residuals[:, 1]) / size / detection_radii
        size_tolerance = _BASE_LOG_SIZE_TOLERANCE + _LOG_SIZE_TOLERANCE_PER_SECOND * elapsed_seconds
        size_errors = np.abs(residuals[:, 2]) / size_tolerance
        # The last term favours the track with the more certain position.
        costs = 2 * distances**2 + size_errors**2 + (1 - similarity) + math.log(gating_radius)
        return np.where((distances < 1) & (size_errors < 1), np.minimum(costs, _MAX_MATCH_COST), _MAX_MATCH_COST)

    def add_observation(self, observation: Observation, capture_time: float, state: np.ndarray) -> None:
        time = observation.time
        if time > self.end:
            measured_velocity = (state - self._state) / (time - self.end)
            smoothing_frames = min(len(self._observations), _VELOCITY_SMOOTHING_FRAMES)
            self._velocity += (measured_velocity - self._velocity) / smoothing_frames
        self._state = state
        self.end, self.capture_time = time, capture_time
        self._observations.append(observation)

    def add_score(self, score: float, is_confident: bool, is_time_lapse: bool) -> None:
        """One confident detection confirms a track in a time-lapse, as it does at a low frame rate."""
        if is_confident:
            self.confident_count += _CONFIRMATION_FRAME_COUNT if is_time_lapse else 1
        self._max_score = max(self._max_score, score)

    def add_vote(self, predictions: Verdicts, index: int, weight: float) -> None:
        """Adds row `index` of `predictions` to the vote on the track's class."""
        unknown_flag = None if predictions.unknown is None else bool(predictions.unknown[index])
        class_scores = np.asarray(predictions.scores[index], float)
        votes = self._votes_by_unknown_flag.setdefault(unknown_flag, _VoteSum(len(class_scores)))
        votes.weight += weight
        votes.class_scores += weight * class_scores
        votes.novelty += weight * float(predictions.novelty[index])
        self._has_probabilities = predictions.probabilities is not None
        if self._has_probabilities:
            votes.probabilities += weight * np.asarray(predictions.probabilities[index], float)

    def update_best_frame(self, time: float, quality: float, frame_boxes: dict[int, Box]) -> None:
        """Keeps a reference to `frame_boxes`, which the tracker is still filling, if this is the best frame so far."""
        if quality > self._best_quality:
            self._best_quality, self._best_time, self._best_frame_boxes = quality, time, frame_boxes

    def add_crop(self, quality: float, crop: Crop) -> None:
        """Keeps `crop` if it is among the best. The earlier crop wins a tie, as the best frame does."""
        self._crops_with_quality.append((quality, crop))
        self._crops_with_quality.sort(key=lambda item: -item[0])
        del self._crops_with_quality[_BEST_CROP_COUNT:]

    def to_track(self) -> Track:
        """The detections first vote on the unknown flag, and those of the majority are then averaged."""
        unknown_flag, votes = max(self._votes_by_unknown_flag.items(), key=lambda item: item[1].weight)
        class_scores = votes.class_scores[None] / votes.weight
        prediction = Verdicts(
            labels=class_scores.argmax(1),
            scores=class_scores,
            novelty=np.array([votes.novelty / votes.weight]),
            probabilities=votes.probabilities[None] / votes.weight if self._has_probabilities else None,
            unknown=None if unknown_flag is None else np.array([unknown_flag]),
        )
        track = Track(
            number=self.number,
            start=self._start,
            end=self.end,
            frames=len(self._observations),
            time=self._best_time,
            box=self._best_frame_boxes[self.number],
            score=self._max_score,
            verdicts=prediction,
            beside=self._best_frame_boxes,
        )
        track.stream, track.value = self._stream, self.value_vote.get_value()
        track.observations = self._observations  # A copy in every frame would take quadratic time.
        track.best_crops = [crop for _, crop in self._crops_with_quality]
        return track

    def _compute_cosine_similarity(self, class_scores: np.ndarray) -> np.ndarray:
        """Returns the similarity, clipped to [0, 1], of each row of `class_scores` with the track's summed scores."""
        track_scores = np.sum([votes.class_scores for votes in self._votes_by_unknown_flag.values()], axis=0)
        norms = np.linalg.norm(class_scores, axis=1) * np.linalg.norm(track_scores)
        return np.clip(class_scores @ track_scores / np.maximum(norms, 1e-12), 0, 1)
