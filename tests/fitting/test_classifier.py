import numpy as np

from mlf_kelm_jax.fitting import _classifier


def test_remove_near_duplicates_keeps_first_occurrence():
    centres = np.array([[0.0], [1.0], [0.01], [2.0], [1.0]])
    assert _classifier.remove_near_duplicates(centres).tolist() == [[0], [1], [2]]


def test_fit_classifier_prefers_centres_where_pilot_errs():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    rows = (0.03 * rng.normal(size=(600, 8)) + np.eye(8)[labels]).astype(np.float32)
    rows[:60, 7] += 1  # A tenth of the rows are marked by this feature, and get random labels.
    labels[:60] = rng.integers(2, size=60)
    hyperparameters = _classifier.Hyperparameters(gamma=0.3, c=10.0)
    state = _classifier.fit_classifier(rows, labels, 2, hyperparameters, centre_count=60, solver="auto", seed=0)
    assert 55 <= len(state.centres) <= 60
    assert np.mean(state.uncentred()[:, 7] > 0.5) > 0.3


def test_fit_classifier_with_few_centres_per_class_uses_class_means():
    labels = np.arange(60) % 4 - 1  # A quarter are negatives.
    rows = (np.random.default_rng(0).normal(size=(60, 4)) + 4 * np.eye(4)[labels]).astype(np.float32)
    hyperparameters = _classifier.Hyperparameters(gamma=0.1, c=10.0)
    state = _classifier.fit_classifier(rows, labels, 3, hyperparameters, centre_count=9, solver="auto", seed=0)
    assert len(state.centres) == 9
    np.testing.assert_allclose(state.uncentred()[:3], [rows[labels == label].mean(0) for label in range(3)], atol=1e-5)
