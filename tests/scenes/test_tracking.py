from typing import NamedTuple

import numpy as np
import pytest

from helpers.clips import draw_scene
from mlf_kelm_jax.recognizer import Verdicts
from mlf_kelm_jax.scenes import Signs, tracking

FRAME_SIZE = 1920, 1080


class Detection(NamedTuple):
    x: float
    y: float
    size: float = 30
    label: int = 0
    score: float = 0.9
    unknown: bool = False


def make_signs(detections):
    x, y, sizes, labels, scores, unknown = np.array(detections, float).reshape(-1, 6).T
    corners = np.column_stack([x - sizes / 2, y - sizes / 2, x + sizes / 2, y + sizes / 2])
    probabilities = np.eye(3)[labels.astype(int)] * np.where(unknown, 0.4, 1)[:, None]
    predictions = Verdicts(labels.astype(int), probabilities, unknown, probabilities, unknown.astype(bool))
    return Signs(corners.astype(int), scores, predictions)


def track_frames(frames, rate=30, **options):
    """Returns the tracks of `frames`, which are lists of detections, in order of their first detection."""
    tracker, tracks = tracking.Tracker(**options), []
    for index, detections in enumerate(frames):
        tracks += tracker.update(index / rate, make_signs(detections), FRAME_SIZE)
    return sorted(tracks + tracker.close(), key=lambda track: track.number)


@pytest.mark.parametrize("rate", [5, 30, 60])
def test_tracker_separates_approaching_signs_on_one_pole(rate):
    distances = np.arange(60, 9, -14 / rate)  # In metres, at 50 km/h.
    frames = [
        [Detection(960 + 7000 / z, 540 - height / z, 1000 / z, label) for label, height in enumerate((2000, 3050))]
        for z in distances
    ]
    tracks = track_frames(frames, rate)
    end_time = (len(frames) - 1) / rate
    assert [(track.frames, track.verdicts.labels[0]) for track in tracks] == [(len(frames), 0), (len(frames), 1)]
    assert (tracks[0].start, tracks[0].end, tracks[0].time) == (0, end_time, end_time)


def test_tracker_separates_identical_signs_in_fast_pan():
    frames = [[Detection(100 + 28 * index + offset, 300, 20) for offset in (0, 70)] for index in range(40)]
    assert [track.frames for track in track_frames(frames)] == [40, 40]


@pytest.mark.parametrize(("occluded_frame_count", "expected_track_count"), [(25, 1), (35, 2)])
def test_tracker_bridges_occlusion_of_up_to_one_second(occluded_frame_count, expected_track_count):
    occluded_indices = range(10, 10 + occluded_frame_count)
    frames = [[] if index in occluded_indices else [Detection(100 + 15 * index, 300)] for index in range(60)]
    assert len(track_frames(frames)) == expected_track_count


def test_tracker_bridges_one_missed_frame_at_low_frame_rate():
    assert len(track_frames([[Detection(500, 300)], [], [Detection(500, 300)]], rate=1)) == 1


@pytest.mark.parametrize(
    "other", [Detection(530, 300, label=1), Detection(500, 300, size=90), Detection(600, 300)], ids=str
)
def test_tracker_starts_new_track_for_other_class_size_or_position(other):
    assert [track.frames for track in track_frames([[Detection(500, 300)]] * 5 + [[other]] * 5)] == [5, 5]


@pytest.mark.parametrize(("rate", "empty_frame_count"), [(16, 0), (16, 8), (2.5, 0), (2.5, 1)])
def test_tracker_separates_consecutive_signs_in_one_position(rate, empty_frame_count):
    labels = [index % 3 for index in range(24)]
    sign_frame_count = round(rate / 2)
    frames = [
        detections
        for label in labels
        for detections in [[Detection(500, 300, label=label)]] * sign_frame_count + [[]] * empty_frame_count
    ]
    assert [track.verdicts.labels[0] for track in track_frames(frames, rate)] == labels


@pytest.mark.parametrize("outlier", [Detection(500, 300, label=1), Detection(500, 300, label=1, unknown=True)], ids=str)
def test_tracker_ignores_one_misclassified_frame(outlier):
    [track] = track_frames([[Detection(500, 300)]] * 5 + [[outlier]] + [[Detection(500, 300)]] * 5, rate=16)
    assert (track.verdicts.labels[0], track.start, track.end) == (0, 0, 10 / 16)


@pytest.mark.parametrize("rate", [2.5, 16])
def test_tracker_keeps_approaching_sign_whose_class_is_corrected(rate):
    frames = [[Detection(500, 300, size, label=int(size < 32))] for size in (17, 19, 22, 26, 31, 38, 47, 60)]
    assert [track.verdicts.labels[0] for track in track_frames(frames, rate)] == [0]


