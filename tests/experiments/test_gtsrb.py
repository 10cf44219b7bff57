"""End-to-end runs of `experiments.gtsrb` on a small synthetic dataset."""

import re
import shutil
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from experiments import suite
from experiments.reporting import report, series
from helpers import command
from helpers.command import SMALL_RUN_FLAGS
from mlf_kelm_jax import fitting, own_signs, recognizer, selection, training
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.slow

CLASS_COUNT = 14
# Strings that only a comparison with the paper contains.
PAPER_PHRASES = "Conclusion", "Holds", "97.93%", "97.54%", "96.41%", "5.83 ms", "9.15 ms", "Paper, L", "the paper"


@pytest.fixture(scope="module")
def mock_refit():
    """Replaces `own_signs.fit`, whose compilation would double these tests' time, with a shift of every label by 1."""

    def shift_labels(base, *_):
        classifier = base.classifier
        shifted = {name: np.roll(getattr(classifier, name), 1, -1) for name in ("alpha", "alpha_low", "total")}
        return base._replace(classifier=classifier._replace(**shifted)), selection.Trial(1, 1, 0, 0)

    with mock.patch.object(own_signs, "fit", side_effect=shift_labels) as mocked:
        yield mocked


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, mock_refit):
    directory = command.copy_small_run(tmp_path_factory)
    command.run_gtsrb(directory, *SMALL_RUN_FLAGS, "--experiment=all")
    return directory


@pytest.fixture(scope="module")
def results(workdir):
    return command.read_json(workdir / "results.json")


@pytest.fixture
def workdir_copy(workdir, tmp_path):
    return shutil.copytree(workdir, tmp_path / "run")


def read_report(workdir):
    return (workdir / "report.md").read_text(encoding="utf-8")


def test_results_accuracy(results):
    assert results["test_accuracy"] > 0.9
    assert results["softmax_accuracy"] > 0.3


def test_results_describe_run(results):
    assert (results["n_train"], results["n_test"], results["feature_dim"]) == (504, 168, 14 * 18)
    assert results["synthetic"] and not results["whole_gtsrb"]
    assert results["flags"]["epochs"] == len(results["losses"]) == 30
    assert {"data", "training", "features", "selection", "fit", "scoring"} <= set(results["seconds"])
    assert results["device"]["platform"] and results["versions"]["jax"]


def test_results_solver_matches_saved_model(workdir, results):
    record = recognizer.load(workdir / "model.npz").classifier.record
    assert results["solver"] == {"method": record.method, "precision": record.precision, "steps": record.steps}


def test_results_solver_is_the_requested_one(workdir_copy):
    results, _, _ = command.run_gtsrb(workdir_copy, *SMALL_RUN_FLAGS, "--solver=solve", "--overwrite")
    assert results["solver"] == {"method": "solve", "precision": "float64", "steps": 0}


def test_results_accuracy_matches_confusion_matrix(workdir, results):
    confusion_matrix = np.loadtxt(workdir / "confusion.csv", delimiter=",")
    assert confusion_matrix.trace() / confusion_matrix.sum() == pytest.approx(results["test_accuracy"])


def test_results_accuracy_matches_saved_model(workdir, results):
    model = recognizer.load(workdir / "model.npz")
    test = command.load_synthetic_signs(model.image_format, tracks=6, seed=0).test
    assert np.mean(recognizer.predict(model, test.images) == test.labels) == results["test_accuracy"]


def test_report_links_error_figures(workdir):
    assert "](confusion.png)" in read_report(workdir) and "](mistakes.png)" in read_report(workdir)


@pytest.mark.parametrize("name", suite.EXPERIMENTS)
def test_report_has_section_and_figure_of_experiment(workdir, name):
    assert suite.EXPERIMENTS[name].format_results(command.read_json(workdir / f"{name}.json")) in read_report(workdir)
    assert f"({name}.png)" in read_report(workdir)
    assert np.asarray(Image.open(workdir / f"{name}.png").convert("L")).std() > 5


