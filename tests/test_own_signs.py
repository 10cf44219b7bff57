import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest

from helpers.fitting import FIXED_RECIPE, fit_mislabelled_images
from mlf_kelm_jax import cnn, drawings, features, fitting, own_signs, recognizer, training
from mlf_kelm_jax.data import folders, synthetic
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _options, _pipeline

TINY_FORMAT = ImageFormat(16)


@pytest.fixture(scope="module")
def split():
    """Two tracks of each of three classes."""
    train = synthetic.load(TINY_FORMAT, tracks=2).train
    return train.take(train.labels < 3)


@pytest.fixture(scope="module")
def base(split):
    """A recogniser with a tiny untrained CNN of 392 features, and nothing else."""
    network = cnn.ModernCNN(classes=14, widths=(4, 8, 16), dense_width=0)
    variables = jax.jit(network.init)(jax.random.key(9), split.images[:1])
    return recognizer.Recognizer(TINY_FORMAT, network, variables, None, None, ())


@pytest.fixture(scope="module")
def general_base(base):
    """`base` with a random projection of 230 columns that is marked as pretrained."""
    scaler = features.Scaler(np.zeros(392, np.float32), np.ones(392, np.float32))
    projection = np.random.default_rng(0).normal(size=(392, 230)).astype(np.float32)
    return base._replace(scaler=scaler, projection=projection, general=True)


def select_one_image_per_class(split):
    return split.take(np.unique(split.labels, return_index=True)[1])


def make_plain_drawings():
    images = np.stack([np.full((64, 64, 4), (level, level, level, 255), np.uint8) for level in (0, 255)])
    return drawings.Drawings(images, np.arange(2), ("black", "white"), ())


@pytest.mark.parametrize(
    ("labels", "groups", "synthetic_mask", "expected"),
    [
        ([0, 0, 1], [0, 1, 2], [False, False, False], fitting.TRANSFER),
        ([0, 0, 1], [0, 0, 1], [False, False, False], fitting.DRAWN),
        ([0, 0, 1], [0, 1, 2], [True, True, True], fitting.DRAWN),
        ([0, 0, 1], [0, 1, 2], [True, True, False], fitting.DRAWN),
        ([0, 0, 1], [0, 1, 2], [False, True, True], fitting.TRANSFER),
    ],
    ids=["two groups", "one group per class", "drawings only", "real class with one group", "image and drawing"],
)
def test_choose_recipe_searches_only_with_real_validation_images(base, labels, groups, synthetic_mask, expected):
    split = Split(None, np.array(labels), np.array(groups), None)
    actual = own_signs.choose_recipe(base, split, synthetic=np.array(synthetic_mask), seed=7)
    assert actual == dataclasses.replace(expected, seed=7)


@pytest.mark.parametrize(
    ("general", "train", "expected"), [(False, None, True), (True, None, False), (True, "finetune", True)]
)
def test_choose_recipe_small_sets_broad_without_pretrained_projection(base, split, general, train, expected):
    assert own_signs.choose_recipe(base._replace(general=general), split, train=train, small=True).broad == expected


def test_fit_compact_reuses_last_214_columns(general_base, split):
    model, _ = own_signs.fit(general_base, split, "abc", dataclasses.replace(FIXED_RECIPE, compact=True))
    assert model.general
    np.testing.assert_array_equal(model.projection, general_base.projection[:, -214:])
    assert model.training_rows().var(0).sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("option", "expected_width"), [("metric", 130), ("broad", 256)])
def test_fit_honours_requested_projection_on_general_base(general_base, split, option, expected_width):
    model, _ = own_signs.fit(
        general_base, split, "abc", dataclasses.replace(FIXED_RECIPE, compact=True, **{option: True})
    )
    assert (model.general, model.projection.shape[1]) == (False, expected_width)


@pytest.mark.parametrize(
    ("kwargs", "expected_message"),
    [
        ({"epochs": 3}, "epochs=3 applies only with train"),
        ({"train": "resume"}, "got 'resume'"),
        ({"train": "scratch", "epochs": 0}, "epochs"),
        ({"drawn": make_plain_drawings()}, "drawn applies only with synthetic"),
    ],
)
def test_fit_rejects_option_that_it_cannot_honour(base, split, kwargs, expected_message):
    with pytest.raises(InputError, match=expected_message):
        own_signs.fit(base, split, "abc", **kwargs)


def test_fit_rejects_negative_label(base, split):
    with pytest.raises(InputError, match="from -1 to 1"):
        own_signs.fit(base, split._replace(labels=split.labels - 1), "ab")


