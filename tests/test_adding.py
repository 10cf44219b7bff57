from pathlib import Path

import numpy as np
import pytest

from helpers.fitting import embed_images, fit_imbalanced_classes, fit_mislabelled_images
from helpers.oracles import kernel_ridge
from helpers.prototype_models import fit_model, make_images
from mlf_kelm_jax import adding, fitting, mending, own_signs, recognizer
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _options

FORMAT_1_PATH = Path(__file__).parent / "models/format_1.npz"


def load_split(directory, model):
    return folders.load(folders.listing(directory), model.image_format)


@pytest.mark.slow
@pytest.mark.parametrize("centre_count", [0, 500])
def test_add_matches_refit_on_all_images(tmp_path_factory, tmp_path, centre_count):
    directory, base = fit_imbalanced_classes(tmp_path_factory).directory, recognizer.load()
    old_split, class_names = load_split(directory / "train", base)
    new_split, _ = load_split(directory / "extra_test", base)
    new_images = new_split.images[new_split.labels == 1]
    recipe = fitting.Recipe(gammas=(0.3,), cs=(30.0,), centres=centre_count, metric=bool(centre_count))
    recognizer.save(own_signs.fit(base, old_split, class_names, recipe)[0], tmp_path / "model.npz")

    model = adding.add(recognizer.load(tmp_path / "model.npz"), new_images[:5], ["other"] * 5)
    rows = embed_images(model, np.concatenate([old_split.images, new_images[:5]]))
    expected = kernel_ridge(rows, np.eye(4)[[*old_split.labels, *[3] * 5]], embed_images(model, new_images), 0.3, 30)
    assert np.linalg.norm(recognizer.scores(model, new_images) - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.slow
def test_add_relabels_image_of_saved_nystrom_model(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setattr(_options, "COMPACT_CENTRE_COUNT", 100)
    base = recognizer.load()
    split, class_names = load_split(fit_mislabelled_images(tmp_path_factory).directory / "train", base)
    recognizer.save(own_signs.fit(base, split, class_names, fitting.DRAWN)[0], tmp_path / "model.npz")
    model = recognizer.load(tmp_path / "model.npz")
    assert model.general
    assert 90 < len(model.classifier.centres) <= 100
    assert (tmp_path / "model.npz").stat().st_size < 8.5e6

    updated_model = adding.add(model, split.images[:1], ["b"])
    assert (model.memory.labels[0], updated_model.memory.labels[0]) == (0, 1)
    assert adding.count_relabelled_images(model, updated_model) == 1


@pytest.mark.slow
def test_add_extends_model_without_training_data():
    model = recognizer.load(FORMAT_1_PATH)
    images = np.random.default_rng(0).integers(256, size=(3, *model.image_format.shape), dtype=np.uint8)
    updated_model = adding.add(model, images, ["new"] * 3)
    assert recognizer.predict(updated_model, images).tolist() == [len(model.class_names)] * 3
    assert adding.count_relabelled_images(model, updated_model) == 0


@pytest.mark.parametrize(
    ("image_count", "class_names", "seed", "expected_message"),
    [(0, [], 0, "n >= 1"), (2, ["a"], 0, "and 1 names"), (1, ["a"], -1, "seed must be .*got -1")],
)
def test_add_rejects_invalid_argument(image_count, class_names, seed, expected_message):
    model = recognizer.load(FORMAT_1_PATH)
    with pytest.raises(InputError, match=expected_message):
        adding.add(model, np.zeros((image_count, *model.image_format.shape), np.uint8), class_names, seed=seed)


def strip_model(model, kind):
    """Returns `model` like a country's model, which has no training data, or like the pretrained one."""
    if kind == "pretrained":
        calibration = model.calibration._replace(threshold=0.5)
        return model._replace(memory=None, prototypes=None, calibration=calibration)
    return model._replace(memory=None, negative_features=None) if kind == "country" else model


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fitted", "country", "pretrained"])
def test_add_accepts_new_class_and_flags_similar_sign(kind):
    model = strip_model(mending.remove(fit_model(), ["c"]), kind)
    model = adding.add(model, make_images([2] * 20), ["c"] * 20, synthetic=np.ones(20, bool))
    predictions = recognizer.recognize(model, make_images([0, 2, 5], seed=1))
    assert predictions.labels.tolist() == [0, 2, 2]
    assert predictions.unknown.tolist() == [False, False, True]


@pytest.mark.slow
def test_rename_merges_added_class_into_class_without_prototypes():
    model = adding.add(
        strip_model(fit_model(), "pretrained"), make_images([9] * 20), ["d"] * 20, synthetic=np.ones(20, bool)
    )
    predictions = recognizer.recognize(mending.rename(model, {"d": "a"}), make_images([0, 9, 9], seed=1))
    assert predictions.labels.tolist() == [0, 0, 0]
    assert not predictions.unknown.any()


@pytest.mark.slow
@pytest.mark.parametrize("centre_count", [0, 30])
def test_add_correction_takes_effect_and_survives_next_add(centre_count):
    model, images = fit_model(centre_count), make_images([3, 0, 1], seed=1)
    assert recognizer.predict(model, images).tolist() == [0, 0, 1]
    model = adding.add(adding.add(model, images[:1], ["b"]), make_images([2], seed=2), ["c"])
    predictions = recognizer.recognize(model, images)
    assert predictions.labels.tolist() == [1, 0, 1]
    assert not predictions.unknown.any()
