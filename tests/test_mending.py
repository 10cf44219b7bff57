import numpy as np
import pytest

from helpers.oracles import kernel_ridge
from helpers.prototype_models import fit_model, make_images
from mlf_kelm_jax import kelm, mending, recognizer
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting._recipe import RefitSettings
from mlf_kelm_jax.recognizer._model import Memory

TRUE_LABELS = np.arange(60) % 3
MISLABELLED_INDICES = [4, 7]


def make_rows(feature_count):
    noise = np.random.default_rng(0).normal(size=(60, feature_count)) * 0.3 / feature_count**0.5
    return (np.eye(feature_count)[TRUE_LABELS] + noise).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    """A recogniser without a CNN, fitted on three clusters. Two rows of b are labelled c, and the last has no class."""
    rows, labels = make_rows(8), TRUE_LABELS.copy()
    labels[MISLABELLED_INDICES], labels[-1] = 2, -1
    state = kelm.fit(rows, labels[:, None] == np.arange(3)[None], gamma=0.3, c=30.0)
    training_data = Memory(labels, None, RefitSettings(0, 0, "auto", 30.0).to_dict(), np.arange(60))
    return recognizer.Recognizer(None, None, None, None, state, ("a", "b", "c"), memory=training_data)


def assert_scores_match_refit(model, row_mask=slice(None)):
    rows = make_rows(8)[row_mask]
    targets = model.memory.labels[:, None] == np.arange(len(model.class_names))[None]
    expected = kernel_ridge(rows, targets.astype(float), rows, 0.3, 30)
    np.testing.assert_allclose(kelm.scores(model.classifier, rows), expected, atol=2e-3)


@pytest.mark.parametrize("feature_count", [8, 300])
def test_doubts_finds_mislabelled_images(model, feature_count):
    actual = mending.doubts(model._replace(memory=model.memory._replace(features=make_rows(feature_count))))
    assert sorted(actual.images) == MISLABELLED_INDICES
    assert actual.labels.tolist() == [1, 1]
    assert actual.leads[0] >= actual.leads[1] > 0.8


def test_doubts_skips_synthetic_images(model):
    sources = np.where(np.arange(60) == 4, -1, np.arange(60))
    assert mending.doubts(model._replace(memory=model.memory._replace(sources=sources))).images.tolist() == [7]


def test_doubts_is_empty_with_one_group_per_class(model):
    assert len(mending.doubts(model, groups=model.memory.labels).images) == 0


def test_doubts_rejects_short_groups(model):
    with pytest.raises(InputError, match="59 training images, got 5"):
        mending.doubts(model, groups=np.arange(5))


def test_doubts_rejects_model_without_training_data(model):
    with pytest.raises(InputError, match="Fit it again"):
        mending.doubts(model._replace(memory=None))


def test_rename_merges_classes_in_any_spelling(model):
    merged = mending.rename(model, {"A": "C", "b": "Bee"})
    assert merged.class_names == ("c", "Bee")
    assert merged.memory.labels[[0, 1, 2, -1]].tolist() == [0, 1, 0, -1]
    assert_scores_match_refit(merged)


def test_rename_swaps_names(model):
    assert mending.rename(model, {"a": "b", "b": "a"}).class_names == ("b", "a", "c")


def test_remove_matches_fit_without_class(model):
    model = model._replace(memory=model.memory._replace(sources=np.append(np.arange(59), -1)))
    reduced = mending.remove(model, ["B"])
    assert reduced.class_names == ("a", "c")
    assert reduced.memory.labels[[0, 1, -1]].tolist() == [0, 1, -1]
    assert_scores_match_refit(reduced, model.memory.labels != 1)


@pytest.mark.parametrize("kind", ["exact", "nystrom", "no training data"])
def test_remove_deletes_features_of_class_and_flags_its_signs(kind):
    model = fit_model(30 if kind == "nystrom" else 0)
    removed_rows = model.training_rows()[model.memory.labels == 1]
    reduced = mending.remove(model._replace(memory=None) if kind == "no training data" else model, ["b"])

    stored_rows = np.concatenate([reduced.training_rows(), reduced.classifier.uncentred()])
    assert np.square(stored_rows[:, None] - removed_rows).sum(2).min() > 0.1
    assert reduced.prototypes.labels.tolist() == [0, 1]
    predictions = recognizer.recognize(reduced, make_images([0, 2, 1], seed=1))
    assert predictions.labels[:2].tolist() == [0, 1]
    assert predictions.unknown.tolist() == [False, False, True]


def test_remove_deletes_images_that_release_0_7_kept_as_negatives(model):
    assert 59 not in mending.remove(model, ["b"]).memory.sources
