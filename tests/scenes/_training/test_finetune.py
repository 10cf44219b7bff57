import re

import jax
import numpy as np
import pytest
from PIL import Image

from experiments.detection import synthetic_data
from helpers import cli
from helpers.small_detector import shrink_training
from mlf_kelm_jax import scenes
from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax.cli import fit_detector
from mlf_kelm_jax.data import _annotations, folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _rescoring, detector
from mlf_kelm_jax.scenes._training import copy_paste, finetune, loss


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return synthetic_data.write_dataset(tmp_path_factory.mktemp("scenes"), 6)


@pytest.fixture
def small_detector(monkeypatch):
    """An untrained detector, with fine-tuning reduced to two steps per epoch."""
    shrink_training(monkeypatch)
    monkeypatch.setattr(finetune, "_EXAMPLES_PER_EPOCH", 8)
    monkeypatch.setattr(finetune, "_BATCH_SIZE", 4)
    network = detector.Network((4, 4, 4), (1, 1))
    variables = jax.jit(network.init)(jax.random.key(1), np.zeros((1, 32, 32, 3), np.float32))
    rescorer_variables = jax.jit(_rescoring.NETWORK.init)(jax.random.key(2), np.zeros((1, 32, 32, 3), np.float32))
    return detector.Detector(network, *jax.device_get((variables, rescorer_variables)))


def compute_max_change(variables, initial_variables):
    """Returns the largest change of a parameter, except in the softmax layer, which training always reinitialises."""
    changes = jax.tree.map(lambda new, old: np.abs(new - old).max(), variables["params"], initial_variables["params"])
    changes.pop("softmax", None)
    return max(jax.tree.leaves(changes))


def compute_training_loss(model, data_dir):
    images = [image for image, _ in _annotations.load_annotated_images(folders.read_listing(data_dir))]
    examples, box_targets = copy_paste.make_examples(np.random.default_rng(7), copy_paste.Sources(images), 16, 2)

    @jax.jit
    def compute(variables):
        maps, _ = model.network.apply(variables, examples / np.float32(255), train=True, mutable=True)
        return loss.compute_loss(maps, box_targets)

    return float(compute(model.variables))


@pytest.mark.slow
def test_finetune_continues_both_networks_and_lowers_loss(data_dir, small_detector):
    actual = scenes.finetune(small_detector, folders.listing(data_dir), epochs=6)
    # A network that was initialised anew would differ by about 1.
    assert 0 < compute_max_change(actual.variables, small_detector.variables) < 0.05
    assert 0 < compute_max_change(actual.checker, small_detector.checker) < 0.05
    assert compute_training_loss(actual, data_dir) < compute_training_loss(small_detector, data_dir)


@pytest.mark.slow
def test_fit_detector_trains_on_all_images_and_saves(data_dir, small_detector, tmp_path, monkeypatch, capsys):
    load_detector = detector.load
    monkeypatch.setattr(detector, "load", lambda: small_detector)
    monkeypatch.setattr(finetune, "EPOCHS", 6)
    fit_detector.prepare_finetuning(tmp_path / "new.npz", tmp_path / "model.npz", data_dir, overwrite=False, seed=0)()
    assert f"{len(folders.listing(data_dir))} signs in 9 " in capsys.readouterr().out
    assert compute_max_change(load_detector(tmp_path / "new.npz").variables, small_detector.variables) > 0


def test_finetune_entry_without_box(data_dir):
    with pytest.raises(InputError, match="with boxes"):
        scenes.finetune(detector.load(), [folders.listing(data_dir)[0]._replace(box=None)])


def test_finetune_without_readable_image(tmp_path):
    entries = folders.listing(synthetic_data.write_dataset(tmp_path, 2))
    for entry in entries:
        entry.path.write_bytes(b"")
    with pytest.raises(InputError, match="is readable and has a box"):
        scenes.finetune(detector.load(), entries, on_error=filesystem.ignore_error)


@pytest.mark.parametrize(
    ("detector_name", "has_boxes", "message"),
    [
        ("old.npz", True, "--overwrite to replace that detector"),
        ("notes.npz", True, "is not a detector"),
        ("model.npz", True, "--model and --detector"),
        (detector.DEFAULT_DETECTOR_PATH, True, r"is the \w+ detector"),
        ("new.npz", False, "with boxes"),
    ],
    ids=["existing_detector", "other_file", "same_as_model", "pretrained_detector", "data_without_boxes"],
)
def test_fit_validates_detector_flag_before_fitting(data_dir, tmp_path, detector_name, has_boxes, message):
    detector.save(detector.load(), tmp_path / "old.npz")
    (tmp_path / "notes.npz").write_text("text")
    (tmp_path / "crops/a").mkdir(parents=True)
    Image.new("RGB", (9, 9)).save(tmp_path / "crops/a/1.png")
    status, _, stderr = cli.run(
        "fit",
        f"--data_dir={data_dir if has_boxes else tmp_path / 'crops'}",
        f"--model={tmp_path / 'model.npz'}",
        f"--detector={tmp_path / detector_name}",
    )
    assert status == 1
    assert re.search(message, stderr)
    assert not (tmp_path / "model.npz").exists()
