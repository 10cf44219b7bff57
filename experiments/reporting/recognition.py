"""The outputs of every run: the model, `results.json`, the confusion matrix and the misclassified images."""

import numpy as np

from experiments.pipeline import Run
from experiments.reporting import confusion, intervals, machine, plots
from experiments.reporting.intervals import Results
from experiments.work_directory import Outputs
from mlf_kelm_jax import cnn, evaluation, recognizer
from mlf_kelm_jax._io import atomic
from mlf_kelm_jax._solvers import serialization
from mlf_kelm_jax.data import gtsrb


def write_results(run: Run, outputs: Outputs) -> Results:
    """Evaluates the test split, writes the run's outputs, and returns the content of `results.json`."""
    predictions = run.test_scores.argmax(1)
    with run.time_stage("saving"):
        _write_models(run.model, outputs)
    confusion_matrix = evaluation.compute_confusion_matrix(run.dataset.test.labels, predictions, run.network.classes)
    _write_confusion_outputs(run, confusion_matrix, outputs)
    results = _collect_results(run, confusion_matrix)
    outputs.write_json("results.json", results)
    return results


def _write_models(model: recognizer.Recognizer, outputs: Outputs) -> None:
    for name in outputs.models:
        if not outputs.has_file(name):
            with outputs.stage_file(name) as path:
                # compact.npz omits the training features.
                recognizer.save(model if name == "model.npz" else model._replace(memory=None), path)


def _write_confusion_outputs(run: Run, confusion_matrix: np.ndarray, outputs: Outputs) -> None:
    dataset = run.dataset
    with outputs.stage_file("confusion.csv") as path, atomic.atomic_write(path) as file:
        np.savetxt(file, confusion_matrix, fmt="%d", delimiter=",")
    if outputs.has_file("confusion.png") and outputs.has_file("mistakes.png"):
        return
    with outputs.stage_file("confusion.png") as path:
        figure = confusion.draw_matrix(confusion_matrix, dataset.class_names)
        plots.save_figure(figure, path, f"Test confusion matrix: {dataset.name}")
    with outputs.stage_file("mistakes.png") as path:
        figure = confusion.draw_misclassified(dataset.test, run.test_scores, dataset.class_names)
        plots.save_figure(figure, path, f"Most confident test errors: {dataset.name}")


def _collect_results(run: Run, confusion_matrix: np.ndarray) -> Results:
    dataset, test, classifier = run.dataset, run.dataset.test, run.model.classifier
    train_count, test_count = len(dataset.train.labels), len(test.labels)
    kernel_accuracy = intervals.estimate_accuracy(run.test_scores.argmax(1) == test.labels, test.groups)
    softmax_accuracy = intervals.estimate_accuracy(run.softmax_predictions == test.labels, test.groups)
    return {
        "dataset": dataset.name,
        "synthetic": dataset.synthetic,
        "whole_gtsrb": dataset.name == "GTSRB" and (train_count, test_count) == (gtsrb.TRAIN_IMAGES, gtsrb.TEST_IMAGES),
        "notes": dataset.notes,
        "test_accuracy": kernel_accuracy["accuracy"],
        "softmax_accuracy": softmax_accuracy["accuracy"],
        "intervals": {"test_accuracy": kernel_accuracy, "softmax_accuracy": softmax_accuracy},
        "commonest_confusions": confusion.list_top_confusions(confusion_matrix, dataset.class_names),
        "n_train": train_count,
        "n_validation": int(run.tuning_task.validation_mask.sum()),
        "n_test": test_count,
        "feature_dim": run.feature_dimension,
        "n_rows": len(run.training_features.features),
        "n_centres": len(classifier.centres),
        "kernel_dim": classifier.centres.shape[1],
        "gamma": run.trials[0].gamma,
        "c": run.trials[0].c,
        "solver": serialization.describe_solve(classifier),
        "residual": float(classifier.residual),
        "validation": run.validation_accuracy,
        "trials": [trial._asdict() for trial in run.trials],
        "network": cnn.describe_network(run.network),
        "losses": run.trained.losses,
        "class_names": dataset.class_names,
        "seconds": dict(run.seconds),
        "reused_stages": list(run.reused_stages),
        "flags": run.config.flags,
        **machine.describe_machine(),
        "fingerprint": run.fingerprint,
    }
