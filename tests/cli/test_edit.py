from pathlib import Path

import pytest

from helpers import cli
from mlf_kelm_jax import mending, recognizer


@pytest.fixture
def model_path(tmp_path):
    """A model of the classes a, b and c."""
    model = recognizer.load(Path(__file__).parents[1] / "models/format_3.npz")
    model = mending.remove(model, model.class_names[3:])
    recognizer.save(model._replace(class_names=("a", "b", "c")), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_edit_saves_new_model_and_prints_renumbered_labels(model_path):
    status, stdout, _ = cli.run("edit", f"--model={model_path}", "--remove", "a", "--rename", "c", "Stop, now")
    assert status == 0
    assert [line.split(maxsplit=1) for line in stdout.splitlines()[-2:]] == [["0", "b"], ["1", "Stop, now"]]
    assert recognizer.load(model_path.with_stem("model-edited")).class_names == ("b", "Stop, now")


def test_edit_keeps_existing_output(model_path):
    assert cli.run("edit", f"--model={model_path}", "--remove", "a")[0] == 0
    assert "--overwrite" in cli.run("edit", f"--model={model_path}", "--remove", "b")[2]
    assert recognizer.load(model_path.with_stem("model-edited")).class_names == ("b", "c")


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ((), "at least one --rename"),
        (("--remove", "d"), "no class named 'd'"),
        (("--remove", "a", "--remove", "b"), "two classes"),
        (("--rename", "a", " "), "'a' must not be empty"),
        (("--rename", "a", "x", "--rename", "a", "y"), "'a' 2 new names"),
    ],
)
def test_edit_rejects_invalid_change(model_path, flags, expected_message):
    status, _, stderr = cli.run("edit", f"--model={model_path}", *flags)
    assert status == 1
    assert expected_message in stderr
    assert list(model_path.parent.iterdir()) == [model_path]