def test_report_on_synthetic_data_omits_paper(workdir):
    text = read_report(workdir)
    assert "synthetic" in text.splitlines()[0]
    assert [phrase for phrase in PAPER_PHRASES if phrase in text] == []


def test_report_on_gtsrb_compares_with_paper(workdir, results):
    experiment_results = {name: command.read_json(workdir / f"{name}.json") for name in suite.EXPERIMENTS}
    text = report.format_report(results | {"whole_gtsrb": True}, suite.EXPERIMENTS, experiment_results, {})
    assert [phrase for phrase in PAPER_PHRASES if phrase not in text] == []
    assert "differs from the paper in `--widths`, `--epochs`, `--elm_hidden`," in text


@pytest.mark.parametrize(
    ("series_key", "expected"),
    [
        ("Kernel ELM", {"conditions", "classifiers", "ablation"}),
        ("ELM", {"hidden_nodes", "conditions", "classifiers"}),
        ("ELM, SLF", {"hidden_nodes", "conditions"}),
        ("CNN's softmax", {"conditions"}),
    ],
)
def test_figures_use_series_colour_consistently(workdir, series_key, expected):
    series_colour = tuple(bytes.fromhex(series.get_series(series_key).colour[1:]))
    actual = set()
    for name in "hidden_nodes", "conditions", "classifiers", "ablation":
        histogram = Image.open(workdir / f"{name}.png").convert("RGB").getcolors(2**24)
        if any(colour == series_colour and pixel_count > 20 for pixel_count, colour in histogram):
            actual.add(name)
    assert actual == expected


def test_conditions_clean_accuracies_match_other_experiments(workdir, results):
    clean = command.read_json(workdir / "conditions.json")["clean"]["methods"]
    classifiers = command.read_json(workdir / "classifiers.json")["methods"]
    curves = command.read_json(workdir / "hidden_nodes.json")["features"]
    assert clean["Kernel ELM, MLF"]["accuracy"] == results["test_accuracy"]
    assert clean["ELM, MLF"]["accuracy"] == classifiers["ELM, L = 100"]["test"]["accuracy"]
    assert clean["ELM, SLF"]["accuracy"] == curves["SLF (P6)"]["by_seed_and_size"][0][1]


def test_conditions_occlusion_lowers_accuracy(workdir, results):
    strongest_occlusion = command.read_json(workdir / "conditions.json")["corrupted"]["occlusion"][-1]
    assert strongest_occlusion["methods"]["Kernel ELM, MLF"]["accuracy"] < results["test_accuracy"]


def test_classifiers_have_equal_search_budgets(workdir):
    methods = command.read_json(workdir / "classifiers.json")["methods"]
    assert {method["tuning"]["candidates"] for method in methods.values()} == {12}


def test_ablation_size_bins_partition_test_split(workdir, results):
    size_bins = command.read_json(workdir / "ablation.json")["by_size"].values()
    assert sum(size_bin["P6"]["n"] for size_bin in size_bins) == results["n_test"]


def test_transfer_evaluates_refit_on_target_training_split(workdir, mock_refit):
    target = command.load_synthetic_signs(ImageFormat(), tracks=6, seed=1, wear=2.5)
    _, split, _, recipe = mock_refit.call_args.args
    assert split is target.train and recipe == fitting.TRANSFER
    predictions = recognizer.predict(recognizer.load(workdir / "model.npz"), target.test.images)
    [actual] = command.read_json(workdir / "transfer.json")["datasets"].values()
    assert actual["refit"]["test"]["accuracy"] == np.mean((predictions + 1) % CLASS_COUNT == target.test.labels)
    assert actual["all"]["accuracy"] > 0.6


