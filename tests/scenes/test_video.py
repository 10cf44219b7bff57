import json
import math

import numpy as np
import pytest

from helpers import clips
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.data._boxes import crop_box
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _inference, _parallel, _video_search, tracking, video

FRAME_SIZE = 224, 96


@pytest.fixture(scope="module")
def model():
    return recognizer.load()


def write_passing_sign(path, rate, start_time=0.0, duration=1.0, **options):
    """Writes a one-second clip in which a stop sign moves to the right, and returns the times that show it."""
    times = [index / rate for index in range(math.ceil(rate))]
    visible_times = [time for time in times if start_time <= time < start_time + duration]
    sign_lists = [[("Stop", round(20 + 160 * time), 30, 24)] if time in visible_times else [] for time in times]
    clips.write(path, [clips.draw_scene(FRAME_SIZE, *signs)[0] for signs in sign_lists], rate=rate, **options)
    return visible_times


@pytest.mark.parametrize("start_time", [0.01, 0.21, 0.31])
@pytest.mark.parametrize("rate", [5, 25, 30, 60])
def test_find_reports_sign_visible_for_third_of_second(model, rate, start_time, tmp_path):
    visible_times = write_passing_sign(tmp_path / "a.mp4", rate, start_time, 1 / 3)
    [track] = video.find(model, tmp_path / "a.mp4")
    assert model.class_names[track.verdicts.labels[0]] == "Stop"
    assert (track.start, track.end) == pytest.approx((visible_times[0], visible_times[-1]), abs=0.07)


def test_find_with_every_1_detects_sign_of_three_frames_between_keyframes(model, tmp_path):
    write_passing_sign(tmp_path / "a.mp4", 25, start_time=0.03, duration=0.12)
    [track] = video.find(model, tmp_path / "a.mp4", every=1)
    assert (track.start, track.end, track.frames) == (0.04, 0.12, 3)


@pytest.mark.parametrize(("every", "expected_indices"), [(None, range(30)), (7, range(0, 30, 7))])
def test_find_calls_on_frame_with_image_and_visible_tracks(model, every, expected_indices, tmp_path):
    write_passing_sign(tmp_path / "a.mp4", 30)
    calls = []
    list(video.find(model, tmp_path / "a.mp4", every=every, on_frame=lambda *arguments: calls.append(arguments)))
    assert [frame.time for frame, _ in calls] == [round(index / 30, 3) for index in expected_indices]
    for frame, [(box, track)] in calls:
        assert (frame.picture.size, track.number) == (FRAME_SIZE, 0)
        assert box[0] == pytest.approx(20 + 160 * frame.time, abs=8)


