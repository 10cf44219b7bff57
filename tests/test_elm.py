import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from scipy.special import expit
from sklearn.linear_model import Ridge

from helpers.oracles import BOUND, batches, error, far_problems, far_settings, problem
from mlf_kelm_jax import elm
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError

KEY = jax.random.key(0)


def compute_ridge_scores(state, x, targets, queries, c):
    """Returns the scores of scikit-learn's ridge regression on the hidden layer of `state`."""

    def apply_hidden_layer(inputs):
        centred = inputs.astype(np.float64) - np.asarray(state.mean)
        return expit(centred @ np.asarray(state.weights) + np.asarray(state.bias))

    ridge = Ridge(alpha=1 / c, fit_intercept=False).fit(apply_hidden_layer(x), targets.astype(np.float64))
    return ridge.predict(apply_hidden_layer(queries))


@pytest.mark.parametrize("c", [0.1, 3000])
@pytest.mark.parametrize(
    ("row_count", "node_count"), [(200, 60), (200, 300), pytest.param(1200, 1100, marks=pytest.mark.slow)]
)
def test_fit_matches_ridge_regression(row_count, node_count, c):
    x, targets, queries = problem(n=row_count, repeats=True, offset=1000)
    state = elm.fit(x, targets, key=KEY, hidden=node_count, c=c)
    assert error(elm.scores(state, queries), compute_ridge_scores(state, x, targets, queries, c)) < BOUND


def test_fit_scales_preactivations_to_gain():
    x, targets, _ = problem()
    state = elm.fit(1000 * x, targets, key=KEY, c=1, hidden=300, gain=3)
    assert np.std((1000 * x - state.mean[None]) @ state.weights) == pytest.approx(3, rel=0.05)


@pytest.mark.slow
def test_fit_supports_jit_vmap_and_grad():
    x, targets, queries = problem()

    def compute_loss(c):
        return jnp.sum(elm.scores(elm.fit(x, targets, key=KEY, c=c, hidden=60), queries) ** 2)

    actual = jax.jit(jax.vmap(jax.grad(compute_loss)))(jnp.array([1.0]))
    np.testing.assert_allclose(actual, (compute_loss(1.02) - compute_loss(0.98)) / 0.04, rtol=0.01)


@pytest.mark.parametrize(
    ("c", "node_count", "expected_error", "expected_message"),
    [(1e30, 300, SolveError, "lower c"), (1, 0, InputError, "hidden node"), (1, 10**11, TooLargeError, "hidden nodes")],
)
def test_fit_rejects_invalid_hyperparameters(c, node_count, expected_error, expected_message):
    x, targets, _ = problem(repeats=True)
    with pytest.raises(expected_error, match=expected_message):
        elm.fit(x, targets, key=KEY, c=c, hidden=node_count)


@pytest.mark.slow
@settings(max_examples=3)
@given(seed=far_settings["seed"], c=far_settings["c"])
def test_fit_with_outliers_matches_ridge_regression(seed, c):
    for (outlier_kind, outlier_value), x, targets, queries in far_problems(seed):
        fit_functions = [
            functools.partial(elm.fit, x, targets, hidden=60),
            functools.partial(elm.fit, x, targets, hidden=300),
            functools.partial(elm.fit_stream, [(x, targets)], sample=x, hidden=60),
        ]
        for fit_function in fit_functions:
            if outlier_value < -1e38:  # Its square overflows float32.
                with pytest.raises(SolveError, match="moderate"):
                    fit_function(key=KEY, c=c)
            else:
                state = fit_function(key=KEY, c=c)
                expected = compute_ridge_scores(state, x, targets, queries, c)
                assert error(elm.scores(state, queries), expected) < BOUND, (outlier_kind, outlier_value)


@pytest.mark.slow
def test_fit_grid_matches_separate_fits():
    x, targets, queries = problem()
    cs, sizes = [1, 100], [60, 150, 300]
    states = elm.fit_grid(x, targets, key=KEY, cs=cs, sizes=sizes)
    for c_index, size_index in (0, 0), (1, 0), (1, 2):
        expected = elm.scores(elm.fit(x, targets, key=KEY, c=cs[c_index], hidden=sizes[size_index]), queries)
        np.testing.assert_allclose(elm.scores(states[c_index][size_index], queries), expected, atol=1e-3)


def test_fit_stream_matches_fit():
    x, targets, queries = problem()
    options = {"key": KEY, "c": 10, "hidden": 60}
    actual = elm.scores(elm.fit_stream(batches(x, targets, 33), sample=x, **options), queries)
    assert error(actual, np.asarray(elm.scores(elm.fit(x, targets, **options), queries))) < 1e-4


@pytest.mark.slow
def test_predict_under_jit_returns_minus_one_for_failed_fit():
    x, targets, queries = problem(repeats=True)
    fit_and_predict = jax.jit(lambda c: elm.predict(elm.fit(x, targets, key=KEY, c=c, hidden=60), queries))
    np.testing.assert_array_equal(fit_and_predict(-1.0), -1)


def test_predict_rejects_multi_output_regression():
    x, _, queries = problem()
    with pytest.raises(InputError, match="Call scores"):
        elm.predict(elm.fit(x, x[:, :4], key=KEY, c=1, hidden=60), queries)