def test_main_interrupted_run_resumes_to_same_model(workdir, tmp_path):
    def save_and_interrupt(*arguments, save_arrays=npz.save_arrays):
        save_arrays(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(npz, "save_arrays", save_and_interrupt), pytest.raises(SystemExit, match="resumes"):
        command.run_gtsrb(tmp_path, *SMALL_RUN_FLAGS)
    _, _, stderr = command.run_gtsrb(tmp_path, *SMALL_RUN_FLAGS)
    assert "Resuming after epoch 1 of" in stderr
    np.testing.assert_equal(npz.load_arrays(tmp_path / "model.npz"), npz.load_arrays(workdir / "model.npz"))


def test_main_all_skips_finished_experiments(workdir_copy):
    (workdir_copy / "hidden_nodes.png").unlink()
    with mock.patch.object(recognizer, "save", side_effect=AssertionError):
        results, _, stderr = command.run_gtsrb(workdir_copy, *SMALL_RUN_FLAGS, "--experiment=all")
    assert re.findall("Experiment: (.*)", stderr) == ["hidden_nodes", "transfer"]
    assert {"training", "features", "fit"} <= set(results["reused_stages"])
    assert "Not run" not in read_report(workdir_copy)


def test_main_changed_settings_fail_before_training(workdir, workdir_copy):
    with (
        mock.patch.object(training, "train", side_effect=AssertionError),
        pytest.raises(SystemExit, match=r"other settings \(balance\)"),
    ):
        command.run_gtsrb(workdir_copy, *SMALL_RUN_FLAGS, "--balance=0.5")
    assert (workdir_copy / "model.npz").read_bytes() == (workdir / "model.npz").read_bytes()


def test_main_overwrite_trains_with_changed_settings(workdir_copy):
    with mock.patch.object(training, "train", side_effect=InputError("Training.")) as train, pytest.raises(SystemExit):
        command.run_gtsrb(workdir_copy, *SMALL_RUN_FLAGS, "--balance=0.5", "--overwrite")
    assert train.call_args.args[3].balance == 0.5


def test_main_overwrite_removes_outputs_of_previous_run(workdir_copy):
    (workdir_copy / "notes.png").write_text("user's file")
    results, _, _ = command.run_gtsrb(workdir_copy, *SMALL_RUN_FLAGS, "--centres=60", "--overwrite")
    assert len(recognizer.load(workdir_copy / "compact.npz").classifier.centres) == results["n_centres"] == 60
    command.run_gtsrb(workdir_copy, *SMALL_RUN_FLAGS, "--overwrite")
    expected = {"model.npz", "results.json", "report.md", "confusion.csv", "confusion.png", "mistakes.png"}
    assert {path.name for path in workdir_copy.glob("[a-z]*.*")} == {*expected, "run-files.json", "notes.png"}
    assert read_report(workdir_copy).count("Add --experiment=") == len(suite.EXPERIMENTS)


def test_main_custom_dataset_is_not_reported_as_gtsrb(tmp_path):
    dataset = command.load_synthetic_signs(ImageFormat(), tracks=6, seed=0)
    class_names = ["$a^$ γ", *dataset.class_names[1:]]
    for split_name, split in ("train", dataset.train), ("test", dataset.test):
        for index, (image, label, group, _) in enumerate(zip(*split, strict=True)):
            path = tmp_path / "GTSRB" / split_name / class_names[label] / f"{group:05}_{index:05}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(path)
    flags = *SMALL_RUN_FLAGS, f"--data_dir={tmp_path}/GTSRB", "--mirror"
    results, stdout, stderr = command.run_gtsrb(tmp_path / "run", *flags)
    assert (results["n_train"], results["n_test"], results["synthetic"]) == (504, 168, False)
    assert results["test_accuracy"] > 0.75
    assert "$a^$ γ" in results["class_names"]
    assert "--mirror has no effect" in stderr
    assert "GTSRB" not in results["dataset"] + stdout + read_report(tmp_path / "run")
