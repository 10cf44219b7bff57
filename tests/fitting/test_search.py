import numpy as np
import pytest

from helpers.fitting import FIXED_RECIPE, make_clustered_features
from mlf_kelm_jax import fitting, selection
from mlf_kelm_jax.fitting import _search


def test_search_hyperparameters_on_host_matches_selection_search(monkeypatch):
    training, groups, folds = make_clustered_features(image_count=93)
    recipe = fitting.Recipe(gammas=(0.1, 3.0), cs=(1.0, 100.0))
    actual = _search.search_hyperparameters(training, groups, folds, 3, recipe)
    monkeypatch.setattr(_search, "_MAX_HOST_SEARCH_SAMPLES", 0)
    expected = _search.search_hyperparameters(training, groups, folds, 3, recipe)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_search_hyperparameters_averages_folds(monkeypatch):
    fold_trials = iter([[(1, 1, 0.9, 0), (2, 1, 0.8, 0)], [(2, 1, 0.9, 0), (1, 1, 0.5, 0)]])
    monkeypatch.setattr(_search, "_search_on_host", lambda *_: [selection.Trial(*trial) for trial in next(fold_trials)])
    training, groups, folds = make_clustered_features()
    best = _search.search_hyperparameters(training, groups, folds[:2], 3, FIXED_RECIPE)[0]
    assert (best.gamma, best.accuracy) == (2, pytest.approx(0.85))
