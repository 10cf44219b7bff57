import numpy as np

from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.data.dataset import ImageFormat

FORMAT = ImageFormat(size=12, crop=True)


def test_load_is_seeded_and_marked_synthetic():
    first, again, other = (synthetic.load(FORMAT, tracks=2, seed=seed) for seed in (0, 0, 1))
    assert first.synthetic
    np.testing.assert_equal((again.train, again.test), (first.train, first.test))
    assert not np.array_equal(first.train.images, other.train.images)
