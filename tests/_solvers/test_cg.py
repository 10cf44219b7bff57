import jax
import numpy as np
import pytest

from helpers import devices
from helpers.devices import count_calls
from helpers.oracles import BOUND, error, kernel_ridge, problem
from mlf_kelm_jax import kelm
from mlf_kelm_jax._solvers import block_matrix


@pytest.mark.parametrize("blocks", [6, 12])
@pytest.mark.parametrize("uses_numpy", [True, False])
def test_solve_converges_with_partial_factor(monkeypatch, blocks, uses_numpy):
    if not uses_numpy:
        devices.disable_numpy(monkeypatch)
    devices.mock_backend(monkeypatch, tile_rows=96)
    x, t, q = problem(n=96 * blocks - 10, repeats=True)
    state = kelm.fit(x, t, gamma=0.3, c=300)
    assert state.record.precision == "float32" and state.record.steps > 3
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.3, 300)) < BOUND


def test_solve_queued_step_changes_nothing(monkeypatch):
    x, t, q = problem(n=566, repeats=True)
    products, actual = count_calls(monkeypatch, block_matrix, "multiply"), []
    for changes in {"steps_ahead": 0}, {}:
        with monkeypatch.context() as patch:
            devices.mock_backend(patch, "gpu", tile_rows=96, dense_rows=100, max_dense_operator_rows=0, **changes)
            actual.append(kelm.fit(jax.device_put(x), t, gamma=0.3, c=300))
    assert len(products) == 2 * actual[0].record.steps + 1
    assert actual[0].record.steps == actual[1].record.steps
    np.testing.assert_array_equal(actual[0].alpha, actual[1].alpha)
    assert error(kelm.scores(actual[1], q), kernel_ridge(x, t, q, 0.3, 300)) < BOUND
