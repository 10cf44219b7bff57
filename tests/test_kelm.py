import itertools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

from helpers import devices
from helpers.oracles import (
    BOUND,
    error,
    far_problem,
    far_problems,
    far_settings,
    kernel_ridge,
    problem,
    squared_distances,
    uneven_weights,
)
from mlf_kelm_jax import kelm, recognizer, selection
from mlf_kelm_jax._base import dtypes
from mlf_kelm_jax._solvers import dispatch
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError

both_solvers = pytest.mark.parametrize("solver", ["solve", "cg"])


@both_solvers
@pytest.mark.parametrize(("repeats", "offset"), [(False, 0), (True, 1000)])
def test_fit_matches_float64_over_search_grid(solver, repeats, offset):
    x, t, q = problem(repeats=repeats, offset=offset)
    for gamma, c in itertools.product(selection.GAMMAS, selection.CS):
        state = kelm.fit(x, t, gamma=gamma, c=c, solver=solver)
        assert error(kelm.scores(state, q), kernel_ridge(x, t, q, gamma, c)) < BOUND, (gamma, c)


@both_solvers
@given(
    seed=st.integers(0, 999), gamma=st.floats(0.01, 10), log_c=st.floats(-2, 5), unit=st.sampled_from([1e-9, 1, 1e9])
)
def test_fit_matches_float64_on_random_problems(solver, seed, gamma, log_c, unit):
    x, t, q = problem(seed=seed, repeats=seed % 2)
    state = kelm.fit(x, unit * t, gamma=gamma, c=10**log_c, solver=solver)
    assert error(kelm.scores(state, q), kernel_ridge(x, unit * t, q, gamma, 10**log_c)) < BOUND


def test_fit_matches_float64_with_several_tiles():
    x, t, _ = problem(n=6200, d=24)
    q = x[:1100] + 0.05
    assert error(kelm.scores(kelm.fit(x, t, gamma=0.3, c=30), q), kernel_ridge(x, t, q, 0.3, 30)) < BOUND


@pytest.mark.parametrize(("noise", "gamma", "c", "rounds"), [(0, 0.3, 100, True), (1e-3, 0.3, 3000, False)])
def test_fit_rounds_to_bfloat16_only_if_accurate(monkeypatch, noise, gamma, c, rounds):
    devices.mock_backend(monkeypatch, has_bfloat16=True)
    x, t, q = problem(n=2100, d=1024)
    if noise:  # Near-repeats with clashing labels, closer than the rounding.
        x[:200] = x[200:400] + noise * np.random.default_rng(0).normal(size=(200, 1024)) / 32
    state = kelm.fit(x, t, gamma=gamma, c=c)
    assert np.array_equal(state.centres, state.centres.astype(jnp.bfloat16).astype(np.float32)) == rounds
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, gamma, c)) < BOUND


@pytest.mark.parametrize("gamma", [0.3, 3])
@pytest.mark.parametrize("c", [100, 3000, 1e8])
@pytest.mark.parametrize("weights", [None, uneven_weights(400)], ids=["unweighted", "weighted"])
def test_fit_matches_float64_on_ill_conditioned_system(gamma, c, weights):
    x, t, q = problem(n=400, d=3)
    state = kelm.fit(x, t, gamma=gamma, c=c, sample_weight=weights)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, gamma, c, weights=weights)) < BOUND


def test_fit_returns_jax_arrays():
    state = kelm.fit(*problem()[:2], gamma=1, c=10)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state._replace(record=None)))


def test_extend_matches_refit():
    x, t, q = problem(offset=50)
    state = kelm.extend(kelm.fit(x[:150], t[:150, :3], gamma=1, c=30), x[150:], t, c=30)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1, 30)) < BOUND
    np.testing.assert_allclose(kelm.nearest(state, q), np.square(q[:, None] - x).sum(2).min(1), atol=1e-4)


@both_solvers
def test_fit_recovers_known_coefficients(solver):
    x, _, _ = problem()
    alpha = np.random.default_rng(1).normal(size=(len(x), 4))
    targets = rbf_kernel(x.astype(np.float64), gamma=2.0) @ alpha + alpha / 5
    assert error(kelm.fit(x, targets, gamma=2.0, c=5, solver=solver).alpha, alpha) < BOUND


