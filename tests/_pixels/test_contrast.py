import jax
import numpy as np
import pytest
from scipy import ndimage

from helpers.oracles import error
from mlf_kelm_jax._pixels import contrast

IMAGES = np.random.default_rng(0).random((2, 12, 18, 3), np.float32)


@pytest.mark.parametrize("method", ["standard", "local"])
def test_normalisation_is_invariant_to_brightness_and_contrast(method):
    normalise = jax.jit(contrast.METHODS[method])
    assert error(normalise(0.5 * IMAGES + 0.2), normalise(IMAGES)) < 0.03


@pytest.mark.parametrize("method", ["standard", "local"])
def test_normalisation_maps_constant_image_to_zeros(method):
    np.testing.assert_allclose(jax.jit(contrast.METHODS[method])(np.full_like(IMAGES, 0.3)), 0, atol=1e-3)


def test_normalise_locally_matches_scipy():
    def compute_local_mean(values):
        planes = values.mean(3, keepdims=True, dtype=np.float64)
        options = {"sigma": (0, 1, 1.5, 0), "mode": "constant", "truncate": 8}
        return ndimage.gaussian_filter(planes, **options) / ndimage.gaussian_filter(np.ones_like(planes), **options)

    residuals = IMAGES - compute_local_mean(IMAGES)
    local_std = np.sqrt(compute_local_mean(residuals**2) + 255**-2)
    expected = residuals / np.maximum(local_std, local_std.mean((1, 2), keepdims=True))
    np.testing.assert_allclose(jax.jit(contrast.normalise_locally)(IMAGES), expected, atol=1e-5)
