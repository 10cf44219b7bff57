import errno
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mlf_kelm_jax
from helpers import cli
from mlf_kelm_jax.cli import samples
from mlf_kelm_jax.data import synthetic

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(mlf_kelm_jax.__file__).parents[1])}
SLOW_IMPORTS = {"av", "matplotlib", "optax", "pooch", "requests", "scipy", "sklearn", "tensorflow_datasets"}


def run_in_subprocess(*arguments, working_directory):
    """Returns the stdout of a command that must succeed, and the top-level packages that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "mlf_kelm_jax", *arguments]
    process = subprocess.run(command, cwd=working_directory, env=ENVIRONMENT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    module_names = [line.rpartition("| ")[2].strip() for line in process.stderr.splitlines()]
    return process.stdout, {name.partition(".")[0] for name in module_names}


def run_failing_command(error, monkeypatch):
    def raise_error(on_error, **options):
        raise error

    monkeypatch.setattr(samples, "run", raise_error)
    return cli.run("samples", "unused")


@pytest.mark.parametrize("command", ["predict", "detect"])
def test_main_processes_image_without_slow_imports(command, tmp_path):
    synthetic.draw(synthetic.CLASS_NAMES.index("Give way")).save(tmp_path / "sign.png")
    stdout, imported_packages = run_in_subprocess(command, "sign.png", working_directory=tmp_path)
    header, row = stdout.splitlines()
    assert header.split()[0] == "path"
    assert row.startswith("sign.png") and "Give way" in row
    assert "jax" in imported_packages
    assert not imported_packages & SLOW_IMPORTS


def test_main_help_does_not_import_jax(tmp_path):
    stdout, imported_packages = run_in_subprocess("predict", "--help", working_directory=tmp_path)
    assert "--top_k" in stdout
    assert "jax" not in imported_packages


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["predict", "a.png", "--top-k=0"], "must be a positive integer, got '0'"),
        (["predict", "a.png", "--model="], "must not be empty"),
        (["detect", "a.png", "--min_score=nan"], "from 0 to 1, got 'nan'"),
        (["fit", "--model=m.npz"], "fit needs --data_dir, --drawings or both"),
        (["predict", "a.png", "--\x1b[2J"], r"--\x1b[2J"),
    ],
)
def test_main_usage_error(arguments, expected):
    status, stdout, stderr = cli.run(*arguments)
    assert (status, stdout) == (2, "")
    assert expected in stderr


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "Error: The standard output: No space left on device."),
        (MemoryError("Unable to allocate 8 GiB"), "memory ran out (Unable to allocate 8 GiB)"),
        (RuntimeError("RESOURCE_EXHAUSTED"), "memory ran out"),
    ],
)
def test_main_reports_expected_error_in_one_line(error, expected, monkeypatch):
    status, _, stderr = run_failing_command(error, monkeypatch)
    assert (status, stderr.count("\n")) == (1, 1)
    assert expected in stderr


def test_main_propagates_unexpected_error(monkeypatch):
    with pytest.raises(ZeroDivisionError):
        run_failing_command(ZeroDivisionError(), monkeypatch)


def test_main_exits_silently_on_keyboard_interrupt(monkeypatch):
    assert run_failing_command(KeyboardInterrupt(), monkeypatch) == (130, "", "")


def test_main_runs_command_with_garbage_collection(monkeypatch):
    monkeypatch.setattr(samples, "run", lambda on_error, **options: print(gc.isenabled()))
    assert cli.run("samples", "unused") == (0, "True\n", "")
