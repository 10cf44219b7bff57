import numpy as np
import pytest

from helpers.oracles import kernel_ridge
from mlf_kelm_jax.errors import SolveError
from mlf_kelm_jax.fitting import _host_solver


def test_fit_and_score_matches_kernel_ridge():
    rng = np.random.default_rng(0)
    rows, targets, queries = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), rng.normal(size=(1100, 3))
    actual = _host_solver.fit_and_score(rows, targets, queries, 0.3, 30)
    np.testing.assert_allclose(actual, kernel_ridge(rows, targets, queries, 0.3, 30), atol=1e-8)


def test_solve_dual_singular_system_names_c():
    with pytest.raises(SolveError, match="c=1e\\+30"):
        _host_solver.solve_dual(np.ones((3, 3)), np.eye(3), 1e30)


def test_find_close_pairs_offsets_later_chunks():
    queries = np.arange(1500.0)[:, None]
    actual = _host_solver.find_close_pairs(queries, np.array([[1400.1], [3.5], [7.0]]), 0.1)
    assert np.array(actual).tolist() == [[7, 1400], [2, 0]]
