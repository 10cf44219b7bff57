import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import cli
from helpers.fitting import evaluate_model, fit_imbalanced_classes, fit_mislabelled_images
from helpers.prototype_models import fit_model, make_images
from mlf_kelm_jax import adding, recognizer
from mlf_kelm_jax.cli import destinations
from mlf_kelm_jax.data import synthetic

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"


@pytest.mark.slow
def test_add_learns_class_and_keeps_source_model(tmp_path_factory, tmp_path):
    run = fit_imbalanced_classes(tmp_path_factory)
    model_path = shutil.copy(run.model_path, tmp_path / "model.npz")
    stderr = cli.run("evaluate", f"--data_dir={run.directory}/extra_test", f"--model={model_path}")[2]
    assert "no class named 'new'" in stderr
    assert cli.run("add", f"--data_dir={run.directory}/extra", f"--model={model_path}")[0] == 0
    assert evaluate_model(run.directory / "extra_test", tmp_path / "model-added.npz")["accuracy"] >= 0.9
    assert model_path.read_bytes() == run.model_path.read_bytes()


@pytest.mark.slow
def test_add_relabels_stored_images_and_their_augmentations(tmp_path_factory, tmp_path):
    run = fit_mislabelled_images(tmp_path_factory)
    flags = f"--data_dir={run.directory}/corrected", f"--model={run.model_path}", f"--output={tmp_path}/new.npz"
    status, stdout, _ = cli.run("add", *flags)
    assert status == 0
    assert "had 2 of the images under another name" in stdout

    old_model, new_model = recognizer.load(run.model_path), recognizer.load(tmp_path / "new.npz")
    is_relabelled = new_model.memory.labels != old_model.memory.labels
    assert is_relabelled.sum() > 2
    assert set(new_model.memory.labels[is_relabelled]) == {1}
    images = recognizer.prepare(new_model, list((run.directory / "corrected/b").iterdir()))
    scores = recognizer.scores(new_model, images)
    assert (scores[:, 1] - scores[:, 2]).min() > 0.4


@pytest.mark.slow
def test_add_drawing_to_pretrained_model_preserves_old_scores(tmp_path):
    parking_label = synthetic.CLASS_NAMES.index("Parking")
    synthetic.draw(parking_label).save(tmp_path / "Parking.png")
    assert cli.run("add", f"--drawings={tmp_path}/Parking.png", f"--output={tmp_path}/new.npz")[0] == 0

    old_model, test = recognizer.load(), cli.load_synthetic_signs().test
    images = recognizer.prepare(old_model, test.images)
    before = recognizer.recognize(old_model, images)
    after = recognizer.recognize(recognizer.load(tmp_path / "new.npz"), images)
    assert np.mean(((after.labels == 43) & ~after.unknown)[test.labels == parking_label]) > 0.9
    is_old_class = ~before.unknown & (test.labels != parking_label)
    assert is_old_class.sum() > 20
    assert np.abs(after.scores[is_old_class, :43] - before.scores[is_old_class]).max() < 0.1
    np.testing.assert_array_equal(after.labels[is_old_class], before.labels[is_old_class])


def test_add_to_pretrained_model_requires_output(tmp_path):
    assert "--output" in cli.run("add", f"--drawings={tmp_path}")[2]


def test_add_rejects_output_that_is_source_model(tmp_path):
    model_path = shutil.copy(MODELS_DIRECTORY / "format_1.npz", tmp_path / "model.npz")
    stderr = cli.run("add", f"--data_dir={tmp_path}", f"--model={model_path}", f"--output={model_path}", "--overwrite")[
        2
    ]
    assert "--output" in stderr
    assert model_path.read_bytes() == (MODELS_DIRECTORY / "format_1.npz").read_bytes()


def test_add_replaces_output_only_with_overwrite(tmp_path, monkeypatch):
    monkeypatch.setattr(adding, "add", lambda model, *_, **__: model)
    (tmp_path / "images/a").mkdir(parents=True)
    synthetic.draw(0).save(tmp_path / "images/a/sign.png")
    output_path = shutil.copy(MODELS_DIRECTORY / "format_1.npz", tmp_path / "new.npz")
    arguments = (
        "add",
        f"--data_dir={tmp_path}/images",
        f"--model={MODELS_DIRECTORY}/format_3.npz",
        f"--output={output_path}",
    )
    assert "--overwrite" in cli.run(*arguments)[2]
    assert recognizer.load(output_path).calibration is None
    assert cli.run(*arguments, "--overwrite")[0] == 0
    assert recognizer.load(output_path).calibration is not None


@pytest.mark.slow
def test_add_lists_image_that_contradicts_stored_samples(tmp_path, monkeypatch):
    (tmp_path / "images/b").mkdir(parents=True)
    Image.fromarray(make_images([0], noise=0)[0]).save(tmp_path / "images/b/sign.png")
    monkeypatch.setattr(destinations, "load_source_model", lambda *_, **__: (fit_model(), tmp_path / "new.npz"))
    status, stdout, _ = cli.run("add", f"--data_dir={tmp_path}/images")
    assert status == 0
    assert "still gives another name to 1 added image" in stdout
    assert "sign.png: added as b, classified as a" in stdout
