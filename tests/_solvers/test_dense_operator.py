import numpy as np
import pytest

from helpers import devices
from helpers.devices import count_calls
from helpers.oracles import BOUND, error, kernel_ridge, problem, uneven_weights
from mlf_kelm_jax import kelm
from mlf_kelm_jax._solvers import block_matrix, dense_operator


@pytest.mark.parametrize(
    ("c", "weights"), [(300, None), (300, uneven_weights()), (5e4, None)], ids=["plain", "weighted", "refined"]
)
def test_operator_matches_float64_without_tiles(monkeypatch, c, weights):
    devices.mock_backend(monkeypatch, "gpu", 10, dense_rows=100)
    monkeypatch.setattr(dense_operator, "_BLOCK_SIZE", 32)
    (x, t, q), tile_products = problem(repeats=True), count_calls(monkeypatch, block_matrix, "multiply")
    state = kelm.fit(x, t, gamma=1, c=c, sample_weight=weights)
    assert not tile_products
    assert (state.record.method, state.record.precision) == ("cg", "float32")
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1, c, weights=weights)) < BOUND


@pytest.mark.parametrize(("gibibytes", "n", "serves"), [(60, 39_209, True), (12, 39_209, False), (140, 50_000, False)])
def test_is_suitable_by_memory_and_size(monkeypatch, gibibytes, n, serves):
    devices.mock_backend(monkeypatch, "gpu", gibibytes)
    assert dense_operator.is_suitable(n, 7000, np.dtype(np.float32)) == serves
