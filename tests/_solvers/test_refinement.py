import logging

import numpy as np
import pytest

from helpers.devices import count_calls
from helpers.oracles import BOUND, error, kernel_ridge, problem, uneven_weights
from mlf_kelm_jax import kelm
from mlf_kelm_jax._solvers import block_matrix, refinement


@pytest.mark.parametrize("weights", [None, uneven_weights()], ids=["unweighted", "weighted"])
def test_solve_refines_without_rebuilding(monkeypatch, caplog, weights):
    x, t, q = problem(repeats=True)
    built = count_calls(monkeypatch, block_matrix, "gather_block")
    with caplog.at_level(logging.INFO, "mlf_kelm_jax"):
        state = kelm.fit(x, t, gamma=1, c=5e4, sample_weight=weights, solver="cg")
    assert "refining" in caplog.text
    assert (state.record.precision, len(built)) == ("float32", 1)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1, 5e4, weights=weights)) < BOUND


def test_solve_recomputes_only_large_coefficients(monkeypatch):
    x, t, q = problem()
    x[:3], t[:3] = x[3:6], np.roll(t[3:6], 1, axis=1)
    products = count_calls(monkeypatch, refinement, "_multiply_columns")
    state = kelm.fit(x, t, gamma=1, c=2e5, solver="cg")
    assert {row for *_, rows in products for row in rows if row >= 0} == set(range(6))
    assert state.record.precision == "float32"
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1, 2e5)) < BOUND
