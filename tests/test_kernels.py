import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from helpers.oracles import (
    BOUND,
    error,
    far_problem,
    far_problems,
    kernel_ridge,
    matern,
    nystrom_ridge,
    problem,
    rational_quadratic,
    squared_distances,
)
from mlf_kelm_jax import kelm, kernels, nystrom, selection
from mlf_kelm_jax._solvers import serialization
from mlf_kelm_jax.errors import InputError


def test_rbf_matches_scikit_learn_with_offset():
    x, _, q = problem(offset=1000)
    expected = rbf_kernel(x.astype(np.float64) - 1000, q.astype(np.float64) - 1000, gamma=0.5)
    np.testing.assert_allclose(jax.vmap(kernels.rbf, (None, None, 0))(x, q, jnp.array([0.5]))[0], expected, atol=1e-5)
    slope = jax.grad(lambda gamma: kernels.rbf(x, q, gamma).sum())(0.5)
    assert slope == pytest.approx(np.sum(expected * np.log(expected) / 0.5), rel=1e-4)


@pytest.mark.parametrize(("dtype", "columns"), [(np.float32, 10), (np.float64, 10), (np.float32, 2)])
def test_squared_distances_accurate_with_outliers(dtype, columns):
    for case, x, _, _ in far_problems(0, dtype):
        x = x[:, :columns]
        expected = squared_distances(x[:50], x)
        actual = np.asarray(kernels.squared_distances(x[:50], x))
        np.testing.assert_allclose(actual, np.where(expected < 1e38, expected, np.inf), rtol=1e-3, err_msg=str(case))
        np.testing.assert_allclose(kernels.rbf(x[:50], x, 0.5), np.exp(-0.5 * expected), atol=1e-4, err_msg=str(case))


def test_squared_distances_gradient():
    x, _, q = far_problem(0, "clusters", 30)
    by_x, by_q = jax.grad(lambda x, q: kernels.squared_distances(x, q).sum(), (0, 1))(x, q)
    differences = x[:, None].astype(np.float64) - q
    assert error(by_x, 2 * differences.sum(1)) < 1e-4
    assert error(by_q, -2 * differences.sum(0)) < 1e-4


def inverse_multiquadric(distance):
    return jax.lax.rsqrt(1 + distance**2)


ORACLES = {
    "laplace": matern(0.5),
    "matern_32": matern(1.5),
    "matern_52": matern(2.5),
    "cauchy": rational_quadratic(1),
    inverse_multiquadric: rational_quadratic(0.5),
}


@pytest.mark.parametrize("kernel", ORACLES)
def test_kernel_matches_scikit_learn(kernel):
    x, oracle, kernel = far_problem(0, "codes", -3.4e38, d=2)[0][:50], ORACLES[kernel], kernels.resolve_kernel(kernel)
    np.testing.assert_allclose(kernel(x, x, 0.3), oracle(x, x, 0.3), atol=1e-5)
    squared = np.array([0, 2], np.float32)
    slope = (oracle(np.zeros((1, 2)), np.ones((1, 2)), 0.3001) - oracle(np.zeros((1, 2)), np.ones((1, 2)), 0.3)) / 1e-4
    assert jax.grad(lambda gamma: kernel.at(squared, gamma).sum())(0.3) == pytest.approx(slope.item(), rel=1e-3)


@pytest.mark.parametrize("kernel", ["laplace", "matern_52"])
def test_kernel_accepted_by_every_fit(kernel):
    x, t, q = problem(repeats=True)
    q[:10] = x[:10]  # Here the Laplace kernel turns a rounding error into its square root.
    expected = kernel_ridge(x, t, q, 0.3, 300, ORACLES[kernel])
    state = serialization.from_arrays(serialization.to_arrays(kelm.fit(x, t, gamma=0.3, c=300, kernel=kernel)))
    assert error(kelm.scores(state, q), expected) < BOUND
    state = nystrom.fit([(x, t)], centres=x[50:250], gamma=0.3, c=300, kernel=kernel)
    assert error(kelm.scores(state, q), nystrom_ridge(x, t, q, x[50:250], 0.3, 300, ORACLES[kernel])) < BOUND
    [trial] = selection.search(x, t, q, expected, gammas=[0.3], cs=[300], kernel=kernel)
    assert (trial.squared_error / np.square(expected).sum(1).mean()) ** 0.5 < BOUND


def test_of_distance_fits_but_cannot_be_saved():
    x, t, q = problem(n=40)
    first = kelm.fit(x[:20], t[:20], gamma=0.3, c=300, kernel=inverse_multiquadric)
    state = kelm.extend(first, x[20:], t, c=300)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.3, 300, ORACLES[inverse_multiquadric])) < BOUND
    with pytest.raises(InputError, match="holds no code"):
        serialization.to_arrays(state)
