import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from helpers.oracles import BOUND, error, far_problems, gaussian, kernel_ridge, problem
from mlf_kelm_jax import kernels, precomputed
from mlf_kelm_jax.errors import InputError, SolveError


def test_solve_matches_kernel_ridge():
    x, targets, queries = problem(repeats=True)
    actual = rbf_kernel(queries, x) @ precomputed.solve(rbf_kernel(x), targets, c=30)
    assert error(actual, kernel_ridge(x, targets, queries, 0.1, 30)) < BOUND


def test_solve_rejects_singular_system():
    x, targets, _ = problem(repeats=True)
    with pytest.raises(SolveError, match=r"ill-conditioned at c=1e\+30"):
        precomputed.solve(rbf_kernel(x), targets, c=1e30)


def test_solve_rejects_non_square_kernel():
    x, targets, _ = problem()
    with pytest.raises(InputError, match="square"):
        precomputed.solve(x, targets, c=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_solve_with_rank_deficient_linear_kernel_matches_ridge(dtype):
    pixels, labels = load_digits(return_X_y=True)
    x, targets, queries = pixels[:400].astype(dtype), np.eye(10)[labels[:400]], pixels[400:].astype(dtype)
    expected = Ridge(1 / 1000, fit_intercept=False).fit(pixels[:400], targets).predict(pixels[400:])
    assert error(queries @ x.T @ precomputed.solve(x @ x.T, targets, c=1000), expected) < BOUND


@pytest.mark.slow
def test_solve_gradient_with_rank_deficient_kernel_matches_finite_difference():
    x, targets, queries = problem()
    x, queries = 100 * x, 100 * queries
    direction, step_size = np.random.default_rng(0).normal(size=x.shape), 1e-3

    def compute_loss(x):
        return jnp.sum((queries @ x.T @ precomputed.solve(x @ x.T, targets, c=1000)) ** 2)

    def compute_reference_loss(x):
        return np.sum(Ridge(1 / 1000, fit_intercept=False).fit(x, targets).predict(queries) ** 2)

    difference = compute_reference_loss(x + step_size * direction) - compute_reference_loss(x - step_size * direction)
    actual = np.sum(jax.jit(jax.grad(compute_loss))(x) * direction)
    assert actual == pytest.approx(difference / (2 * step_size), rel=0.01)


@given(gamma=st.floats(0.01, 1), log_c=st.floats(2, 9))
def test_solve_does_not_truncate_smooth_spectrum(gamma, log_c):
    x, targets, queries = problem(d=2)
    try:
        alpha = precomputed.solve(gaussian(x, x, gamma), targets, c=10**log_c)
    except SolveError:
        assert log_c > 3
    else:
        assert error(gaussian(queries, x, gamma) @ alpha, kernel_ridge(x, targets, queries, gamma, 10**log_c)) < BOUND


def test_solve_with_outliers_matches_kernel_ridge():
    for case, x, targets, queries in far_problems(0):
        actual = kernels.rbf(queries, x, 0.3) @ precomputed.solve(kernels.rbf(x, x, 0.3), targets, c=100)
        assert error(actual, kernel_ridge(x, targets, queries, 0.3, 100)) < BOUND, case
