"""Compares the CNN's two classification heads, the kernel ELM and the softmax, in accuracy and in OOD detection."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from experiments import work_directory
from experiments.config import Config
from experiments.paper import conditions, transfer
from experiments.pipeline import Run
from experiments.reporting import markdown, recognition
from experiments.reporting.intervals import Results
from mlf_kelm_jax import recognizer
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import belgium
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.recognizer import _confidence

# The name of each head in accuracy.json, and its key in the result of `Run.score_images`.
_HEAD_OUTPUTS = {"kernel ELM": "scores", "softmax": "logits"}


class _HeadPredictions(NamedTuple):
    """Both heads' outputs for n images.

    Attributes:
      labels: the (n,) predicted labels, by head.
      ood_scores: the (n,) out-of-distribution scores, by head: the novelty, and the negative log of the maximum
        softmax probability.
      confidence: the kernel ELM's (n,) calibrated confidence.
      unknown: the kernel ELM's (n,) unknown flags.
    """

    labels: dict[str, np.ndarray]
    ood_scores: dict[str, np.ndarray]
    confidence: np.ndarray
    unknown: np.ndarray


def evaluate_heads(config: Config, *, finalist: bool, levels: Sequence[int]) -> str:
    """Writes accuracy.json, and returns its results as a table. Only a `finalist` is evaluated on the test split."""
    targets, _ = transfer.load_target_datasets(config) if finalist else ([], [])
    with work_directory.acquire_lock(config.workdir):
        run = Run(config)
        outputs = work_directory.Outputs(run, saves_model=finalist)
        validation_split = run.dataset.train.take(run.tuning_task.validation_mask)
        results = {"validation": measure_accuracy(run, run.validation_model, validation_split, levels)}
        if finalist:
            recognition.write_results(run, outputs)
            results["test"] = measure_accuracy(run, run.model, run.dataset.test, levels)
            results["confidence"] = measure_confidence(run, targets)
        metadata = {"dataset": run.dataset.name, "choice": run.trials[0]._asdict(), "flags": config.flags}
        outputs.write_json("accuracy.json", metadata | results)
    return f"On {run.dataset.name}, in percent:\n\n{_format_table(results)}"


def measure_accuracy(run: Run, model: recognizer.Recognizer, split: Split, levels: Sequence[int]) -> Results:
    """Returns both heads' accuracy on `split`, on its hard subsets, and under each corruption at `levels` (1 to 3).

    The corruptions have a fixed seed, so that all runs are evaluated on the same images.
    """

    def compute_accuracies(outputs: npz.Arrays, indices: np.ndarray | slice = slice(None)) -> dict[str, float]:
        return {
            head: _compute_fraction((outputs[key].argmax(1) == split.labels)[indices])
            for head, key in _HEAD_OUTPUTS.items()
        }

    clean_outputs = run.score_images(split.images, model)
    results = {"clean": compute_accuracies(clean_outputs)}
    for name, indices in conditions.select_hard_subsets(split.images).items():
        results[f"{len(indices)} {name}"] = compute_accuracies(clean_outputs, indices)
    for name, strengths in conditions.STRENGTHS.items():
        for level in levels:
            strength = strengths[level - 1]
            corrupted_images = conditions.corrupt_images(split.images, name, strength, seed=0)
            results[f"{name} {strength:g}"] = compute_accuracies(run.score_images(corrupted_images, model))
    return results


def measure_confidence(run: Run, targets: Sequence[transfer.TargetDataset]) -> Results:
    """Returns the calibration on the test split, and the accuracy and OOD detection on each of `targets`."""
    test = run.dataset.test
    test_predictions = _predict_with_both_heads(run, test.images)
    is_correct = test_predictions.labels["kernel ELM"] == test.labels
    results: Results = {
        "calibration error": _confidence.compute_calibration_error(test_predictions.confidence, is_correct),
        "test images flagged": _compute_fraction(test_predictions.unknown),
    }
    for target in targets:
        for measure, value in _measure_target(run, target, test_predictions).items():
            results[f"{target.dataset.name}: {measure}"] = value
    return results


def _measure_target(run: Run, target: transfer.TargetDataset, test_predictions: _HeadPredictions) -> Results:
    """Evaluates both splits of `target`: accuracy on the classes that the model has, and OOD detection on the rest."""
    split = target.merge_splits()
    expected_labels = target.map_to_model_labels(split.labels, run.dataset.class_names)
    predictions = _predict_with_both_heads(run, split.images)
    shared_mask = expected_labels >= 0
    # Belgium has one class for all speed limits, which is neither one of the model's classes nor out of distribution.
    is_speed_limit = np.array([target.dataset.class_names[label] == belgium.SPEED_LIMITS for label in split.labels])
    ood_mask = ~shared_mask & ~is_speed_limit

    results: Results = {}
    if shared_mask.any():
        is_correct = {head: labels == expected_labels for head, labels in predictions.labels.items()}
        results[f"{shared_mask.sum()} shared"] = {
            head: _compute_fraction(mask[shared_mask]) for head, mask in is_correct.items()
        }
        is_accepted = is_correct["kernel ELM"] & ~predictions.unknown
        results["shared, right and unflagged"] = _compute_fraction(is_accepted[shared_mask])
    if ood_mask.any():
        results[f"{ood_mask.sum()} foreign, flagged"] = _compute_fraction(predictions.unknown[ood_mask])
        results["AUROC"] = {
            head: _compute_auroc(test_predictions.ood_scores[head], scores[ood_mask])
            for head, scores in predictions.ood_scores.items()
        }
    if ood_mask.any() and shared_mask.any():
        results["AUROC against its own shared signs"] = {
            head: _compute_auroc(scores[shared_mask], scores[ood_mask])
            for head, scores in predictions.ood_scores.items()
        }
    return results


def _predict_with_both_heads(run: Run, images: np.ndarray) -> _HeadPredictions:
    predictions = recognizer.recognize(run.model, images)
    assert predictions.probabilities is not None and predictions.unknown is not None  # A run's model is calibrated.
    logits = run.extract_layers(images, "logits")["logits"]
    return _HeadPredictions(
        labels={"kernel ELM": predictions.labels, "softmax": logits.argmax(1)},
        ood_scores={"kernel ELM": predictions.novelty, "softmax": -np.asarray(jax.nn.log_softmax(logits)).max(1)},
        confidence=predictions.probabilities.max(1),
        unknown=predictions.unknown,
    )


def _format_table(results: Results) -> str:
    rows = []
    for section, measures in results.items():
        for measure, value in measures.items():
            by_head = value if isinstance(value, dict) else {"kernel ELM": value}
            cells = [f"{100 * by_head[head]:.2f}" if head in by_head else "" for head in _HEAD_OUTPUTS]
            rows.append((section, measure, *cells))
    return markdown.format_table(("Part", "Measure", *_HEAD_OUTPUTS), rows)


def _compute_fraction(mask: np.ndarray) -> float:
    return float(np.mean(mask))


def _compute_auroc(in_distribution_scores: np.ndarray, ood_scores: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score  # Imported here, so that other runs skip its slow import.

    scores = np.concatenate([in_distribution_scores, ood_scores])
    is_ood = np.arange(len(scores)) >= len(in_distribution_scores)
    return float(roc_auc_score(is_ood, scores))
