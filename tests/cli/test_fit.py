import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from helpers import cli
from helpers.fitting import MISLABELLED_FILES, evaluate_model, fit_imbalanced_classes, fit_mislabelled_images
from mlf_kelm_jax import own_signs, recognizer, selection
from mlf_kelm_jax._base import device
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.fitting import _negatives, _options, _sampling
from mlf_kelm_jax.scenes._training import finetune

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"


@pytest.fixture
def run(tmp_path_factory):
    return fit_imbalanced_classes(tmp_path_factory)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Two classes of one image each, for the tests that never complete a real fit."""
    directory = tmp_path_factory.mktemp("two_images")
    for label, name in enumerate("ab"):
        (directory / name).mkdir()
        synthetic.draw(label).save(directory / name / "sign.png")
    return directory


@pytest.fixture(scope="module")
def plain_base_flag(tmp_path_factory):
    """Selects a base model with the pretrained CNN but no pretrained projection."""
    path = tmp_path_factory.mktemp("base") / "plain.npz"
    recognizer.save(recognizer.load()._replace(general=False), path)
    return f"--base={path}"


@pytest.mark.slow
def test_fit_classifies_imbalanced_classes_with_names_in_any_spelling(run):
    report = evaluate_model(run.directory / "test", run.model_path)
    assert [(row["name"], row["images"]) for row in report["classes"]] == [("2", 10), ("10", 0), ("Arrêt, stop", 10)]
    assert report["accuracy"] >= 0.9
    assert report["classes"][1]["recall"] is None
    assert "Confusion matrix" in cli.run("evaluate", f"--data_dir={run.directory}/test", f"--model={run.model_path}")[1]


@pytest.mark.slow
def test_fit_prints_classes_and_validation_metrics(run):
    lines = run.stdout.splitlines()
    expected = [["0", "2", "5"], ["1", "10", "5"], ["2", "Arrêt,", "stop", "36"]]
    assert [line.split()[:-1] for line in lines[1:4]] == expected
    assert re.search(r"held-out images, [\d.]+% were classified correctly and 0.00% were flagged unknown", lines[-1])


@pytest.mark.slow
def test_fit_model_flags_pixel_noise_and_blank_image(run):
    model = recognizer.load(run.model_path)
    noise = np.random.default_rng(5).integers(256, size=(40, *model.image_format.shape), dtype=np.uint8)
    assert recognizer.recognize(model, np.concatenate([noise, np.full_like(noise[:1], 77)])).unknown.all()


@pytest.mark.slow
def test_fit_model_flags_coarse_noise_despite_high_threshold(run):
    model = recognizer.load(run.model_path)
    model = model._replace(calibration=model.calibration._replace(threshold=1.5))
    noise = _negatives.make_noise_images(model.image_format.shape, count=192, seed=9)
    assert recognizer.recognize(model, noise).unknown.mean() > 0.9


@pytest.mark.slow
def test_fit_model_predictions_can_be_corrected_and_evaluated(run, tmp_path, monkeypatch):
    monkeypatch.chdir(run.directory)
    predictions = cli.run("predict", "--format=csv", "--model=model.npz", "train")[1]
    assert predictions.count(",0,2,") == 5
    (tmp_path / "corrected.csv").write_text(predictions.replace(",0,2,", ",0,10,", 2), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert evaluate_model(tmp_path / "corrected.csv", run.model_path)["confusion"] == [[3, 0, 0], [2, 5, 0], [0, 0, 36]]


@pytest.mark.slow
def test_fit_lists_mislabelled_images_first(tmp_path_factory):
    issue_lines = [line for line in fit_mislabelled_images(tmp_path_factory).stdout.splitlines() if ".png" in line]
    actual = sorted(" ".join(line.rsplit("/")[-1].split()) for line in issue_lines[:2])
    assert actual == [f"{name} c b" for name in MISLABELLED_FILES]
    assert len(issue_lines) <= 6


@pytest.mark.slow
def test_fit_one_image_per_class(tmp_path):
    dataset = cli.load_synthetic_signs()
    cli.write_class_directories(tmp_path / "train", dataset.train, {"a": 0, "b": 5, "c": 9}, (1, 1, 1))
    status, stdout, _ = cli.run("fit", f"--data_dir={tmp_path}/train", f"--model={tmp_path}/model.npz")
    assert status == 0
    assert "held-out augmented images" in stdout
    model, test = recognizer.load(tmp_path / "model.npz"), dataset.test.take(np.isin(dataset.test.labels, [0, 5, 9]))
    predicted_labels = recognizer.predict(model, recognizer.prepare(model, test.images))
    assert np.mean(np.array([0, 5, 9])[predicted_labels] == test.labels) > 0.9


@pytest.mark.slow
def test_fit_drawings_then_add_drawing_and_images(run, tmp_path):
    (tmp_path / "drawings").mkdir()
    for name, label in {"02": 5, "ARRÊT, stop": 9}.items():
        synthetic.draw(label).save(tmp_path / f"drawings/{name}.png")
    model_flag = f"--model={tmp_path}/model.npz"
    status, stdout, stderr = cli.run(
        "fit", f"--drawings={tmp_path}/drawings", model_flag, f"--render_sheet={tmp_path}/sheet.png"
    )
    assert status == 0, stderr
    assert "held-out synthetic images" in stdout
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20
    assert evaluate_model(run.directory / "test", tmp_path / "model.npz")["accuracy"] >= 0.9

    synthetic.draw(12).save(tmp_path / "new.png")
    stdout = cli.run("add", model_flag, f"--drawings={tmp_path}/new.png", f"--data_dir={run.directory}/train")[1]
    assert "New classes: 10, new." in stdout
    for name in "test", "extra_test":
        assert evaluate_model(run.directory / name, tmp_path / "model-added.npz")["accuracy"] >= 0.9


@pytest.mark.slow
def test_fit_small_model_is_projected_and_accepts_new_class(run, plain_base_flag, tmp_path, monkeypatch):
    monkeypatch.setattr(_options, "COMPACT_CENTRE_COUNT", 120)
    model_path = tmp_path / "model.npz"
    assert (
        cli.run("fit", f"--data_dir={run.directory}/train", f"--model={model_path}", "--small", plain_base_flag)[0] == 0
    )
    centre_count, width = recognizer.load(model_path).classifier.centres.shape
    assert centre_count <= 120
    assert width == 256
    assert model_path.stat().st_size < 7e6
    assert cli.run("add", f"--data_dir={run.directory}/extra", f"--model={model_path}")[0] == 0
    for name in "test", "extra_test":
        assert evaluate_model(run.directory / name, tmp_path / "model-added.npz")["accuracy"] >= 0.9


@pytest.mark.slow
def test_fit_small_model_reports_mislabelled_image(run, plain_base_flag, tmp_path):
    shutil.copytree(run.directory / "train", tmp_path / "train")
    shutil.copy(min((run.directory / "test/002").iterdir()), tmp_path / "train/Arrêt, stop/mislabelled.png")
    stdout = cli.run(
        "fit", f"--data_dir={tmp_path}/train", f"--model={tmp_path}/model.npz", "--small", plain_base_flag
    )[1]
    assert "mislabelled.png" in stdout


def test_fit_requires_images_or_drawings(tmp_path):
    assert cli.run("fit", f"--model={tmp_path}/model.npz")[0] == 2


@pytest.mark.parametrize(
    ("data_name", "model_name", "flags", "expected_message"),
    [
        ("missing", "model.npz", (), "does not exist"),
        ("data/a", "model.npz", (), "class"),
        ("one_class", "model.npz", (), "two classes"),
        ("splits", "model.npz", (), "splits"),
        ("data", "model.npz", ("--epochs=3",), "--epochs applies only with --train"),
        ("data", "data/a/sign.png", (), "not a model"),
        ("data", "data/a/sign.png/model.npz", (), "Not a directory"),
        ("data", "data", (), "is a (folder|directory)"),
    ],
)
def test_fit_invalid_input_prints_one_error_and_writes_nothing(
    data_directory, tmp_path, data_name, model_name, flags, expected_message
):
    for name in "data", "splits/train", "splits/test":
        shutil.copytree(data_directory, tmp_path / name)
    shutil.copytree(data_directory / "a", tmp_path / "one_class/a")
    expected_files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, stdout, stderr = cli.run(
        "fit", f"--data_dir={tmp_path / data_name}", f"--model={tmp_path / model_name}", *flags
    )
    assert (status, stdout, stderr.count("Error")) == (1, "", 1)
    assert re.search(expected_message, stderr.replace(str(tmp_path), "").replace(data_name, "", 1))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == expected_files


def test_fit_replaces_only_writable_model_with_overwrite(data_directory, tmp_path, monkeypatch):
    model = recognizer.load(MODELS_DIRECTORY / "format_3.npz")
    monkeypatch.setattr(own_signs, "fit", lambda *_, **__: (model, selection.Trial(1, 1, 1, 0)))
    model_path = shutil.copy(MODELS_DIRECTORY / "format_1.npz", tmp_path / "model.npz")
    arguments = "fit", f"--data_dir={data_directory}", f"--model={model_path}"
    assert "--overwrite" in cli.run(*arguments)[2]
    model_path.chmod(0o444)
    assert "read-only" in cli.run(*arguments, "--overwrite")[2]
    assert model_path.read_bytes() == (MODELS_DIRECTORY / "format_1.npz").read_bytes()
    model_path.chmod(0o644)
    assert cli.run(*arguments, "--overwrite")[0] == 0
    assert recognizer.load(model_path).calibration == model.calibration


def test_fit_keeps_both_models_if_output_appears_during_fit(data_directory, tmp_path, monkeypatch):
    model = recognizer.load(MODELS_DIRECTORY / "format_3.npz")

    def fit_while_output_appears(*_, **__):
        (tmp_path / "model.npz").write_text("another process")
        return model, None

    monkeypatch.setattr(own_signs, "fit", fit_while_output_appears)
    status, _, stderr = cli.run("fit", f"--data_dir={data_directory}", f"--model={tmp_path}/model.npz")
    assert (status, (tmp_path / "model.npz").read_text()) == (1, "another process")
    assert "model-2.npz" in stderr
    assert recognizer.load(tmp_path / "model-2.npz").class_names == model.class_names


@pytest.mark.parametrize(
    ("free_bytes", "expected_message"),
    [(2**28, "needs about"), (2**34, "memory ran out|[Oo]ut of memory")],
    ids=["estimated", "at run time"],
)
def test_fit_out_of_memory_prints_one_error(data_directory, tmp_path, monkeypatch, free_bytes, expected_message):
    def raise_resource_exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: failed to allocate 1 bytes.")

    monkeypatch.setattr(_sampling, "extract_features", raise_resource_exhausted)
    monkeypatch.setattr(device, "get_available_memory", lambda: free_bytes)
    status, _, stderr = cli.run("fit", f"--data_dir={data_directory}", f"--model={tmp_path}/model.npz")
    assert (status, stderr.count("Error")) == (1, 1)
    assert re.search(expected_message, stderr)


def test_fit_detector_on_one_class_trains_only_detector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Image.new("RGB", (80, 60), "red").save("data/a.png")
    Path("data/a.txt").write_text("0 0.5 0.5 0.3 0.3")
    monkeypatch.setattr(finetune, "finetune_on_listing", lambda pretrained, *_, **__: (pretrained, []))
    assert "only the detector is trained" in cli.run("fit", "--data_dir=data", "--model=m.npz", "--detector=d.npz")[1]
    assert (Path("d.npz").exists(), Path("m.npz").exists()) == (True, False)
