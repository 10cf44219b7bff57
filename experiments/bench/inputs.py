"""The images and features of a case. Features are cached, so that a timed process only reads them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.bench import synthetic_data
from experiments.bench.cases import Case
from experiments.detection import data as gtsdb
from mlf_kelm_jax import features, recognizer
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import _synthetic_street, gtsrb, synthetic
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _sampling

# Test rows on which a fit's scores are compared with the reference.
_QUERY_COUNT = 1000
# Rows in a batch of the streaming fit.
_STREAM_BATCH_ROWS = 1000
# A longer stream repeats this many CNN features, or this many synthetic ones. Both are multiples of the batch.
_MAX_STREAM_CNN_ROWS = 16_000
_MAX_STREAM_SYNTHETIC_ROWS = 40_000
# The width and height of a GTSDB scene.
_SCENE_SIZE = (1360, 800)


class Problem(NamedTuple):
    """Scaled (n, d) training features, their (n, k) one-hot targets, and scaled (q, d) test features."""

    features: np.ndarray
    targets: np.ndarray
    queries: np.ndarray


def load_dataset(case: Case, image_format: ImageFormat) -> Dataset:
    """Returns GTSRB if the case has a `data_dir`, and otherwise synthetic signs."""
    if case["data_dir"]:
        return gtsrb.load(case["data_dir"], image_format, cache_dir=Path(case["cache_dir"]).expanduser())
    return synthetic.load(image_format, tracks=24)


def sample_images(case: Case, image_format: ImageFormat, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` training images and their labels, with repeats if the dataset has fewer."""
    train = load_dataset(case, image_format).train
    indices = np.resize(np.random.default_rng(0).permutation(len(train.labels)), count)
    return train.images[indices], train.labels[indices]


def load_scenes(case: Case) -> list[np.ndarray]:
    """Returns the pixels of GTSDB's first n test scenes, or n copies of a synthetic street of their size."""
    if not case["gtsdb_dir"]:
        return [np.asarray(_synthetic_street.draw_street().resize(_SCENE_SIZE))] * case["n"]
    test_scenes = gtsdb.load_splits(Path(case["gtsdb_dir"]), 0)["test"]
    if len(test_scenes) < case["n"]:
        raise InputError(f"--gtsdb_dir={case['gtsdb_dir']} has {len(test_scenes)} test scenes, fewer than {case['n']}.")
    return [np.asarray(scene.read_rgb_image()) for scene in test_scenes[: case["n"]]]


def load_problem(case: Case) -> Problem:
    """Returns the features of a solver's case. A streaming case may get fewer than n rows, which it repeats."""
    row_count, column_count = case["n"], case.get("synthetic_columns")
    if case["stage"] == "streaming":
        row_count = min(row_count, _MAX_STREAM_SYNTHETIC_ROWS if column_count else _MAX_STREAM_CNN_ROWS)

    def compute_arrays() -> npz.Arrays:
        if column_count:
            train_features, labels, queries = synthetic_data.make_features(row_count, _QUERY_COUNT, column_count)
            class_count = synthetic_data.CLASS_COUNT
        else:
            train_features, labels, queries, class_count = _extract_cnn_features(case, row_count)
        scaler = features.fit_scaler(train_features)
        targets = np.eye(class_count, dtype=np.float32)[labels]
        return Problem(features.scale(scaler, train_features), targets, features.scale(scaler, queries))._asdict()

    return Problem(**npz.load_or_compute(get_cache_path(case, "problem", row_count), compute_arrays))


def iterate_batches(problem: Problem, row_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields batches of features and targets that cycle through `problem`, with `row_count` rows in all."""
    for position in range(0, row_count, _STREAM_BATCH_ROWS):
        start = position % len(problem.features)
        stop = start + min(_STREAM_BATCH_ROWS, row_count - position)
        yield problem.features[start:stop], problem.targets[start:stop]


def get_cache_path(case: Case, prefix: str, *settings: object) -> Path:
    """Returns a cache file's path, which changes with `settings` and with the source of the case's data."""
    if "synthetic_columns" in case:
        source = [case["synthetic_columns"]]
    else:
        source = [case["model"], Path(case["model"]).stat().st_mtime_ns, case["data_dir"], case.get("gtsdb_dir")]
    fingerprint = npz.compute_fingerprint(json.dumps([*source, *settings]))
    return Path(case["workdir"]).expanduser() / "cache" / f"{prefix}-{fingerprint}.npz"


def _extract_cnn_features(case: Case, row_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Returns the features and labels of random training images, test features, and the number of classes.

    If `row_count` exceeds the dataset's size, augmented images provide the remaining rows.
    """
    model = recognizer.load(case["model"])
    dataset = load_dataset(case, model.image_format)
    image_count = len(dataset.train.labels)
    # The number of augmented samples is rounded in each class, so 100 more than needed are requested.
    augmentations_per_image = (row_count + 100) / image_count - 1 if row_count > image_count else 0
    sample_index = _sampling.make_sample_index(dataset.train.labels, views=augmentations_per_image)
    selected = np.random.default_rng(0).permutation(len(sample_index.labels))[:row_count]
    sample_index = sample_index.take(np.sort(selected))
    train_features = _sampling.extract_features(
        model.network, model.variables, dataset.train.images, sample_index, seed=0
    )
    queries = features.extract(model.network, model.variables, dataset.test.images[:_QUERY_COUNT]).features
    return train_features, sample_index.labels, queries, len(dataset.class_names)
