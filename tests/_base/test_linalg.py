import jax.numpy as jnp
import numpy as np
import pytest

from mlf_kelm_jax._base import linalg

MATRIX = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
GRAM = MATRIX.T @ MATRIX + np.eye(5, dtype=np.float32)
LOWER = np.linalg.cholesky(GRAM)

pytestmark = pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, jnp.asarray])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_matmul_matches_numpy(convert):
    assert_close(linalg.matmul(convert(MATRIX), convert(LOWER)), MATRIX @ LOWER)


def test_compute_gram_fills_lower_half(convert):
    assert_close(np.tril(linalg.compute_gram(convert(MATRIX))), np.tril(MATRIX.T @ MATRIX))


def test_multiply_symmetric_matches_numpy(convert):
    stored = GRAM if convert is jnp.asarray else np.tril(GRAM)
    assert_close(linalg.multiply_symmetric(convert(stored), convert(MATRIX.T)), GRAM @ MATRIX.T)


def test_multiply_by_transposed_lower_matches_numpy(convert):
    assert_close(linalg.multiply_by_transposed_lower(convert(MATRIX), convert(LOWER)), MATRIX @ LOWER.T)


def test_compute_cholesky_reads_lower_half(convert):
    assert_close(linalg.compute_cholesky(convert(np.tril(GRAM))), LOWER)


def test_compute_cholesky_gives_nan_if_indefinite(convert):
    assert np.isnan(linalg.compute_cholesky(convert(-GRAM))).any()


@pytest.mark.parametrize("transpose", [False, True])
def test_solve_lower_matches_numpy(convert, transpose):
    expected = np.linalg.solve(LOWER.T if transpose else LOWER, MATRIX.T)
    assert_close(linalg.solve_lower(convert(LOWER), convert(MATRIX.T), transpose=transpose), expected)


def test_invert_lower_matches_numpy(convert):
    assert_close(linalg.invert_lower(convert(LOWER)), np.linalg.inv(LOWER))


def test_select_largest_returns_indices(convert):
    assert linalg.select_largest(convert([1.0, 9.0, 5.0]), 2).tolist() == [1, 2]