@pytest.mark.parametrize("every", [None, 3])
def test_find_yields_tracks_of_truncated_video_before_error(model, every, tmp_path):
    path = tmp_path / "a.mp4"
    write_passing_sign(path, 30, movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    tracks = []
    with pytest.raises(InputError, match="truncated"):
        tracks.extend(video.find(model, path, every=every))
    assert len(tracks) == 1


def test_find_continues_track_with_score_below_min_score(model, tmp_path, monkeypatch):
    write_passing_sign(tmp_path / "a.mp4", 5)
    detect_in_images = _inference.detect_in_images

    def detect_with_fading_scores(model, detector, images, min_score):
        results = zip(detect_in_images(model, detector, images, 0.5), [0.9, 0.4, 0.4, 0.3, 0.3], strict=True)
        empty_signs = _inference.make_empty_signs(model)
        return [s._replace(scores=0 * s.scores + score) if score >= min_score else empty_signs for s, score in results]

    monkeypatch.setattr(_inference, "detect_in_images", detect_with_fading_scores)
    [track] = video.find(model, tmp_path / "a.mp4", min_score=0.7, every=1)
    assert track.frames == 3


@pytest.mark.parametrize(("options", "message"), [({"every": 0}, "every .* got 0"), ({"min_score": 2}, "min_score")])
def test_find_rejects_option(model, options, message):
    with pytest.raises(InputError, match=message):
        next(video.find(model, "a.mp4", **options))


def find_names(model, path, **options):
    tracks = sorted(video.find(model, path, **options), key=lambda track: track.number)
    assert not any(track.verdicts.unknown[0] for track in tracks)
    return [model.class_names[track.verdicts.labels[0]] for track in tracks]


def draw_sign(name, x=100, width=48):
    return clips.draw_scene(FRAME_SIZE, *[(name, x, 20, width)] * bool(name))[0]


@pytest.mark.parametrize("every", [None, 10])
@pytest.mark.parametrize("empty_frame_count", [0, 12])
def test_find_separates_consecutive_signs_in_one_position(model, empty_frame_count, every, tmp_path):
    names = ["Stop", "Give way", "Priority road"]
    images = [image for name in names for image in [draw_sign(name)] * 12 + [draw_sign(None)] * empty_frame_count]
    assert find_names(model, clips.write(tmp_path / "a.mp4", images), every=every) == names


@pytest.mark.parametrize("every", [None, 1])
def test_find_reports_each_sign_of_time_lapse_once(model, every, tmp_path):
    images = []
    for name in "Stop", "Stop", "Give way":
        images += [draw_sign(None)] * 5 + [draw_sign(name, 60, 32), draw_sign(name, 140, 56)]
    path = clips.write(tmp_path / "a.mp4", [*images, draw_sign(None)], rate=30)
    assert find_names(model, path, every=every) == ["Stop", "Stop", "Give way"]


def test_find_classifies_moving_sign_in_interlaced_video(model, tmp_path):
    path = clips.write_interlaced(tmp_path / "a.ts", [draw_sign("Stop", 20 + 10 * index, 28) for index in range(12)])
    assert find_names(model, path) == ["Stop"]


@pytest.mark.parametrize("every", [None, 2])
def test_find_searches_each_stream(model, every, tmp_path):
    path = clips.write_streams(tmp_path / "a.mp4", [draw_sign("Stop")] * 6, [draw_sign("Stop")] * 6)
    frame_streams = set()
    tracks = list(video.find(model, path, every=every, on_frame=lambda frame, _: frame_streams.add(frame.stream)))
    assert [(track.number, track.stream, track.start) for track in tracks] == [(0, 0, 0), (1, 1, 0)]
    assert frame_streams == {0, 1}


def test_find_keeps_observations_and_best_crops(model, tmp_path):
    path = clips.write(tmp_path / "a.mp4", [draw_sign("Stop", 100, 30 + 2 * index) for index in range(16)])
    [track] = video.find(model, path)
    assert len(track.observations) == track.frames and len(track.best_crops) == 5
    assert (track.time, track.box, FRAME_SIZE) in track.observations
    assert track.best_crops[0] == crop_box(_video_search.read_best_frame(path, track), track.box)


@pytest.mark.parametrize("every", [None, 2])
@pytest.mark.slow
def test_track_signs_resumes_from_each_checkpoint(model, every, tmp_path, monkeypatch):
    monkeypatch.setattr(_parallel, "_MAX_BATCH_LENGTH", 3)
    images = [image for name in ("Stop", "Give way") for image in [draw_sign(None)] * 16 + [draw_sign(name)] * 2]
    path = clips.write_streams(tmp_path / "a.mp4", images, images[:18], rate=4)

    def track_signs(**options):
        detector = _inference.load_default_detector()
        for track in _video_search.track_signs(model, detector, path, 0.7, every, lambda *_: None, **options):
            yield track.stream, *track[:7], track.verdicts.scores.tolist()

    tracks, checkpoints = [], []
    tracks.extend(track_signs(on_checkpoint=lambda state: checkpoints.append((len(tracks), json.dumps(state)))))
    assert len(tracks) == 3 and checkpoints[-1][0] == 2
    for track_count, checkpoint in checkpoints:
        assert list(track_signs(checkpoint=json.loads(checkpoint))) == tracks[track_count:]


def test_apply_track_value_corrects_the_voted_class():
    model = recognizer.Recognizer(None, None, None, None, None, ("Speed limit 30", "Speed limit 80"))
    verdicts = recognizer.Verdicts(np.array([1]), np.array([[0.4, 0.6]]), np.zeros(1), None, None)
    track = tracking.Track(0, 0, 1, 9, 1, (0, 0, 9, 9), 0.9, verdicts, {})
    track.value = 30.0
    actual = _video_search.apply_track_value(model, track)
    assert (actual.verdicts.labels.tolist(), actual.value) == ([0], 30)
