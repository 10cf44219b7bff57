import dataclasses

import numpy as np
import pytest

from helpers.fitting import CLASS_NAMES, FIXED_RECIPE, IMAGE_FORMAT, NETWORK, embed_images
from helpers.oracles import kernel_ridge
from mlf_kelm_jax import fitting, recognizer
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _calibration, _options, _pipeline, _sampling, _search
from mlf_kelm_jax.fitting._features import TrainingFeatures
from mlf_kelm_jax.fitting._options import ProjectionKind


@pytest.fixture
def fit_model(variables):
    def fit_model(split, recipe=FIXED_RECIPE, **kwargs):
        return fitting.fit(IMAGE_FORMAT, NETWORK, variables, split, CLASS_NAMES, recipe, **kwargs)

    return fit_model


@pytest.fixture
def orthogonal_stages():
    """Six classes of four images with orthogonal features, so only an image's augmented sample reveals its label."""
    labels, groups = np.arange(24) // 4, np.arange(24)
    samples = _sampling.make_sample_index(labels, views=1)
    training = TrainingFeatures(np.eye(24, dtype=np.float32)[samples.image_indices], samples, None, None)
    return _pipeline.KernelStages(training, groups, splits.folds(labels, groups, count=2, seed=0), 6, FIXED_RECIPE)


def randomise_labels(split, fraction):
    """Returns `split` with a random class for a fraction of its groups."""
    rng, group_count = np.random.default_rng(1), split.groups.max() + 1
    is_changed, random_labels = rng.random(group_count) < fraction, rng.integers(len(CLASS_NAMES), size=group_count)
    return split._replace(labels=np.where(is_changed[split.groups], random_labels[split.groups], split.labels))


def test_fit_selects_and_uses_best_hyperparameters(fit_model, dataset, validation_mask):
    recipe = fitting.Recipe(gammas=(1e-5, 1.0, 3000.0), cs=(1e-4, 30.0))
    model, trial = fit_model(dataset.train, recipe, held=validation_mask)
    assert (trial.gamma, trial.c) == (1.0, 30.0)
    rows, queries = embed_images(model, dataset.train.images), embed_images(model, dataset.test.images)
    expected = kernel_ridge(rows, np.eye(4)[dataset.train.labels], queries, 1.0, 30.0)
    np.testing.assert_allclose(recognizer.scores(model, dataset.test.images), expected, atol=0.01)


def test_fit_skips_search_for_one_candidate(fit_model, dataset, monkeypatch):
    monkeypatch.delattr(_search, "search_hyperparameters")
    model, trial = fit_model(dataset.train)
    assert (trial.gamma, trial.c, model.memory.settings["c"]) == (1.0, 30.0, 30.0)
    assert 0 < trial.squared_error < 0.5


@pytest.mark.parametrize("has_mask", [True, False], ids=["one fold", "five folds"])
def test_fit_validates_random_labels_at_chance_and_memorises_them(fit_model, dataset, validation_mask, has_mask):
    split = randomise_labels(dataset.train, 1)
    model, trial = fit_model(split, held=validation_mask if has_mask else None)
    assert trial.accuracy < 0.4
    assert np.mean(recognizer.predict(model, split.images) == split.labels) > 0.95


@pytest.mark.parametrize(("noise_fraction", "tolerance"), [(0, 0.04), (0.6, 0.15)])
def test_fit_confidence_matches_test_accuracy(fit_model, dataset, validation_mask, noise_fraction, tolerance):
    model, _ = fit_model(randomise_labels(dataset.train, noise_fraction), held=validation_mask)
    test = randomise_labels(dataset.test, noise_fraction)
    # A flag would cap the confidence.
    model = model._replace(calibration=model.calibration._replace(threshold=100.0, min_confidence=None))
    predictions = recognizer.recognize(model, test.images)
    is_known = ~predictions.unknown
    expected = np.mean((predictions.labels == test.labels)[is_known])
    assert predictions.probabilities.max(1)[is_known].mean() == pytest.approx(expected, abs=tolerance)


