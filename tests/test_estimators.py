from unittest import mock

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from helpers.oracles import BOUND, error, kernel_ridge, problem, uneven_weights
from mlf_kelm_jax import selection
from mlf_kelm_jax._solvers import leave_one_out
from mlf_kelm_jax.estimators import KernelELMClassifier, KernelELMRegressor


@pytest.mark.slow
@pytest.mark.parametrize("estimator_type", [KernelELMClassifier, KernelELMRegressor])
def test_estimator_passes_scikit_learn_checks(estimator_type):
    results = check_estimator(estimator_type(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []


def test_classifier_matches_weighted_kernel_ridge():
    x, targets, queries = problem(n=60, repeats=True, dtype=np.float64)
    weights, class_names = uneven_weights(60), np.array(list("abcd"))
    classifier = KernelELMClassifier(gamma=1, c=30).fit(x, class_names[targets.argmax(1)], weights)
    expected = kernel_ridge(x, targets, queries, 1, 30, weights=weights)
    assert error(classifier.decision_function(queries), expected) < BOUND
    np.testing.assert_array_equal(classifier.predict(queries), class_names[expected.argmax(1)])


@pytest.mark.slow
def test_classifier_works_in_pipeline_and_grid_search():
    x, targets, _ = problem(n=60, dtype=np.float64)
    pipeline = make_pipeline(StandardScaler(), KernelELMClassifier(c=1))
    search = GridSearchCV(pipeline, {"kernelelmclassifier__gamma": [1e4, 0.05]}, cv=3).fit(x, targets.argmax(1))
    assert search.best_params_ == {"kernelelmclassifier__gamma": 0.05}
    assert search.best_score_ > 0.6


def test_regressor_matches_kernel_ridge_on_centred_targets():
    x, _, queries = problem(n=60, repeats=True, dtype=np.float64)
    y, weights = 1000 + x[:, 0], uneven_weights(60)
    mean = np.average(y, weights=weights)
    actual = KernelELMRegressor(gamma=1, c=30).fit(x, y, weights).predict(queries)
    assert error(actual - mean, kernel_ridge(x, y - mean, queries, 1, 30, weights=weights)) < BOUND


@pytest.mark.slow
@pytest.mark.parametrize("noise_std", [0, 0.3])
@pytest.mark.parametrize("row_count", [60, 600])
def test_regressor_adapts_hyperparameters_to_noise_and_scale(row_count, noise_std):
    x, _, queries = problem(n=row_count, d=2, dtype=np.float64)
    y = np.sin(2 * x[:, 0]) + noise_std * np.random.default_rng(1).normal(size=row_count)
    actual = KernelELMRegressor().fit(1000 * x, y).predict(1000 * queries)
    # With noise, the error must be below it, and decrease with the square root of the row count.
    max_error = noise_std * (60 / row_count) ** 0.5 if noise_std else 0.05
    assert np.std(actual - np.sin(2 * queries[:, 0])) < max_error


def test_regressor_selects_c_with_lowest_leave_one_out_error():
    x, _, _ = problem(n=20, dtype=np.float64)
    y, weights = x[:, 0] + 0.2 * np.random.default_rng(1).normal(size=20), 1 + uneven_weights(20)
    regressor = KernelELMRegressor(gamma=0.3).fit(x, y, weights)
    centred_y = y - regressor.intercept_

    def compute_leave_one_out_error(c):
        predictions = [
            kernel_ridge(x[is_training], centred_y[is_training], x[~is_training], 0.3, c, weights=weights[is_training])
            for is_training in ~np.eye(20, dtype=bool)
        ]
        return weights @ np.square(np.concatenate(predictions) - centred_y)

    candidate_cs = np.array([0.1, 0.3, *selection.CS]) / weights.mean()
    assert regressor.c_ == pytest.approx(min(candidate_cs, key=compute_leave_one_out_error))


def make_sine(row_count, dtype=np.float64):
    """Returns eight periods of a sine, and queries between its samples."""
    rng = np.random.default_rng(0)
    x, queries = (rng.uniform(*bounds).astype(dtype) for bounds in [(0, 100, (row_count, 1)), (5, 95, (100, 1))])
    return x, np.sin(x[:, 0] / 2), queries, np.sin(queries[:, 0] / 2)


@pytest.mark.parametrize("row_count", [200, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("slope", "outlier"), [(0, None), (0.05, None), (0, 1e7)])
def test_regressor_fits_structure_finer_than_initial_grid(row_count, slope, outlier):
    x, y, queries, expected = make_sine(row_count)
    y, expected = y + slope * x[:, 0], expected + slope * queries[:, 0]
    x[0] = outlier or x[0]
    assert KernelELMRegressor().fit(x, y).score(queries, expected) > 0.99


@pytest.mark.parametrize("outlier", [None, 1e7])
def test_classifier_fits_structure_finer_than_initial_grid(outlier):
    x, y, queries, expected = make_sine(200)
    x[0] = outlier or x[0]
    assert KernelELMClassifier().fit(x, y > 0).score(queries, expected > 0) > 0.9


@pytest.mark.parametrize("feature_count", [2, 10])
def test_regressor_searches_only_initial_grid_for_smooth_targets(feature_count, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, feature_count))
    spy = mock.Mock(wraps=leave_one_out.compute_leave_one_out_errors)
    monkeypatch.setattr(leave_one_out, "compute_leave_one_out_errors", spy)
    KernelELMRegressor().fit(x, np.sin(x[:, 0]) + 0.3 * rng.normal(size=200))
    assert spy.call_count == len(selection.GAMMAS)
