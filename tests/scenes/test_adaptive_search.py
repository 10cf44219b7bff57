import numpy as np
import pytest
from PIL import Image

from helpers.clips import draw_scene
from mlf_kelm_jax import recognizer
from mlf_kelm_jax._io.video import DecodedFrame
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _adaptive_search, _inference, boxes

# It has more pixels than an image that is upsampled, but few tiles.
FRAME_SIZE = 1300, 400


@pytest.fixture(scope="module")
def model():
    return recognizer.load()


def make_frames(times, images=None):
    images = images or [None] * len(times)
    return [
        DecodedFrame(round(time, 3), FRAME_SIZE, lambda image=image: image, None)
        for time, image in zip(times, images, strict=True)
    ]


def list_keyframe_times(frames):
    return [segment[-1].time for segment in _adaptive_search._split_at_keyframes(frames)]


def list_static_flags(keyframe_images):
    segments = [[frame] for frame in make_frames(range(len(keyframe_images)), keyframe_images)]
    return [segment.keyframe_image is None for segment in _adaptive_search._mark_static_keyframes(segments)]


def search_drawn_frames(model, sign_lists, rate=15):
    """Returns, for each searched frame, its index and the sorted indices of the drawn signs that were detected."""
    images, ground_truth = zip(*(draw_scene(FRAME_SIZE, *signs) for signs in sign_lists), strict=True)
    frames = make_frames([index / rate for index in range(len(images))], images)
    results = list(_adaptive_search.search_frames(model, _inference.load_default_detector(), frames, 0.35))
    assert [result.frame for result in results] == frames
    return {
        index: sorted(boxes.match(result.signs.boxes, ground_truth[index]).tolist())
        for index, result in enumerate(results)
        if result.signs is not None
    }


@pytest.mark.parametrize("rate", [3, 5, 10, 12.5, 24, 25, 29.97, 30, 60, 240])
def test_split_at_keyframes_has_keyframe_in_every_third_of_second(rate):
    frames = make_frames(np.arange(0, 3, 1 / rate))
    keyframe_times = list_keyframe_times(frames)
    assert (keyframe_times[0], keyframe_times[-1]) == (0, frames[-1].time)
    assert np.diff(keyframe_times).max() < 1 / 3 + 0.001  # Timestamps are rounded to milliseconds.


def test_split_at_keyframes_selects_one_frame_in_nine_at_30_fps():
    assert list_keyframe_times(make_frames(np.arange(28) / 30)) == [0, 0.3, 0.6, 0.9]


def test_split_at_keyframes_ends_segment_on_both_sides_of_size_change():
    frames = make_frames(np.arange(8) / 25)
    frames[3:] = [frame._replace(size=(640, 480)) for frame in frames[3:]]
    assert list_keyframe_times(frames) == [0, 0.08, 0.12, 0.28]


def test_split_at_keyframes_bounds_segment_with_constant_timestamps():
    assert max(map(len, _adaptive_search._split_at_keyframes(make_frames([0] * 100)))) == 32


def test_split_at_keyframes_yields_last_segment_before_input_error():
    def generate_frames():
        yield from make_frames([0, 0.1, 0.2])
        raise InputError("truncated")

    segments = []
    with pytest.raises(InputError, match="truncated"):
        segments.extend(_adaptive_search._split_at_keyframes(generate_frames()))
    assert [len(segment) for segment in segments] == [1, 2]


def test_mark_static_keyframes_ignores_noise():
    noisy_pixels = np.random.default_rng(0).integers(92, 109, (2, 64, 64, 3), np.uint8)
    assert list_static_flags([Image.fromarray(pixels) for pixels in noisy_pixels]) == [False, True]


def test_mark_static_keyframes_detects_small_faint_object():
    images = [Image.new("RGB", (640, 360), (20, 20, 20)) for _ in range(2)]
    images[1].paste((40, 20, 20), (100, 100, 116, 116))
    assert list_static_flags(images) == [False, False]


def test_mark_static_keyframes_accumulates_slow_change():
    images = [Image.new("RGB", (64, 64), (value,) * 3) for value in (100, 104, 108, 112)]
    assert list_static_flags(images) == [False, True, False, True]


# At 15 frames per second, frames 0 and 4 are keyframes, and frame 2 is their midpoint. Signs of 18 pixels are too
# small for the search there.
@pytest.mark.parametrize(
    ("width", "visible_indices"),
    [(18, [0, 1, 2, 3]), (18, [1, 2, 3, 4]), (60, [1, 2, 3])],
    ids=["forwards", "backwards", "from_midpoint"],
)
def test_search_frames_follows_moving_sign(model, width, visible_indices):
    sign_lists = [[("Stop", 300 + 40 * index, 200, width)] * (index in visible_indices) for index in range(5)]
    sign_lists[4] = [*sign_lists[4], ("Give way", 1000, 100, 40)]  # The second keyframe is never static.
    actual = search_drawn_frames(model, sign_lists)
    assert [actual[index] for index in (1, 2, 3)] == [[0]] * 3


def test_search_frames_follows_accelerating_sign_beyond_window(model):
    sign_lists = [[("Stop", x, 200, 18)] for x in (300, 340, 420, 540)] + [[]]
    actual = search_drawn_frames(model, sign_lists)
    assert [actual[index] for index in range(4)] == [[0]] * 4


def test_search_frames_keeps_neighbouring_signs_apart(model):
    sign_lists = [[("Stop", 300 + 12 * index, y, 30) for y in (180, 220)] for index in range(5)]
    assert search_drawn_frames(model, sign_lists) == {index: [0, 1] for index in range(5)}


def test_search_frames_reuses_signs_of_static_scene(model, monkeypatch):
    searched_images, detect_in_images = [], _inference.detect_in_images

    def record_search(model, detector, images, min_score):
        searched_images.extend(images)
        return detect_in_images(model, detector, images, min_score)

    monkeypatch.setattr(_inference, "detect_in_images", record_search)
    actual = search_drawn_frames(model, [[("Stop", 300, 200, 40)]] * 13)
    assert list(actual.values()) == [[0]] * 13
    assert len(searched_images) == 1


def test_search_frames_skips_frames_at_high_frame_rate(model):
    assert list(search_drawn_frames(model, [[]] * 19, rate=60)) == [0, 4, 7, 11, 14, 18]