@both_solvers
def test_scores_zero_for_class_without_rows(solver):
    x, t, q = problem()
    t[:, 1] = 0
    np.testing.assert_array_equal(kelm.scores(kelm.fit(x, t, gamma=1, c=10, solver=solver), q)[:, 1], 0)


@both_solvers
def test_fit_one_row(solver):
    state = kelm.fit([[1, 2]], [[0, 1]], gamma=1, c=1, solver=solver)
    np.testing.assert_allclose(kelm.scores(state, [[1, 2]]), [[0, 0.5]], atol=1e-3)
    assert kelm.predict(state, np.zeros((0, 2))).shape == (0,)


def test_fit_centres_float64_features_before_rounding():
    x, t, q = problem(offset=1e6, dtype=np.float64)
    assert error(kelm.scores(kelm.fit(x, t, gamma=1, c=100), q), kernel_ridge(x, t, q, 1, 100)) < BOUND


def test_fit_retries_in_float64(caplog):
    x, t, q = problem(repeats=True)
    with caplog.at_level(logging.INFO, "mlf_kelm_jax"):
        state = kelm.fit(x, t, gamma=0.03, c=1e7, solver="cg")
    assert "float64" in caplog.text
    assert state.needs_float64
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.03, 1e7)) < BOUND


def test_fit_stays_float64_under_enable_x64():
    x, t, q = problem(dtype=np.float64)
    with jax.enable_x64():
        scores = kelm.scores(kelm.fit(x, t, gamma=1, c=100), q)
    assert error(scores, kernel_ridge(x, t, q, 1, 100)) < 1e-9


def test_fit_without_float64_solves_or_raises(monkeypatch):
    monkeypatch.setattr(dtypes, "get_high_precision_dtype", lambda: np.dtype(np.float32))
    x, t, q = problem(n=101, repeats=True)
    assert error(kelm.scores(kelm.fit(x, t, gamma=1, c=10), q), kernel_ridge(x, t, q, 1, 10)) < BOUND
    with pytest.raises(SolveError):
        kelm.fit(x, t, gamma=1, c=1e7)


@both_solvers
@pytest.mark.slow
def test_fit_under_jit_and_vmap(solver):
    gammas = jnp.array([0.03, 1.0])
    sweep = jax.jit(jax.vmap(lambda gamma, x, t: kelm.fit(x, t, gamma=gamma, c=3000, solver=solver), (0, None, None)))
    score = jax.jit(jax.vmap(kelm.scores, (0, None)))
    for case, x, t, q in [("repeats", *problem(repeats=True)), *far_problems(0)]:
        for gamma, scores in zip(gammas, score(sweep(gammas, x, t), q), strict=True):
            assert error(scores, kernel_ridge(x, t, q, float(gamma), 3000)) < BOUND, case


def test_fit_gradient_matches_finite_differences():
    x, t, q = problem()
    direction = np.random.default_rng(2).normal(size=x.shape)

    def loss(gamma, c, x):
        return jnp.sum(kelm.scores(kelm.fit(x, t, gamma=gamma, c=c), q) ** 2)

    def slope(dg=0, dc=0, dx=0):
        low, high = (np.sum(kernel_ridge(x + s * dx, t, q, 0.3 + s * dg, 100 + s * dc) ** 2) for s in (-1e-5, 1e-5))
        return (high - low) / 2e-5

    by_gamma, by_c, by_x = jax.grad(loss, (0, 1, 2))(0.3, 100.0, x)
    actual = by_gamma, by_c, np.sum(by_x * direction)
    np.testing.assert_allclose(actual, [slope(dg=1), slope(dc=1), slope(dx=direction)], rtol=0.01)
    with pytest.raises(InputError, match="Only solver='solve' has a gradient"):
        jax.grad(lambda gamma: kelm.fit(x, t, gamma=gamma, c=1, solver="cg").alpha.sum())(0.3)


@both_solvers
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_fit_lowers_for_accelerators(solver, platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: {"cuda": "gpu"}.get(platform, platform))
    x, t, _ = problem(n={"cuda": 130, "tpu": 131}[platform])
    compiled = jax.jit(lambda x: kelm.scores(kelm.fit(x, t, gamma=1, c=10, solver=solver), x))
    text = compiled.trace(x).lower(lowering_platforms=(platform,)).as_text()
    assert ("xf64>" in text) == (platform == "cuda")
    assert "precision = [DEFAULT" not in text