@pytest.mark.slow
def test_fit_default_matches_command(tmp_path_factory):
    run = fit_mislabelled_images(tmp_path_factory)
    base = recognizer.load()
    split, class_names = folders.load(folders.listing(run.directory / "train"), base.image_format)
    actual, expected = own_signs.fit(base, split, class_names)[0], recognizer.load(run.model_path)
    assert actual.memory.settings == expected.memory.settings
    np.testing.assert_allclose(actual.classifier.alpha, expected.classifier.alpha, atol=1e-5)


@pytest.mark.slow
def test_fit_one_image_per_class_defaults_to_fixed_recipe_and_unsupervised_projection(base, split, monkeypatch):
    monkeypatch.setattr(_options, "MAX_UNPROJECTED_SAMPLES", 179)
    split = select_one_image_per_class(split)
    model, trial = own_signs.fit(base, split, "abc")
    assert (trial.gamma, trial.c) == (0.3, 10)
    # Principal directions are orthogonal, and discriminants are not.
    directions = np.asarray(model.projection) / np.linalg.norm(model.projection, axis=0)
    np.testing.assert_allclose(directions.T @ directions, np.eye(256), atol=0.01)
    assert recognizer.predict(model, split.images).tolist() == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("train", "min_change", "max_change"), [("finetune", 0, 0.1), ("scratch", 0.5, np.inf)])
def test_fit_trains_cnn_without_validation_groups(base, split, train, min_change, max_change):
    with (
        mock.patch.object(training, "train", wraps=training.train) as train_spy,
        mock.patch.object(_pipeline, "KernelStages", wraps=_pipeline.KernelStages) as stages_spy,
    ):
        model, _ = own_signs.fit(base, split, "abc", FIXED_RECIPE, train=train, epochs=2)

    initial_kernel, kernel = (np.asarray(each.variables["params"]["C3_kernel"]) for each in (base, model))
    assert min_change < np.linalg.norm(kernel - initial_kernel) / np.linalg.norm(initial_kernel) < max_change
    assert np.mean(recognizer.predict(model, split.images) == split.labels) > 0.9

    trained_images = {image.tobytes() for image in train_spy.call_args.args[1]}
    [validation_mask] = stages_spy.call_args.args[2]
    assert validation_mask.any()
    assert [image.tobytes() not in trained_images for image in split.images] == validation_mask.tolist()


@pytest.mark.slow
def test_fit_renders_drawings_every_epoch_and_keeps_real_images(base, monkeypatch):
    templates = make_plain_drawings()
    real = Split(np.full((30, *TINY_FORMAT.shape), 7, np.uint8), np.zeros(30, int), np.arange(30), np.full(30, 16))
    split, class_names, synthetic_mask = own_signs.with_drawings(templates, TINY_FORMAT, real, ["grey"], count=40)
    epochs = []

    def record_epochs(network, images, labels, settings, start, renew):
        epochs.extend([(images, labels), renew(1), renew(2)])
        raise StopIteration

    monkeypatch.setattr(training, "train", record_epochs)
    with pytest.raises(StopIteration):
        own_signs.fit(base, split, class_names, train="scratch", synthetic=synthetic_mask, drawn=templates)
    assert class_names == ("black", "grey", "white")
    for images, labels in epochs:
        assert np.sum(labels == 1) == 27
        assert np.all(images[labels == 1] == 7)
        assert images[labels == 0].mean() < 0.7 * images[labels == 2].mean()
    assert len({image.tobytes() for images, _ in epochs for image in images}) == 1 + 3 * 72


@pytest.mark.parametrize(("class_count", "expected"), [(2, 100), (100, 100), (150, 70), (330, 40), (3000, 20)])
def test_with_drawings_default_count_falls_with_class_count(class_count, expected):
    templates = drawings.Drawings(None, None, tuple(map(str, range(class_count))), ())
    with mock.patch.object(drawings, "photographs", side_effect=StopIteration) as render, pytest.raises(StopIteration):
        own_signs.with_drawings(templates, TINY_FORMAT)
    assert render.call_args.kwargs["count"] == expected


@pytest.mark.parametrize("seed", range(5))
def test_select_validation_images_includes_the_only_photograph(seed):
    indices = np.arange(401)
    split = Split(np.zeros((401, 1, 1, 1), np.uint8), indices % 2, indices, indices)
    mask = own_signs._select_validation_images(split, indices > 0, seed)
    assert mask[0]
    assert mask.mean() == pytest.approx(0.1, abs=0.01)
