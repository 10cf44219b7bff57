import numpy as np
from scipy import ndimage

from experiments.paper import conditions


def test_select_hard_subsets_returns_dark_and_blurred_images():
    images = np.random.default_rng(0).integers(0, 256, (300, 16, 16, 1), np.uint8)
    images[:100] //= 8
    images[200:] = ndimage.gaussian_filter(images[200:], (0, 1, 1, 0))
    actual = conditions.select_hard_subsets(images)
    assert sorted(actual["darkest"]) == list(range(100))
    assert sorted(actual["most blurred"]) == list(range(200, 300))
