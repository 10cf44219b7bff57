import numpy as np
import pytest

from mlf_kelm_jax.fitting import _negatives, _sampling


@pytest.mark.parametrize(("image_count", "views", "expected"), [(100, 0, 0), (100, 1, 512), (20_000, 1, 800)])
def test_count_negatives_follows_sample_count(image_count, views, expected):
    samples = _sampling.make_sample_index(np.arange(image_count) % 2, views=views)
    assert _negatives.count_negatives(samples) == expected


@pytest.mark.parametrize("channel_count", [1, 3])
def test_make_noise_images_starts_with_blank_images(channel_count):
    images = _negatives.make_noise_images((16, 16, channel_count), count=128, seed=0)
    is_blank = ~np.ptp(images, axis=(1, 2)).any(1)
    assert is_blank[:64].all()
    assert is_blank[64:].mean() < 0.1


def test_is_inside_class_uses_each_class_radius():
    rows, labels = np.array([[-1.0], [1.0], [9.9], [10.1], [5.0]]), np.array([0, 0, 1, 1, -1])
    actual = _negatives.is_inside_class(np.array([[0.5], [10.5], [5.0]]), rows, labels)
    assert actual.tolist() == [True, False, False]
