from unittest import mock

import jax
import numpy as np
import pytest
from scipy import special, stats

from experiments import accuracy, pipeline
from experiments.paper import conditions, transfer
from helpers import command
from helpers.oracles import kernel_ridge
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.data.dataset import ImageFormat

pytestmark = pytest.mark.slow

# The target dataset has this many of the model's classes. Its other classes are out of distribution.
SHARED_CLASS_COUNT = 4


@pytest.fixture(scope="module")
def dataset():
    return command.load_synthetic_signs(ImageFormat(), tracks=6, seed=0)


@pytest.fixture(scope="module")
def target_images(dataset):
    """The test images, with those of the unshared classes rotated by 90 degrees."""
    test = dataset.test
    is_shared = (test.labels < SHARED_CLASS_COUNT)[:, None, None, None]
    return np.where(is_shared, test.images, test.images[:, ::-1].swapaxes(1, 2))


@pytest.fixture(scope="module")
def finalist_run(tmp_path_factory, dataset, target_images):
    """The content of accuracy.json, and the saved model, of a run with --finalist."""
    workdir = command.copy_small_run(tmp_path_factory)
    split = dataset.test._replace(images=target_images)
    shared_names = dict(enumerate(dataset.class_names[:SHARED_CLASS_COUNT]))
    target = transfer.TargetDataset(dataset._replace(name="Other", train=split, test=split), shared_names)
    (workdir / "model.npz").unlink()
    with mock.patch.object(transfer, "load_target_datasets", return_value=([target], [])):
        command.call_main(accuracy.main, *command.SMALL_RUN_FLAGS, f"--workdir={workdir}", "--finalist")
    return command.read_json(workdir / "accuracy.json"), recognizer.load(workdir / "model.npz")


def compute_logits(model, images):
    return np.asarray(jax.jit(model.network.apply)(model.variables, images))


def compute_head_accuracies(model, images, labels, indices=slice(None)):
    predictions = {"kernel ELM": recognizer.predict(model, images), "softmax": compute_logits(model, images).argmax(1)}
    return {head: np.mean((predicted_labels == labels)[indices]) for head, predicted_labels in predictions.items()}


def test_main_without_finalist_evaluates_only_validation_split(tmp_path_factory, dataset):
    workdir = command.copy_small_run(tmp_path_factory)
    model = recognizer.load(workdir / "model.npz")
    for path in [*workdir.glob("*.*"), *workdir.glob("cache/*")]:
        path.unlink()
    with mock.patch.object(pipeline.Run, "score_images", autospec=True, side_effect=pipeline.Run.score_images) as spy:
        stdout, _ = command.call_main(accuracy.main, *command.SMALL_RUN_FLAGS, f"--workdir={workdir}", "--level=3")
    actual = command.read_json(workdir / "accuracy.json")
    assert {"test", "confidence"}.isdisjoint(actual) and "test" not in stdout
    assert {path.name for path in workdir.glob("[a-z]*.*")} == {"accuracy.json", "run-files.json"}

    validation_mask = splits.hold_out(dataset.train.labels, dataset.train.groups, fraction=0.2, seed=0)
    train, validation = dataset.train.take(~validation_mask), dataset.train.take(validation_mask)
    assert {len(call.args[1]) for call in spy.call_args_list} == {validation_mask.sum()} != {len(dataset.test.labels)}
    train_features, train_targets = command.extract_scaled_features(model, train.images), np.eye(14)[train.labels]
    occluded_images = conditions.corrupt_images(validation.images, "occlusion", 0.2, 0)
    for name, images in ("clean", validation.images), ("occlusion 0.2", occluded_images):
        queries = command.extract_scaled_features(model, images)
        scores = kernel_ridge(train_features, train_targets, queries, actual["choice"]["gamma"], actual["choice"]["c"])
        expected = {
            "kernel ELM": np.mean(scores.argmax(1) == validation.labels),
            "softmax": np.mean(compute_logits(model, images).argmax(1) == validation.labels),
        }
        assert actual["validation"][name] == expected
        expected_row = ["validation", name, *(f"{100 * value:.2f}" for value in expected.values())]
        assert expected_row in command.parse_table_rows(stdout)


def test_main_finalist_test_accuracy_matches_saved_model(finalist_run, dataset):
    results, model = finalist_run
    images, labels = dataset.test.images, dataset.test.labels
    darkest_indices = np.argsort(images.mean((1, 2, 3)))[:100]
    blurred_images = conditions.corrupt_images(images, "motion_blur", 0.2, 0)
    assert results["test"]["clean"] == compute_head_accuracies(model, images, labels)
    assert results["test"]["100 darkest"] == compute_head_accuracies(model, images, labels, darkest_indices)
    assert results["test"]["motion_blur 0.2"] == compute_head_accuracies(model, blurred_images, labels)


def test_main_finalist_calibration_matches_saved_model(finalist_run, dataset):
    results, model = finalist_run
    predictions = recognizer.recognize(model, dataset.test.images)
    confidence, is_correct = predictions.probabilities.max(1), predictions.labels == dataset.test.labels
    bin_errors, _ = np.histogram(confidence, 15, (0, 1), weights=confidence.astype(float) - is_correct)
    expected = np.abs(bin_errors).sum() / len(confidence)
    assert results["confidence"]["calibration error"] == pytest.approx(expected, abs=1e-5)
    assert results["confidence"]["test images flagged"] == predictions.unknown.mean()


def test_main_finalist_shared_class_accuracy_matches_saved_model(finalist_run, dataset, target_images):
    results, model = finalist_run
    labels = dataset.test.labels
    expected = compute_head_accuracies(model, target_images, labels, labels < SHARED_CLASS_COUNT)
    assert results["confidence"]["Other: 96 shared"] == expected


def test_main_finalist_ood_detection_matches_saved_model(finalist_run, dataset, target_images):
    results, model = finalist_run
    ood_images = target_images[dataset.test.labels >= SHARED_CLASS_COUNT]
    assert (
        results["confidence"]["Other: 240 foreign, flagged"] == recognizer.recognize(model, ood_images).unknown.mean()
    )
    ood_scorers = {
        "kernel ELM": lambda images: recognizer.recognize(model, images).novelty,
        "softmax": lambda images: -special.log_softmax(compute_logits(model, images), 1).max(1),
    }
    for head, compute_ood_scores in ood_scorers.items():
        u_statistic = stats.mannwhitneyu(*map(compute_ood_scores, (ood_images, dataset.test.images))).statistic
        expected = u_statistic / len(ood_images) / len(dataset.test.images)
        assert results["confidence"]["Other: AUROC"][head] == pytest.approx(expected, abs=1e-3)
