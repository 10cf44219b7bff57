import numpy as np
import pytest

from helpers import devices
from helpers.oracles import BOUND, error, kernel_ridge, problem, uneven_weights
from mlf_kelm_jax import kelm
from mlf_kelm_jax._solvers import block_matrix


@pytest.mark.parametrize("block_count", [6, 12])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_solve_leaves_little_for_conjugate_gradients(monkeypatch, block_count, is_weighted):
    devices.mock_backend(monkeypatch, tile_rows=96)
    x, t, q = problem(n=96 * block_count - 10, d=30)
    weights = uneven_weights(len(x)) if is_weighted else None
    products = devices.count_calls(monkeypatch, block_matrix, "multiply")
    state = kelm.fit(x, t, gamma=0.3, c=100, sample_weight=weights)
    assert len(products) <= 2
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.3, 100, weights=weights)) < BOUND

    devices.disable_numpy(monkeypatch)
    assert state.record.steps < kelm.fit(x, t, gamma=0.3, c=100, sample_weight=weights).record.steps


@pytest.mark.parametrize(("gamma", "c"), [(0.01, 3e4), (1, 1e5), (0.03, 1e7)])
def test_solve_stays_accurate_where_the_factor_is_not(monkeypatch, gamma, c):
    devices.mock_backend(monkeypatch, tile_rows=96)
    x, t, q = problem(n=566, repeats=True)
    assert error(kelm.scores(kelm.fit(x, t, gamma=gamma, c=c), q), kernel_ridge(x, t, q, gamma, c)) < BOUND


def test_solve_keeps_zero_column_zero(monkeypatch):
    devices.mock_backend(monkeypatch, tile_rows=96)
    x, t, _ = problem(n=566)
    t[:, 1] = 0
    np.testing.assert_array_equal(kelm.fit(x, t, gamma=1, c=10).alpha[:, 1], 0)
