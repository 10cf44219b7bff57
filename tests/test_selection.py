import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from helpers.oracles import BOUND, error, far_problem, far_problems, far_settings, kernel_ridge, problem, uneven_weights
from mlf_kelm_jax import selection
from mlf_kelm_jax.errors import InputError, SolveError

GROUP_NAMES = np.array(list("abcabcddefg" * 4))[:40]


@pytest.mark.parametrize(
    ("row_count", "cs", "tolerance"),
    [
        (150, [30], 1e-4),
        pytest.param(700, selection.CS, 0.01, marks=pytest.mark.slow),
        (150, [0.01, 1, 1000, 1e6], 1e-4),
    ],
)
def test_search_matches_kernel_ridge_for_each_pair(row_count, cs, tolerance):
    all_features, all_targets, _ = problem(n=row_count + 100)
    x, queries = np.split(all_features, [row_count])
    targets, query_targets = np.split(all_targets, [row_count])
    trials = selection.search(x, targets, queries, query_targets, gammas=[0.1, 3], cs=cs)
    assert len(trials) == 2 * len(cs)
    for trial in trials:
        scores = kernel_ridge(x, targets, queries, trial.gamma, trial.c)
        assert trial.accuracy == pytest.approx(np.mean(scores.argmax(1) == query_targets.argmax(1)), abs=0.011)
        assert trial.squared_error == pytest.approx(np.square(scores - query_targets).sum(1).mean(), rel=tolerance)
    assert trials[0].accuracy == max(trial.accuracy for trial in trials)


@pytest.mark.slow
@settings(max_examples=3)
@given(**far_settings)
def test_search_with_outliers_matches_kernel_ridge(seed, gamma, c):
    for case, x, targets, queries in far_problems(seed):
        # With the reference scores as the validation targets, the squared error measures the search's own error.
        expected = kernel_ridge(x, targets, queries, gamma, c)
        trials = selection.search(x, targets, queries, expected, gammas=[gamma], cs=[1, c])
        [squared_error] = [trial.squared_error for trial in trials if trial.c == c]
        assert (squared_error / np.square(expected).sum(1).mean()) ** 0.5 < BOUND, case


@pytest.mark.slow
@pytest.mark.parametrize("target_scale", [1, 1e-9])
def test_search_ranks_regression_by_squared_error(target_scale):
    x, _, queries = problem()
    targets, query_targets = target_scale * np.sin(x[:, :4]), target_scale * np.sin(queries[:, :4])
    trials = selection.search(x, targets, queries, query_targets, gammas=[0.1, 30], cs=[0.1, 100])
    squared_errors = [trial.squared_error for trial in trials]
    assert squared_errors == sorted(squared_errors)
    assert squared_errors[0] < 0.01 * squared_errors[-1]
    assert np.isnan([trial.accuracy for trial in trials]).all()


@pytest.mark.parametrize(("off_value", "on_value"), [(0, 1), (-1, 1), (0.025, 0.925)])
def test_search_excludes_negatives_from_accuracy(off_value, on_value):
    all_features, one_hot_targets, _ = problem(n=250)
    all_targets = np.where(one_hot_targets, on_value, off_value)
    all_targets[::10] = 0
    (x, queries), (targets, query_targets) = np.split(all_features, [200]), np.split(all_targets, [200])
    [trial, _] = selection.search(x, targets, queries, query_targets, gammas=[1], cs=[1, 100])
    is_correct = kernel_ridge(x, targets, queries, 1, trial.c).argmax(1) == query_targets.argmax(1)
    assert trial.accuracy == pytest.approx(is_correct[query_targets.any(1)].mean())


@pytest.mark.slow
def test_search_accepts_labels_and_weights():
    all_features, all_targets, _ = problem(n=250)
    x, queries = np.split(all_features, [200])
    weights, query_weights = np.split(uneven_weights(250), [200])
    labels, query_labels = np.split(all_targets.argmax(1), [200])
    query_labels = np.minimum(query_labels, 2)  # The validation set lacks the last class.
    [trial] = selection.search(
        x, labels, queries, query_labels, gammas=[1], cs=[30], sample_weight=weights, validation_weight=query_weights
    )
    scores = kernel_ridge(x, all_targets[:200], queries, 1, 30, weights=weights)
    expected_accuracy = np.average(scores.argmax(1) == query_labels, weights=query_weights)
    expected_error = np.average(np.square(scores - np.eye(4)[query_labels]).sum(1), weights=query_weights)
    assert (trial.accuracy, trial.squared_error) == pytest.approx((expected_accuracy, expected_error), rel=1e-3)


@pytest.mark.parametrize("groups", [None, GROUP_NAMES])
def test_leave_one_out_matches_refitting(groups):
    x, targets, _ = far_problem(0, "codes", -9999, n=40, repeats=True)
    weights, expected = uneven_weights(40), np.zeros(targets.shape)
    row_groups = np.arange(40) if groups is None else groups
    for group in np.unique(row_groups):
        is_training = row_groups != group
        expected[~is_training] = kernel_ridge(
            x[is_training], targets[is_training], x[~is_training], 0.3, 1000, weights=weights[is_training]
        )
    actual = selection.leave_one_out(x, targets, gamma=0.3, c=1000, groups=groups, sample_weight=weights)
    assert error(actual, expected) < 1e-4


@pytest.mark.parametrize("groups", [None, GROUP_NAMES])
def test_leave_one_out_rejects_ill_conditioned_system(groups):
    x, targets, _ = far_problem(0, "codes", -9999, n=40, repeats=True)
    with pytest.raises(SolveError, match="lower c"):
        selection.leave_one_out(x, targets, gamma=0.3, c=1e14, groups=groups, sample_weight=uneven_weights(40))


def test_leave_one_out_rejects_wrong_group_count():
    x, targets, _ = problem(n=40)
    with pytest.raises(InputError, match=r"groups must have shape \(40,\)"):
        selection.leave_one_out(x, targets, gamma=1, c=1, groups=[1, 2])


def test_predictive_variance_matches_gaussian_process():
    x, targets, queries = far_problem(0, "clusters", 1000, n=40)
    queries[:5] = x[:5]
    weights = 1 + uneven_weights(40)
    process = GaussianProcessRegressor(RBF(0.6**-0.5), alpha=1 / (1000 * weights), optimizer=None)
    _, expected_std = process.fit(x.astype(np.float64), targets[:, 0]).predict(queries.astype(np.float64), True)
    actual = selection.predictive_variance(x, queries, gamma=0.3, c=1000, sample_weight=weights)
    np.testing.assert_allclose(actual, expected_std**2, rtol=1e-3)
