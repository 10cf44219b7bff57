import logging

from helpers.oracles import BOUND, error, kernel_ridge, problem
from mlf_kelm_jax import kelm


def test_tiles_stay_accurate_at_small_gamma(caplog):
    x, t, q = problem(repeats=True)
    with caplog.at_level(logging.INFO, "mlf_kelm_jax"):
        state = kelm.fit(x, t, gamma=0.01, c=3e4, solver="cg")
    assert "accurate enough" not in caplog.text
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.01, 3e4)) < BOUND
