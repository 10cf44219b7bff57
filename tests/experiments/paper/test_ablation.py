import numpy as np

from experiments.paper import ablation
from mlf_kelm_jax import pooling


def test_make_column_mask_selects_pooled_layers():
    widths = 2, 3, 4
    p2, p4, p6 = (np.random.default_rng(width).normal(size=(1, 6, 6, width)).astype(np.float32) for width in widths)
    full_feature = np.hstack([pooling.multi_scale_pool(maps) for maps in (p2, p4, p6)])
    expected = np.hstack([pooling.multi_scale_pool(maps, [2]) for maps in (p2, p6)])
    actual = full_feature[:, ablation.make_column_mask(widths, ("P2", "P6"), [2])]
    np.testing.assert_array_equal(actual, expected)