@both_solvers
def test_fit_singular_system_raises(solver):
    x, t, _ = problem(repeats=True)
    with pytest.raises(SolveError, match="lower c"):
        kelm.fit(x, t, gamma=0.01, c=1e30, solver=solver)


def test_fit_traced_failure_sets_status():
    x, t, q = problem(repeats=True)
    fit = jax.jit(lambda x, c: kelm.fit(x, t, gamma=0.01, c=c))
    assert fit(x, 10.0).status == kelm.Status.OK
    assert fit(x, -1.0).status == kelm.Status.BAD_SETTING
    assert fit(x * np.nan, 10.0).status == kelm.Status.NOT_FINITE
    failed = fit(x, 1e30)
    assert failed.status != kelm.Status.OK
    np.testing.assert_array_equal(jax.jit(kelm.predict)(failed, q), -1)
    with pytest.raises(SolveError):
        kelm.predict(failed, q)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": np.zeros((200, 2, 2))}, "shape"),
        ({"targets": np.full(200, -1)}, "counted from 0"),
        ({"targets": np.full(200, 250_000)}, "give them as floats"),
        ({"sample_weight": np.ones(3)}, "must have shape"),
        ({"sample_weight": np.linspace(-1, 1, 200)}, "not negative"),
        ({"sample_weight": np.zeros(200)}, "all zero"),
        ({"kernel": "linear"}, "one of rbf"),
        ({"kernel": lambda x, y: x @ y.T}, "one array of distances"),
        ({"targets": np.zeros((3, 4))}, "200 rows"),
        ({"features": np.zeros((0, 2)), "targets": np.zeros((0, 2))}, "nothing to fit"),
        ({"features": np.where(np.arange(200)[:, None] == 7, np.nan, 1.0)}, "row 7"),
        ({"targets": np.full((200, 4), np.inf)}, "targets has NaN or infinity"),
        ({"features": np.full((200, 2), "a")}, "real numbers"),
        ({"gamma": 0}, "gamma must be positive"),
        ({"c": np.inf}, "c must be positive"),
        ({"c": [1, 2]}, "one number"),
        ({"solver": "lu"}, "solver must be"),
    ],
)
def test_fit_rejects_invalid_input(change, message):
    x, t, _ = problem()
    with pytest.raises(InputError, match=message):
        kelm.fit(**{"features": x, "targets": t, "gamma": 1, "c": 1, **change})


def test_scores_rejects_invalid_queries():
    x, t, q = problem()
    state = kelm.fit(x, t, gamma=1, c=1)
    with pytest.raises(InputError, match="3 columns"):
        kelm.scores(state, q[:, :3])
    with pytest.raises(InputError, match="NaN"):
        kelm.predict(state, q * np.nan)


@pytest.mark.parametrize("solver", dispatch.SOLVER_NAMES)
def test_fit_rejects_oversized_problem_before_reading(solver):
    huge = np.broadcast_to(np.float32(np.nan), (20_000_000, 7000))
    with pytest.raises(TooLargeError):
        kelm.fit(huge, huge[:, :43], gamma=1, c=1, solver=solver)


@pytest.mark.parametrize(("solver", "dtype"), [("solve", np.float32), ("cg", np.float32), ("auto", np.float64)])
@settings(max_examples=3)
@given(**far_settings)
@pytest.mark.slow
def test_fit_matches_float64_with_outliers(solver, dtype, seed, gamma, c):
    for case, x, t, q in far_problems(seed, dtype):
        state = kelm.fit(x, t, gamma=gamma, c=c, solver=solver)
        assert error(kelm.scores(state, q), kernel_ridge(x, t, q, gamma, c)) < BOUND, case
        np.testing.assert_allclose(kelm.nearest(state, q), squared_distances(q, x).min(1), BOUND, err_msg=str(case))


def test_fit_checks_sensitive_rows():
    x, t, _ = problem()
    for code in 20, 50, 100:  # Too near to count as far, but float32 loses what tells these repeats apart.
        x[3:7] = x[3] + 0.01 * x[20:24]
        x[3:7, 0], t[3:7] = code, np.eye(4)
        state = kelm.fit(x, t, gamma=0.1, c=3000)
        q = np.tile(x[3:7], (13, 1))[:50]
        assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.1, 3000)) < BOUND, code


