"""Inputs that the tests of fitting, adding and editing share. All images are synthetic."""

import functools
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from helpers import cli
from mlf_kelm_jax import cnn, features, fitting
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.fitting import _sampling
from mlf_kelm_jax.fitting._features import TrainingFeatures

IMAGE_FORMAT = ImageFormat(24, colour=True)
NETWORK = cnn.ModernCNN(classes=14, widths=(8, 8, 8), dense_width=0)
CLASS_NAMES = ("Stop", "Give way", "Priority road", "Parking")
FIXED_RECIPE = fitting.Recipe(gammas=(1.0,), cs=(30.0,))
MISLABELLED_FILES = ["mislabelled 0.png", "mislabelled 1.png"]


class FitRun(NamedTuple):
    """The directory of one `mlf-kelm fit`, which has `train/` and `model.npz`, and what the command printed."""

    directory: Path
    stdout: str

    @property
    def model_path(self):
        return self.directory / "model.npz"


def embed_images(model, images):
    """Returns the kernel ELM's input for `images`, without the fit's own code for it."""
    pooled = features.extract(model.network, model.variables, images).features
    return np.asarray(features.embed(model.scaler, model.projection, pooled))


def make_clustered_features(image_count=90, class_count=3):
    """Returns noisy `TrainingFeatures` with an augmented sample per image and 20 negatives, the groups and 5 folds."""
    rng = np.random.default_rng(0)
    labels, groups = np.arange(image_count) % class_count, np.arange(image_count)
    samples = _sampling.make_sample_index(labels, views=1)
    rows = 0.4 * np.eye(8)[samples.labels] + 0.25 * rng.normal(size=(len(samples.labels), 8))
    negatives = 0.25 * rng.normal(size=(20, 8))
    training = TrainingFeatures(
        rows.astype(np.float32), samples, None, None, negatives.astype(np.float32), np.full(20, -1, np.int32)
    )
    return training, groups, splits.folds(labels, groups, count=5, seed=0)


def evaluate_model(data_directory, model_path):
    """Returns the JSON report of an `mlf-kelm evaluate` that must succeed."""
    status, stdout, stderr = cli.run(
        "evaluate", f"--data_dir={data_directory}", f"--model={model_path}", "--format=json"
    )
    assert status == 0, stderr
    return json.loads(stdout)


def _run_once(function):
    """Makes `function(directory)` take pytest's `tmp_path_factory`, and run once per process in a new directory."""
    results = []

    @functools.wraps(function)
    def get_result(tmp_path_factory):
        if not results:
            results.append(function(tmp_path_factory.mktemp(function.__name__)))
        return results[0]

    return get_result


@_run_once
def fit_imbalanced_classes(directory):
    """Fits classes of 5, 5 and 36 images. `extra/` has a fourth class, and `test/` and `extra_test/` other images."""
    dataset = cli.load_synthetic_signs()
    cli.write_class_directories(directory / "train", dataset.train, {"10": 0, "2": 5, "Arrêt, stop": 9}, (5, 5, 36))
    cli.write_class_directories(directory / "extra", dataset.train, {"New": 12}, (5,))
    cli.write_class_directories(directory / "test", dataset.test, {"arrêt, STOP": 9, "002": 5}, (10, 10))
    cli.write_class_directories(directory / "extra_test", dataset.test, {"new": 12, "10": 0}, (10, 10))
    (directory / "train/2/Thumbs.db").write_bytes(b"not an image")
    return _run_fit(directory)


@_run_once
def fit_mislabelled_images(directory):
    """Fits the classes a, b and c, with `MISLABELLED_FILES` of b labelled c. `corrected/` has them labelled b."""
    cli.write_class_directories(
        directory / "train", cli.load_synthetic_signs().train, {"a": 0, "b": 5, "c": 9}, (6, 6, 6)
    )
    (directory / "corrected/b").mkdir(parents=True)
    for path, name in zip(sorted((directory / "train/b").iterdir()), MISLABELLED_FILES, strict=False):
        shutil.copy(path.rename(directory / "train/c" / name), directory / "corrected/b")
    return _run_fit(directory)


def _run_fit(directory):
    status, stdout, stderr = cli.run("fit", f"--data_dir={directory}/train", f"--model={directory}/model.npz")
    assert status == 0, stderr
    return FitRun(directory, stdout)
