import numpy as np
from PIL import Image

from helpers import layouts
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import belgium
from mlf_kelm_jax.data.dataset import ImageFormat

FORMAT = ImageFormat(size=12, crop=True)


def test_load_swaps_axes_and_drops_repeated_rows(tmp_path):
    for part in ("Training", "Testing"):
        layouts.write_noise_image(tmp_path / part / "00061/00007_00000.ppm", 1)
        layouts.write_text(
            tmp_path / part / "00061/GT-00061.csv", layouts.HEADER + "\n00007_00000.ppm;20;24;3;2;17;22;61" * 2
        )
        layouts.write_text(tmp_path / part / "00009/GT-00009.csv", layouts.HEADER)
    data = belgium.load(tmp_path, FORMAT)
    expected = image_io.resize_to_format(Image.open(tmp_path / "Testing/00061/00007_00000.ppm"), FORMAT, (2, 3, 22, 17))
    np.testing.assert_array_equal(data.test.images, [expected])
    assert data.train.labels.tolist() == [61]