@pytest.mark.parametrize("code", [999, -3.4e38])
def test_scores_outlier_query_does_not_affect_others(code):
    x, t, q = problem()
    q[0] = code
    state = kelm.fit(4 * x, t, gamma=0.1, c=100)
    assert state.record.precision == "float32"
    assert not state.needs_float64
    assert error(kelm.scores(state, q), kernel_ridge(4 * x, t, q, 0.1, 100)) < BOUND
    with pytest.raises(InputError, match="row 0 that is too large"):
        kelm.scores(state, q.astype(np.float64) * 1e36)


def test_nearest_resolves_small_distances():
    x, t, q = far_problem(0, "clusters", 1000)
    actual = kelm.nearest(kelm.fit(x, t, gamma=1e-7, c=1), q)
    np.testing.assert_allclose(actual, squared_distances(q, x).min(1), BOUND)


def test_extend_with_outliers_matches_refit():
    for case, x, t, q in far_problems(0, np.float64):
        order = np.argsort(np.abs(x[:, 0]))
        x, t = x[order], t[order]
        state = kelm.extend(kelm.fit(x[:150], t[:150, :3], gamma=1, c=30), x[150:], t, c=30)
        assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1, 30)) < BOUND, case


def test_scores_export_with_symbolic_batch():
    x, t, q = far_problem(0, "codes", 999)
    state = kelm.fit(x, t, gamma=1, c=30)
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("rows"), 10), np.float32)
    both = jax.jit(lambda state, q: (kelm.scores(state, q), kelm.nearest(state, q)))
    scores, nearest = jax.export.export(both)(state, rows).call(state, q)
    assert error(scores, kernel_ridge(x, t, q, 1, 30)) < BOUND
    np.testing.assert_allclose(nearest, squared_distances(q, x).min(1), BOUND)


def test_predict_distinguishes_regression_from_classes():
    x, t, q = problem()
    y = np.sin(x[:, :4]) + np.array([[9, 0, 0, 0]])
    assert error(kelm.predict(kelm.fit(x, y[:, :1], gamma=1, c=10), q), kernel_ridge(x, y[:, 0], q, 1, 10)) < BOUND
    state = kelm.fit(x, y, gamma=1, c=10)
    with pytest.raises(InputError, match="Call scores"):
        kelm.predict(state, q)
    np.testing.assert_array_equal(jax.jit(kelm.predict)(state, q), -1)
    for classes in 2 * t - 1, t - t.mean(0), t * [[1, 2, 3, 4]], (t + np.roll(t, 1, 0) / 2) / 1.5:
        actual = kelm.predict(kelm.fit(x, classes, gamma=1, c=10), q)
        np.testing.assert_array_equal(actual, kernel_ridge(x, classes, q, 1, 10).argmax(1))


@both_solvers
def test_fit_sample_weight_matches_scikit_learn(solver):
    x, t, q = problem(repeats=True)
    state = kelm.fit(x, t, gamma=0.3, c=100, sample_weight=uneven_weights(), solver=solver)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.3, 100, weights=uneven_weights())) < BOUND
    assert state.record.steps <= 3  # The preconditioner knows the weights too.


def test_fit_encodes_one_dimensional_targets():
    x, t, q = problem()
    assert error(kelm.scores(kelm.fit(x, t.argmax(1), gamma=1, c=10), q), kernel_ridge(x, t, q, 1, 10)) < BOUND
    assert error(kelm.predict(kelm.fit(x, x[:, 0], gamma=1, c=10), q), kernel_ridge(x, x[:, 0], q, 1, 10)) < BOUND
    with pytest.raises(InputError, match="one_hot"):
        jax.jit(lambda labels: kelm.fit(x, labels, gamma=1, c=10))(t.argmax(1))


def test_scores_several_blocks_under_jit_and_vmap():
    state = recognizer.load().classifier
    queries = np.asarray(state.centres[:4] + state.mean[None]).reshape(2, 2, -1)
    actual = jax.jit(jax.vmap(kelm.scores, (None, 0)))(state, queries)
    np.testing.assert_allclose(actual[1], kelm.scores(state, queries[1]), atol=1e-3)


def test_predict_rejects_sparse_regression():
    x, _, q = problem()
    with pytest.raises(InputError, match="real values"):
        kelm.predict(kelm.fit(x, np.maximum(x[:, :1] * [1, -1], 0), gamma=1, c=10), q)
