import jax
import numpy as np

from experiments import tuning
from helpers.oracles import problem
from mlf_kelm_jax import elm


def test_predict_elm_grid_matches_separate_predictions():
    features, targets, queries = problem()
    [states] = elm.fit_grid(features, targets, key=jax.random.key(0), cs=[10], sizes=[3, 60])
    expected = [elm.predict(state, queries) for state in states]
    np.testing.assert_array_equal(tuning.predict_elm_grid(states, queries), expected)


def test_select_best_candidate_takes_first_of_tie():
    labels, validation_mask = np.array([0, 1, 1]), np.array([False, True, True])
    task = tuning.Task(labels, None, validation_mask, None, None, None)
    candidates = [({"c": 1}, [0, 1]), ({"c": 2}, [1, 1]), ({"c": 3}, [1, 1])]
    assert tuning.select_best_candidate(task, candidates) == ({"c": 2}, 1.0, 3)
