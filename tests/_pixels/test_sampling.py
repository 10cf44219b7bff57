import jax
import numpy as np
from scipy import ndimage

from helpers.arrays import sample_normal
from mlf_kelm_jax._pixels import sampling


def test_warp_matches_scipy_affine_transform():
    images = sample_normal(2, 7, 10, 3)
    matrices = np.eye(2, 3, dtype=np.float32) + 0.2 * sample_normal(2, 2, 3)
    size = np.array(images.shape[1:3])
    centre = (size - 1) / 2

    expected = np.empty_like(images)
    for index, matrix in enumerate(matrices):
        offset = centre - matrix[:, :2] @ centre + matrix[:, 2] * size
        for channel in range(3):
            plane = images[index, ..., channel]
            expected[index, ..., channel] = ndimage.affine_transform(
                plane, matrix[:, :2], offset, order=1, mode="nearest"
            )
    np.testing.assert_allclose(jax.jit(sampling.warp)(images, matrices), expected, atol=1e-5)
