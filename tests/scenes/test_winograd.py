import numpy as np
import pytest

from mlf_kelm_jax.scenes import _winograd


@pytest.mark.parametrize("height", [1, 8, 11])
def test_convolve_rows_equals_direct_convolution(height):
    rng = np.random.default_rng(0)
    maps, kernel = rng.normal(size=(height, 6, 1, 3)), rng.normal(size=(3, 3, 3, 2))
    padded = np.pad(maps, [(1, 1), (1, 1), (0, 0), (0, 0)])
    expected = sum(padded[y : y + height, x : x + 6] @ kernel[y, x] for y in range(3) for x in range(3))
    actual = _winograd.convolve_rows(maps.astype(np.float32), kernel.astype(np.float32))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
