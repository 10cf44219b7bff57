import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers.saved_models import load_model
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

RGBA_PIXELS = np.random.default_rng(0).integers(256, size=(30, 41, 4), dtype=np.uint8)


@pytest.fixture(scope="module")
def model():
    return load_model(2)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("channels", [0, slice(1), slice(2), slice(3), slice(4)])
def test_prepare_gives_same_pixels_for_every_input_type(model, colour, channels, tmp_path):
    model = model._replace(image_format=ImageFormat(16, colour))
    array, path = RGBA_PIXELS[..., channels], tmp_path / "sign.png"
    pil_image = Image.fromarray(array.squeeze())
    pil_image.save(path)
    expected = recognizer.prepare(model, [Image.open(path)])
    assert expected.shape == (1, *model.image_format.shape)

    single_inputs = [path, str(path), pil_image, array, array / 255, jax.device_put(array / np.float32(255))]
    for single_input in single_inputs:
        np.testing.assert_array_equal(recognizer.prepare(model, single_input), expected, strict=True)
    for batch_input in iter(single_inputs), np.array([str(path)] * 6), np.stack([np.atleast_3d(array)] * 6):
        np.testing.assert_array_equal(recognizer.prepare(model, batch_input), np.repeat(expected, 6, 0), strict=True)


def test_prepare_converts_rgb_image_for_greyscale_model(model):
    expected = RGBA_PIXELS[None, :16, :16, :1]
    actual = recognizer.prepare(model, Image.fromarray(expected[0, ..., 0]).convert("RGB"))
    np.testing.assert_array_equal(actual, expected)


def test_prepare_of_paths_matches_directory_loader(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    paths = [tmp_path / "a" / "large.jpg", tmp_path / "b" / "transparent.png"]
    for path, pixels in zip(paths, [RGBA_PIXELS[..., :3], RGBA_PIXELS], strict=True):
        path.parent.mkdir()
        Image.fromarray(pixels).resize((700, 600)).save(path, exif=exif)
    expected, _ = folders.load(folders.listing(tmp_path), model.image_format)
    np.testing.assert_array_equal(recognizer.prepare(model, paths), expected.images)


@pytest.mark.parametrize(
    ("invalid_input", "expected_message"),
    [
        (np.zeros((3, 20, 20), np.uint8), "channels last"),
        (np.zeros((0, 20), np.uint8), "must have shape"),
        (np.full((5, 5), 255.0), "from 0 to 1"),
        (np.full((5, 5), np.nan), "from 0 to 1"),
        (np.full((5, 5), 300), "from 0 to 1"),
        (b"\x89PNG", "not bytes"),
        (None, "not NoneType"),
        ("absent.png", "absent.png"),
    ],
)
def test_prepare_rejects_invalid_input(model, invalid_input, expected_message):
    with pytest.raises(InputError, match=expected_message):
        recognizer.prepare(model, invalid_input)
