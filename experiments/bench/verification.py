"""Compares a case's result with float64, or with the same code on the CPU."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.bench import inputs, reference
from experiments.bench.cases import Case
from mlf_kelm_jax import cnn, features, recognizer, scenes, training
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data.dataset import ImageFormat

# Images on which the features, a training step and the predictions are compared with the CPU's.
_PROBE_IMAGE_COUNT = 64


def compute_error(actual: Any, expected: np.ndarray) -> dict[str, Any]:
    """Returns a row's "error", the relative norm of `actual - expected`, or its "failure" if there is no such norm."""
    actual = np.asarray(actual, np.float64)
    if actual.shape != expected.shape:
        return {"failure": f"the result has shape {actual.shape}, and the reference has shape {expected.shape}"}
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return {"failure": "the result or the reference is not finite"}
    return {"error": float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))}


def load_float64_scores(case: Case, problem: inputs.Problem) -> np.ndarray:
    """Returns the exact kernel ELM's float64 scores for the queries of `problem`, through the cache."""
    gamma, c = case["gamma"], case["c"]
    path = inputs.get_cache_path(case, "float64", case["n"], gamma, c)
    return npz.load_or_compute(path, lambda: {"scores": reference.compute_kelm_scores(*problem, gamma, c)})["scores"]


def save_cpu_output(case: Case) -> None:
    """Saves the output of the stage's probe as the reference. Call it in a process whose backend is the CPU."""
    npz.save_arrays(inputs.get_cache_path(case, "cpu", case["stage"]), {"output": _PROBES[case["stage"]](case)})


def compare_with_cpu(case: Case) -> dict[str, Any]:
    """Returns the error of the stage's probe on the default device, against the output of `save_cpu_output`."""
    arrays, _ = npz.load_arrays(inputs.get_cache_path(case, "cpu", case["stage"]))
    return compute_error(_PROBES[case["stage"]](case), arrays["output"])


def _compute_weight_update(case: Case) -> np.ndarray:
    """Returns the change of all weights of the paper's CNN in one step of SGD, which is linear in the gradient."""
    images, labels = inputs.sample_images(case, ImageFormat(), _PROBE_IMAGE_COUNT)

    def train_one_step(learning_rate: float) -> np.ndarray:
        settings = training.Settings(epochs=1, batch_size=len(images), optimizer="sgd", learning_rate=learning_rate)
        variables = training.train(cnn.PaperCNN(), images, labels, settings).variables
        return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(variables)])

    # Both runs start from the same weights, which the difference cancels.
    return train_one_step(2.0) - train_one_step(1.0)


def _extract_features(case: Case) -> np.ndarray:
    images, _ = inputs.sample_images(case, ImageFormat(), _PROBE_IMAGE_COUNT)
    network = cnn.PaperCNN()
    return features.extract(network, jax.jit(network.init)(jax.random.key(0), images[:1]), images).features


def _predict_classes(case: Case) -> np.ndarray:
    model = recognizer.load(case["model"])
    images, _ = inputs.sample_images(case, model.image_format, _PROBE_IMAGE_COUNT)
    return np.asarray(recognizer.recognize(model, images).scores)


def _detect_signs(case: Case) -> np.ndarray:
    """Returns a row per sign of the first scene, left to right: its relative box, its score and its one-hot label."""
    model = recognizer.load(case["model"])
    image = inputs.load_scenes(case)[0]
    signs = scenes.find(model, image)
    one_hot_labels = np.eye(len(model.class_names))[signs.verdicts.labels]
    records = np.column_stack([signs.boxes / max(image.shape), signs.scores, one_hot_labels])
    return records[np.argsort(records[:, 0])]


# For each of `cases.CPU_VERIFIED_STAGES`, a small deterministic run of the code that the stage times.
_PROBES: dict[str, Callable[[Case], np.ndarray]] = {
    "training": _compute_weight_update,
    "features": _extract_features,
    "prediction": _predict_classes,
    "scenes": _detect_signs,
}
