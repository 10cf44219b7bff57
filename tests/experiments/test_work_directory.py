import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from experiments import accuracy, benchmark, gtsrb, launch, solver_check, work_directory
from helpers import command
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError


def open_outputs(directory, *flags, class_names=("a", "b"), fingerprint="", **options):
    """Returns the `Outputs` of a stub run, which is never trained."""
    config = launch.start_run(launch.define_run_flags().parse([f"--workdir={directory}", *flags]))
    dataset = command.load_synthetic_signs(ImageFormat(), tracks=6, seed=0)._replace(class_names=class_names)
    run = SimpleNamespace(
        config=config, dataset=dataset, mirrored=None, designs=None, start=None, fingerprint=fingerprint
    )
    return work_directory.Outputs(run, **options)


def write_files(outputs, text, *names):
    for name in names:
        with outputs.stage_file(name) as path:
            path.write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.name != "run-files.json"}


def test_outputs_removes_previous_run_and_keeps_user_files(tmp_path):
    write_files(open_outputs(tmp_path, "--centres=9"), "old", "model.npz", "compact.npz", "a.png", "edited.png")
    user_files = {"edited.png": "user", "transfer.json": "user"}
    for name, text in user_files.items():
        (tmp_path / name).write_text(text)
    write_files(open_outputs(tmp_path, "--overwrite"), "new", "model.npz")
    assert read_files(tmp_path) == user_files | {"model.npz": "new"}


def test_outputs_failed_write_keeps_previous_run(tmp_path):
    write_files(open_outputs(tmp_path), "old", "model.npz", "a.png")
    outputs = open_outputs(tmp_path, "--seed=1", "--overwrite")
    with pytest.raises(OSError, match=r"disk full: .*[/\\]model\.npz"), outputs.stage_file("model.npz") as path:
        path.write_text("incomplete")
        raise OSError(28, "disk full", str(path))
    assert read_files(tmp_path) == {"model.npz": "old", "a.png": "old"}


@pytest.mark.parametrize(
    ("flags", "options", "expected"),
    [
        (["--balance=0.5", "--cs=3"], {}, "balance, cs"),
        (["--widths=3,3,3"], {}, "widths"),
        (["--colour"], {}, "colour"),
        (["--validation_seed=3"], {"saves_model": False}, "validation_seed"),
        ([], {"class_names": ("a", "c")}, "data"),
    ],
)
def test_outputs_rejects_model_with_other_settings(tmp_path, flags, options, expected):
    write_files(open_outputs(tmp_path), "old", "model.npz")
    with pytest.raises(InputError, match=rf"model.npz was made with other settings \({expected}\).*--overwrite"):
        open_outputs(tmp_path, *flags, **options)


def test_outputs_ignores_flags_that_do_not_affect_model(tmp_path):
    write_files(open_outputs(tmp_path), "old", "model.npz")
    assert open_outputs(tmp_path, "--experiment=all", "--elm_hidden=5", "--cache_dir=other").has_file("model.npz")


def test_outputs_without_saves_model_keeps_model_with_other_weights(tmp_path):
    write_files(open_outputs(tmp_path), "old", "model.npz")
    with pytest.raises(InputError, match="other weights"):
        write_files(open_outputs(tmp_path, fingerprint="other", saves_model=False), "new", "accuracy.json")
    assert read_files(tmp_path) == {"model.npz": "old"}


@pytest.mark.parametrize("name", work_directory.MODEL_FILE_NAMES)
@pytest.mark.parametrize("has_manifest", [False, True])
def test_outputs_replaces_unrecorded_model_only_with_overwrite(tmp_path, name, has_manifest):
    if has_manifest:
        write_files(open_outputs(tmp_path, "--centres=9"), "old", name)
    (tmp_path / name).write_text("user")
    with pytest.raises(InputError, match=f"{name} is not a file that a run wrote"):
        open_outputs(tmp_path, "--centres=9")
    write_files(open_outputs(tmp_path, "--centres=9", "--overwrite"), "new", name)
    assert read_files(tmp_path) == {name: "new"}


def test_outputs_resumes_with_read_only_model(tmp_path):
    write_files(open_outputs(tmp_path), "old", "model.npz")
    (tmp_path / "model.npz").chmod(0o444)
    assert open_outputs(tmp_path).has_file("model.npz")


def test_outputs_never_overwrites_read_only_model(tmp_path):
    write_files(open_outputs(tmp_path), "old", "model.npz")
    (tmp_path / "model.npz").chmod(0o444)
    with pytest.raises(PermissionError):
        open_outputs(tmp_path, "--seed=1", "--overwrite")


@pytest.mark.parametrize("name", ["report.md", "model.npz"])
def test_outputs_backs_up_file_modified_during_run(tmp_path, name):
    outputs = open_outputs(tmp_path)
    write_files(outputs, "old", "report.md")
    (tmp_path / name).write_text("user")
    write_files(outputs, "new", name)
    assert [path.read_text() for path in tmp_path.glob("*.kept-*")] == ["user"]


@pytest.mark.parametrize("is_after_rename", [False, True])
def test_outputs_interrupted_rename_leaves_recorded_model(tmp_path, is_after_rename):
    write_files(open_outputs(tmp_path), "old", "model.npz")
    replace = Path.replace

    def replace_with_interrupt(source, target):
        is_model = Path(target).name == "model.npz"
        if is_after_rename or not is_model:
            replace(source, target)
        if is_model:
            raise KeyboardInterrupt

    with mock.patch.object(Path, "replace", replace_with_interrupt), pytest.raises(KeyboardInterrupt):
        write_files(open_outputs(tmp_path), "new", "model.npz")
    assert open_outputs(tmp_path).has_file("model.npz")


@pytest.mark.parametrize("entry_point", [gtsrb, accuracy, solver_check, benchmark])
def test_lock_blocks_entry_point(entry_point, tmp_path):
    with work_directory.acquire_lock(tmp_path), pytest.raises(SystemExit, match="Another run is using"):
        command.call_main(entry_point.main, f"--workdir={tmp_path}", f"--data_dir={tmp_path}/missing")


def test_lock_is_released_when_holder_is_killed(tmp_path):
    script = """if True:
        import pathlib, sys
        from experiments import work_directory
        with work_directory.acquire_lock(pathlib.Path(sys.argv[1])):
            input("locked\\n")"""
    arguments = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(arguments, env=command.ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"locked"
        with pytest.raises(InputError, match="Another run"), work_directory.acquire_lock(tmp_path):
            pass
        holder.kill()
    with work_directory.acquire_lock(tmp_path):
        pass
