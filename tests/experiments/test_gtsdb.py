import json

import numpy as np
import pytest

from experiments import gtsdb
from experiments.detection import synthetic_data
from helpers import command
from helpers.small_detector import shrink_training
from mlf_kelm_jax import scenes, training
from mlf_kelm_jax.scenes import _inference, detector
from mlf_kelm_jax.scenes._training import train


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return synthetic_data.write_dataset(tmp_path_factory.mktemp("scenes"), 6)


@pytest.mark.slow
def test_main_trains_both_networks_and_writes_results(data_dir, tmp_path, monkeypatch):
    shrink_training(monkeypatch)
    flags = ["--flagfile=detector-demo.flags", f"--workdir={tmp_path}", f"--data_dir={data_dir}"]
    flags += ["--widths=4,4,4", "--depths=1,1", "--epochs=2,2", "--examples=4", "--batch_size=2", "--optimizer=sgd"]
    stdout, _ = command.call_main(gtsdb.main, *flags, "--checker_examples=4", "--checker_epochs=2")

    results = json.loads((tmp_path / "results.json").read_text())
    assert "not the full benchmark" in stdout
    assert results["scenes"] == {"train": 5, "validation": 1, "test": 3}
    assert (len(results["training"]["losses"]), len(results["training"]["checker_losses"])) == (4, 2)
    assert (tmp_path / "precision.png").exists()
    trained = detector.load(tmp_path / "detector.npz")
    assert trained.network.widths == (4, 4, 4)
    assert np.all(trained.variables["params"]["affine"]["bias"][1:] != 0)
    assert trained.checker


def test_main_continues_from_start_and_calibrates_the_rescorer(data_dir, tmp_path, monkeypatch):
    result = training.Trained({}, [1.0], 1.0, False)
    monkeypatch.setattr(train, "train_proposal_network", lambda start, *arguments, **options: (start, result))
    monkeypatch.setattr(train, "train_rescorer", lambda start, *arguments, **options: (start, result))
    monkeypatch.setattr(scenes, "find", lambda model, image, **options: _inference.make_empty_signs(model))
    flags = [f"--workdir={tmp_path}", f"--data_dir={data_dir}", f"--start={detector.DEFAULT_DETECTOR_PATH}"]
    command.call_main(gtsdb.main, *flags, "--epochs=1", "--extra_boxes", "--checker_offset=3")
    actual, start = (
        loaded.checker["params"]["softmax"]["bias"]
        for loaded in (detector.load(tmp_path / "detector.npz"), detector.load())
    )
    np.testing.assert_allclose(actual, start + np.array([0, 3]), rtol=1e-6)


@pytest.mark.slow
def test_main_scores_pretrained_detector(data_dir, tmp_path):
    command.call_main(gtsdb.main, f"--workdir={tmp_path}", f"--data_dir={data_dir}", "--detector=shipped")
    assert json.loads((tmp_path / "results.json").read_text())["scores"]["test"]["all"]["one_class"] > 0.9


@pytest.mark.parametrize("name", ["detector.npz", "results.json", "report.md", "precision.png"])
def test_main_keeps_existing_output(data_dir, tmp_path, name):
    (tmp_path / name).write_text("earlier run")
    with pytest.raises(SystemExit, match="--overwrite"):
        command.call_main(gtsdb.main, f"--workdir={tmp_path}", f"--data_dir={data_dir}")
    assert (tmp_path / name).read_text() == "earlier run"


@pytest.mark.parametrize("flag", ["--widths=4,4", "--epochs=2,0", "--epochs=", "--validation_fraction=1"])
def test_main_invalid_flag(data_dir, tmp_path, flag):
    with pytest.raises(SystemExit, match=flag.partition("=")[0]):
        command.call_main(gtsdb.main, f"--workdir={tmp_path}", f"--data_dir={data_dir}", flag)
