import numpy as np
import pytest
from PIL import Image

from mlf_kelm_jax._io.video import DecodedFrame
from mlf_kelm_jax.scenes import _time_lapse

TEXTURE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (3, 200), np.uint8)).resize((1600, 18))


def list_capture_intervals(pan_offsets):
    thumbnails = [np.asarray(TEXTURE.crop((x, 0, x + 32, 18)), np.int16) for x in pan_offsets]
    frames = [DecodedFrame(0, (32, 18), None, thumbnail.copy) for thumbnail in thumbnails]
    return [frame.capture_interval for frame in _time_lapse.mark_time_lapse_frames(frames)]


@pytest.mark.parametrize(
    "pan_offsets", [[0], [0] * 30, range(30), [0] * 15 + [500] * 15], ids=["one_frame", "static", "pan", "cut"]
)
def test_mark_time_lapse_frames_ignores_ordinary_video(pan_offsets):
    assert list_capture_intervals(pan_offsets) == [0] * len(pan_offsets)


def test_mark_time_lapse_frames_marks_unrelated_frames():
    assert list_capture_intervals(range(0, 1200, 40)) == [0.5] * 30


def test_mark_time_lapse_frames_marks_two_changed_frames_in_static_scene():
    intervals = list_capture_intervals([0] * 30 + [400, 800] + [0] * 30)
    assert intervals[30:32] == [0.5, 0.5]
    assert not any(intervals[:29])
