import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.arrays import pool_with_loops, sample_normal
from mlf_kelm_jax import pooling
from mlf_kelm_jax.errors import InputError


@pytest.mark.slow
@given(height=st.integers(1, 23), width=st.integers(1, 23))
def test_multi_scale_pool_matches_loop_at_any_size(height, width):
    maps = sample_normal(2, height, width, 3)
    np.testing.assert_array_equal(pooling.multi_scale_pool(maps), pool_with_loops(maps))


@pytest.mark.parametrize(
    ("height", "width", "scales"),
    [(24, 12, (1, 2, 3)), (6, 6, (3, 1, 2)), (8, 4, (2, 4)), (12, 8, (2, 3)), (2, 7, (1, 2, 3))],
)
def test_multi_scale_pool_matches_loop_with_aligned_and_overlapping_bins(height, width, scales):
    maps = sample_normal(2, height, width, 3)
    np.testing.assert_array_equal(pooling.multi_scale_pool(maps, scales), pool_with_loops(maps, scales))


@pytest.mark.slow
def test_multi_scale_pool_in_blocks_matches_small_batches():
    maps = np.random.default_rng(0).random((203, 21, 21, 100), np.float32)
    expected = np.vstack([pooling.multi_scale_pool(batch) for batch in np.split(maps, 7)])
    np.testing.assert_array_equal(pooling.multi_scale_pool(maps), expected)


def test_multi_scale_pool_supports_vmap_and_grad():
    maps = sample_normal(2, 1, 6, 6, 1)
    gradients = jax.vmap(jax.grad(lambda batch: pooling.multi_scale_pool(batch).sum()))(maps)
    np.testing.assert_array_equal(gradients.sum((1, 2, 3, 4)), 14)
    assert gradients[0].ravel()[maps[0].argmax()] == 3


def test_multi_scale_pool_rejects_wrong_rank():
    with pytest.raises(InputError, match="batch, height, width"):
        pooling.multi_scale_pool(np.zeros((3, 3, 2)))
