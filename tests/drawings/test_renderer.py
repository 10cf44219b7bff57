import jax
import numpy as np
import pytest
from scipy import ndimage

from helpers.drawing_files import make_half_black_discs
from mlf_kelm_jax import drawings
from mlf_kelm_jax.drawings import _renderer
from mlf_kelm_jax.errors import InputError


@pytest.fixture
def images():
    """Three discs and a fully transparent drawing."""
    discs = make_half_black_discs().images
    return np.concatenate([discs, np.zeros_like(discs[:1])])


def test_render_output_is_in_unit_range(images):
    actual = np.asarray(drawings.render(jax.random.key(0), images, size=16))
    assert (actual.shape, actual.dtype) == ((4, 16, 16, 3), np.float32)
    assert 0 <= actual.min() < actual.max() <= 1


def test_render_ignores_colour_of_transparent_pixels(images):
    expected = np.asarray(drawings.render(jax.random.key(0), images, size=16))
    images[..., 0][images[..., 3] == 0] = 77
    np.testing.assert_array_equal(drawings.render(jax.random.key(0), images, size=16), expected)


def test_render_without_alpha_channel(images):
    with pytest.raises(InputError, match=r"side, 4\), got \(4, 64, 64, 3\)"):
        drawings.render(jax.random.key(0), images[..., :3])


def test_render_zero_size(images):
    with pytest.raises(InputError, match="size must be positive, got 0"):
        drawings.render(jax.random.key(0), images, size=0)


def test_sample_textures_matches_scipy_on_premultiplied_images():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (2, 6, 6, 4), np.uint8)
    y, x = rng.uniform(-5, 5, (2, 2, 1, 8, 8)).astype(np.float32)  # Some lie outside the texture.
    actual = _renderer._sample_textures(_renderer.make_textures(images, 8), y, x, _renderer._BYTE_OFFSETS)

    premultiplied = images / 255
    premultiplied[..., :3] *= premultiplied[..., 3:]
    for index, channel in np.ndindex(2, 4):
        coordinates = y[index, 0] + 2.5, x[index, 0] + 2.5
        expected = ndimage.map_coordinates(
            premultiplied[index, ..., channel], coordinates, order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(actual[index, channel], expected, atol=0.51 / 255)