def test_fit_threshold_flags_four_percent_of_validation_images(fit_model, dataset, validation_mask):
    model, _ = fit_model(dataset.train, held=validation_mask)
    rows = embed_images(model, dataset.train.images)
    train_rows, queries = rows[~validation_mask], rows[validation_mask]
    scores = kernel_ridge(train_rows, np.eye(4)[dataset.train.labels[~validation_mask]], queries, 1.0, 30.0)
    nearest_distances = np.array([np.square(train_rows - query).sum(1).min() for query in queries])
    novelty = nearest_distances / 4 + np.square(scores - np.eye(4)[scores.argmax(1)]).sum(1)
    assert 0.03 < np.mean(novelty > model.calibration.threshold + 1e-3) <= 0.04


def test_fit_flags_predictions_of_model_with_mostly_random_labels(fit_model, dataset):
    model, _ = fit_model(randomise_labels(dataset.train, 0.6))
    assert model.calibration.false_alarms > 0.9
    assert recognizer.recognize(model, dataset.test.images).unknown.mean() > 0.9
    assert recognizer.recognize(model, np.full_like(dataset.test.images, 90)).unknown.all()


@pytest.mark.slow
def test_fit_honours_compact(fit_model, dataset, monkeypatch):
    monkeypatch.setattr(_options, "MAX_UNPROJECTED_SAMPLES", 500)
    monkeypatch.setattr(_options, "COMPACT_CENTRE_COUNT", 60)
    model, _ = fit_model(dataset.train, dataclasses.replace(FIXED_RECIPE, compact=True))
    assert model.classifier.centres.shape == (60, 256)
    assert model.memory.features.shape == (864, 256)


def test_fit_honours_broad_without_metric(fit_model, dataset):
    model, _ = fit_model(dataset.train, dataclasses.replace(FIXED_RECIPE, broad=True))
    assert model.projection.shape == (336, 256)


@pytest.mark.parametrize(
    ("name", "mask", "expected_message"),
    [
        ("held", np.arange(864) % 2, "held must be a boolean mask"),
        ("synthetic", np.ones(5, bool), r"synthetic must be a boolean mask of shape \(864,\)"),
        ("held", np.zeros(864, bool), "held must select some"),
    ],
)
def test_fit_rejects_invalid_mask(fit_model, dataset, name, mask, expected_message):
    with pytest.raises(InputError, match=expected_message):
        fit_model(dataset.train, **{name: mask})


def test_kernel_stages_search_excludes_augmentations_of_validation_images(orthogonal_stages):
    assert orthogonal_stages.trials[0].squared_error > 0.8


def test_kernel_stages_validation_excludes_augmentations_of_validation_images(orthogonal_stages):
    outputs = orthogonal_stages.validation_outputs
    assert (len(outputs.labels), len(outputs.correct)) == (48, 24)
    assert outputs.scores.max() < 0.2


def test_kernel_stages_refit_matches_host_validation(orthogonal_stages):
    stages, fold = orthogonal_stages, orthogonal_stages.folds[0]
    actual = _calibration.score_fold(stages.training, stages.fit_without_fold(fold), fold).scores
    np.testing.assert_allclose(actual, stages.validation_outputs.scores[: len(actual)], atol=2e-3)


@pytest.mark.parametrize(
    ("image_count", "projection", "expected_fraction"),
    [(990, "NONE", 1), (990, "PRETRAINED", 1), (990, "LDA", 0.2), (1000, "NONE", 0.2)],
)
def test_make_folds_validation_fraction(image_count, projection, expected_fraction):
    split = Split(None, np.arange(image_count) % 2, np.arange(image_count), None)
    folds = _pipeline.make_folds(split, ProjectionKind[projection], None, seed=0)
    assert np.sum(folds, 0).mean() == expected_fraction


def test_make_folds_uses_each_group_once_but_never_the_only_group_of_a_class():
    groups = np.arange(24) // 2
    labels = np.minimum(groups // 3, 2) + (groups == 11)
    folds = _pipeline.make_folds(Split(None, labels, groups, None), ProjectionKind.NONE, None, seed=0)
    np.testing.assert_array_equal(np.sum(folds, 0), labels < 3)


def test_fit_rejects_negative_features_without_embedding(fit_model, dataset):
    with pytest.raises(InputError, match=r"negative_features has shape \(5, 8\)"):
        fit_model(dataset.train, negative_features=np.zeros((5, 8)))