@pytest.mark.parametrize(("second_name", "expected_track_count"), [("Stop", 1), ("Priority road", 2)])
def test_tracker_compares_crops_of_unknown_signs(second_name, expected_track_count):
    tracker = tracking.Tracker()
    for index, name in enumerate(["Stop", second_name]):
        image, [box] = draw_scene((40, 40), (name, 5, 5, 30))
        signs = make_signs([Detection(500, 300, label=index, unknown=True)])
        tracker.update(index / 2, signs, FRAME_SIZE, crops=[tracking.Crop(image, box)])
    assert len(tracker.close()) == expected_track_count


def test_track_unpacks_to_nine_fields_and_replace_keeps_other_attributes():
    [track] = track_frames([[Detection(500, 300)]])
    assert len(track) == 9
    assert track._replace(score=0).observations == [(0, (485, 285, 515, 315), FRAME_SIZE)]


def test_tracker_weights_votes_by_area():
    distant_frames = [[Detection(500, 300, 18 + index / 4, label=1, unknown=index < 20)] for index in range(30)]
    near_frames = [[Detection(500, 300, size, label=2)] for size in (32, 40, 50, 62)]
    [track] = track_frames(distant_frames + near_frames)
    assert (track.verdicts.labels[0], track.verdicts.unknown[0]) == (2, False)
    assert 0.5 < track.verdicts.probabilities[0, 2] < 0.7


def test_tracker_caps_vote_of_large_detections():
    frames = [[Detection(500, 300, 64 + 3 * index, label=2)] for index in range(8)]
    frames += [[Detection(500, 300, size, label=1)] for size in (100, 125, 170)]
    [track] = track_frames(frames)
    np.testing.assert_allclose(track.verdicts.probabilities[0], [0, 3 / 11, 8 / 11])


def test_tracker_best_frame_is_not_truncated():
    [track] = track_frames([[Detection(60, 300, size)] for size in (62, 78, 96, 120)])
    assert (track.box, track.time) == ((12, 252, 108, 348), 2 / 30)


def test_tracker_averages_only_majority_of_unknown_vote():
    [track] = track_frames([[Detection(500, 300, unknown=index != 4)] for index in range(9)])
    assert track.verdicts.unknown[0]
    assert (track.verdicts.probabilities.max(), track.verdicts.novelty[0]) == pytest.approx((0.4, 1))


@pytest.mark.parametrize(("rate", "required_count"), [(60, 3), (30, 3), (20, 2), (10, 1), (2, 1)])
def test_tracker_confirmation_depends_on_frame_rate(rate, required_count):
    def count_tracks(detection_count):
        return len(track_frames([[], [], *[[Detection(500, 300)]] * detection_count, [], []], rate))

    assert (count_tracks(required_count - 1), count_tracks(required_count)) == (0, 1)


def test_tracker_confirms_sign_in_video_of_one_frame():
    assert len(track_frames([[Detection(500, 300)]])) == 1


def test_tracker_low_score_continues_track_but_starts_none():
    scores = [0.9 if index % 50 == 0 else 0.3 for index in range(102)]
    frames = [[Detection(500, 300, score=score), Detection(900, 300, score=0.3)] for score in scores]
    [track] = track_frames(frames, min_score=0.5)
    assert (track.frames, track.score, list(track.beside)) == (102, 0.9, [0])


def test_tracker_low_score_does_not_confirm_track():
    frames = [[Detection(500, 300, score=score)] for score in (0.9, 0.9, 0.3, 0.3, 0.3)]
    assert track_frames(frames, min_score=0.5) == []


def test_tracker_ends_tracks_when_time_restarts():
    tracker, signs = tracking.Tracker(), make_signs([Detection(500, 300)])
    ended_tracks = [tracker.update(time, signs, FRAME_SIZE) for time in (5, 5.2, 0)]
    assert [[track.end for track in tracks] for tracks in ended_tracks] == [[], [], [5.2]]


def test_tracker_visible_lists_only_confirmed_tracks_of_last_frame():
    tracker = tracking.Tracker()
    for index in range(3):
        tracker.update(index / 30, make_signs([Detection(500, 300), Detection(900, 300)]), FRAME_SIZE)
    tracker.update(0.1, make_signs([Detection(902, 300), Detection(1400, 300)]), FRAME_SIZE)
    assert [(box, track.number) for box, track in tracker.visible()] == [((887, 285, 917, 315), 1)]


def test_tracker_with_uncalibrated_model():
    tracker, signs = tracking.Tracker(), make_signs([Detection(500, 300, label=2)])
    tracker.update(0, signs._replace(verdicts=signs.verdicts._replace(probabilities=None, unknown=None)), FRAME_SIZE)
    [track] = tracker.close()
    assert (track.verdicts.labels.tolist(), track.verdicts.probabilities, track.verdicts.unknown) == ([2], None, None)


def test_tracker_votes_on_value_by_size():
    tracker = tracking.Tracker()
    for index, (size, value) in enumerate([(20, 80), (22, 80), (26, np.nan), (32, 30), (40, 30), (48, np.nan)]):
        signs = make_signs([Detection(500, 300, size)])
        signs.values = np.array([value])
        tracker.update(index / 30, signs, FRAME_SIZE)
    assert [track.value for track in tracker.close()] == [30]
