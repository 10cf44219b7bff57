import jax
import numpy as np
import pytest

from helpers.drawing_files import make_half_black_discs
from mlf_kelm_jax import drawings
from mlf_kelm_jax._base import device
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.drawings import _datasets
from mlf_kelm_jax.errors import InputError, TooLargeError

COLOUR_FORMAT, GREY_FORMAT = ImageFormat(48, colour=True), ImageFormat(48)
DISCS = make_half_black_discs()
LEFT, RIGHT, TOP = range(3)


def locate_darker_half(images):
    centres = images[:, 14:34, 14:34].astype(float)
    x_gradient = centres[:, :, 10:].mean((1, 2, 3)) - centres[:, :, :10].mean((1, 2, 3))
    y_gradient = centres[:, 10:].mean((1, 2, 3)) - centres[:, :10].mean((1, 2, 3))
    return np.argmax([x_gradient, -x_gradient, y_gradient], axis=0)


@pytest.fixture(scope="module")
def split():
    return drawings.photographs(DISCS, COLOUR_FORMAT, count=50, seed=0)


def test_photographs_divide_count_between_drawings(split):
    assert (split.images.shape, split.images.dtype) == ((100, 48, 48, 3), np.uint8)
    assert split.labels.tolist() == [0] * 50 + [1] * 50
    assert (locate_darker_half(split.images) == [LEFT] * 50 + [RIGHT, TOP] * 25).mean() > 0.95


def test_photographs_are_distinct(split):
    assert len(set(split.groups)) == len({image.tobytes() for image in split.images}) == 100


def test_photographs_include_monochrome_images(split):
    assert 0.15 < (np.ptp(split.images, axis=3).max((1, 2)) <= 1).mean() < 0.7


def test_photographs_depend_only_on_seed(split):
    assert np.array_equal(split.images, drawings.photographs(DISCS, COLOUR_FORMAT, count=50, seed=0).images)
    assert not np.array_equal(split.images, drawings.photographs(DISCS, COLOUR_FORMAT, count=50, seed=1).images)


def test_photographs_grey_format_is_luma_of_colour_format(split):
    actual = drawings.photographs(DISCS, GREY_FORMAT, count=50, seed=0).images
    assert actual.shape == (100, 48, 48, 1)
    assert np.abs(actual[..., 0] - split.images @ [0.299, 0.587, 0.114]).max() < 1


def test_photographs_brightness_is_symmetric_and_peaks_on_sign():
    white_squares = DISCS._replace(images=np.full_like(DISCS.images, 255))
    mean_image = drawings.photographs(white_squares, COLOUR_FORMAT, count=150).images.mean((0, 3))
    assert mean_image[:, -1].mean() == pytest.approx(mean_image[:, 0].mean(), abs=4)
    assert mean_image[20:28, 20:28].mean() > mean_image[:, 0].mean() + 20


def test_photographs_render_every_drawing_when_count_is_smaller():
    assert drawings.photographs(DISCS, COLOUR_FORMAT, count=1).labels.tolist() == [0, 1, 1]


@pytest.mark.usefixtures("split")
def test_photographs_other_count_and_seed_compile_nothing():
    render_batch = _datasets._make_batch_renderer(48, device.get_profile().is_host)
    expected = render_batch._cache_size()
    drawings.photographs(DISCS, COLOUR_FORMAT, count=3, seed=7)
    assert render_batch._cache_size() == expected > 0


@pytest.mark.parametrize(
    ("options", "message"), [({"count": 0}, "count.* got 0"), ({"count": 1, "seed": -1}, "seed.* got -1")]
)
def test_photographs_invalid_argument(options, message):
    with pytest.raises(InputError, match=message):
        drawings.photographs(DISCS, COLOUR_FORMAT, **options)


def test_photographs_exceeding_memory():
    with pytest.raises(TooLargeError):
        drawings.photographs(DISCS, COLOUR_FORMAT, count=10**12)


def test_generator_samples_by_weight():
    generate = drawings.generator(DISCS.images, np.arange(3), np.array([3, 0, 1]), ImageFormat(8), count=400)
    labels = jax.jit(lambda generate, key: generate(key)[1])(generate, jax.random.key(0))
    assert np.bincount(labels) / 400 == pytest.approx([0.75, 0, 0.25], rel=0.25)


def test_sheet_shows_drawing_and_its_renders():
    page = np.asarray(drawings.sheet(DISCS, COLOUR_FORMAT))
    cells = np.stack([page[24:72, 16 + 66 * index : 64 + 66 * index] for index in range(8)])
    assert (locate_darker_half(cells) == LEFT).sum() >= 7


def test_sheet_grey_format_is_rgb():
    assert drawings.sheet(DISCS, GREY_FORMAT).mode == "RGB"


def test_sheet_limits_drawing_count(monkeypatch):
    monkeypatch.setattr(_datasets, "_SHEET_MAX_DRAWINGS", 3)
    repeated = DISCS._replace(images=np.tile(DISCS.images, (50, 1, 1, 1)), labels=np.tile(DISCS.labels, 50))
    assert drawings.sheet(repeated, COLOUR_FORMAT).size == drawings.sheet(DISCS, COLOUR_FORMAT).size
