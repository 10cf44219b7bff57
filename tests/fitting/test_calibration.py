import numpy as np
import pytest

from helpers.fitting import make_clustered_features
from mlf_kelm_jax import kelm
from mlf_kelm_jax.fitting import _calibration
from mlf_kelm_jax.fitting._classifier import Hyperparameters
from mlf_kelm_jax.recognizer import _confidence


def compute_confidence(scores, temperature):
    return 1 / np.exp((scores - scores.max(1, keepdims=True)) / temperature).sum(1)


def make_outputs(synthetic_labels):
    """Returns 200 real images of class 0, which are correct, and synthetic ones, which are wrong and more novel."""
    labels = np.concatenate([np.zeros(200, int), synthetic_labels])
    synthetic = np.arange(len(labels)) >= 200
    scores = np.eye(2)[np.where(synthetic, 1 - labels, labels)]
    novelty = np.where(synthetic, 0.9, 0.1)
    return _calibration.ValidationOutputs(scores, novelty, labels, np.ones(len(labels), bool), synthetic)


@pytest.mark.parametrize("expected", [0.02, 0.1, 0.5])
def test_fit_temperature_recovers_true_temperature(expected):
    rng = np.random.default_rng(0)
    scores = rng.random((5000, 4))
    labels = (scores / expected + rng.gumbel(size=scores.shape)).argmax(1)
    actual = _calibration.fit_temperature(scores, labels)
    assert actual == pytest.approx(expected, rel=0.1)
    assert _confidence.compute_calibration_error(compute_confidence(scores, actual), scores.argmax(1) == labels) < 0.02


def test_compute_calibration_error_weights_bins_by_size():
    actual = _confidence.compute_calibration_error(np.array([0.9, 0.9, 0.2, 0.2]), np.array([1, 0, 0, 0]))
    assert actual == pytest.approx(0.3)


def test_fit_temperature_follows_rule_of_succession_without_errors():
    labels = np.arange(8) % 2
    temperature = _calibration.fit_temperature(np.eye(2)[labels], labels)
    assert compute_confidence(np.eye(2), temperature).max() == pytest.approx(0.9, abs=0.01)


def test_fit_threshold_uses_only_real_images_if_there_are_enough():
    assert _calibration.fit_threshold(np.arange(1, 1000) / 1000, np.arange(999) < 199) == 0.198


def test_fit_threshold_uses_all_samples_below_99_real_images():
    actual = _calibration.fit_threshold(np.arange(1, 1000) / 1000, np.arange(999) < 98)
    assert actual == pytest.approx(0.99, abs=0.002)


def test_validation_outputs_reports_real_images_only():
    outputs = make_outputs(np.repeat([0, 1], 50))
    assert outputs.correct.tolist() == [True] * 200
    assert outputs.squared_error == 0


@pytest.mark.parametrize(("synthetic_label", "expected"), [(0, 0.1), (1, 0.9)])
def test_fit_calibration_counts_synthetic_novelty_only_if_a_class_has_no_real_image(synthetic_label, expected):
    assert _calibration.fit_calibration(make_outputs(np.full(50, synthetic_label))).threshold == expected


def test_cross_validate_on_host_matches_refit_without_fold():
    training, _, folds = make_clustered_features()
    actual = _calibration.cross_validate_on_host(training, 3, Hyperparameters(1.0, 30.0), folds)[2]
    train_mask = ~folds[2][training.samples.image_indices]
    targets = training.get_labels(train_mask)[:, None] == np.arange(3)[None]
    state = kelm.fit(training.get_rows(train_mask), targets, gamma=1.0, c=30.0)
    expected = _calibration.score_fold(training, state, folds[2])
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_field, expected_field, atol=2e-3)


@pytest.mark.parametrize(("real_novelty", "expected"), [([], 0.3), ([0.0], 0.1), ([0.2], 0.2), ([0.1, 0.9], 0.3)])
def test_fit_bounded_threshold(real_novelty, expected):
    assert (
        _calibration.fit_bounded_threshold(np.array(real_novelty), _calibration.ThresholdBounds(0.1, 0.3)) == expected
    )
