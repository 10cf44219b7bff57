import ast
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest

import experiments
from experiments import accuracy, benchmark, gtsrb, launch, solver_check, suite
from helpers import command
from mlf_kelm_jax._base import compilation_cache

CLUSTER_FLAGS = ("--distributed", "--coordinator_address=127.0.0.1:9", "--num_processes=2", "--process_id=1")


@pytest.fixture(autouse=True)
def initialize_distributed():
    """Prevents every test here from connecting to, or detecting, a real cluster."""
    with mock.patch.object(jax.distributed, "initialize", autospec=True) as mocked:
        yield mocked


@pytest.fixture
def enable_cache():
    with mock.patch.object(compilation_cache, "enable_compilation_cache", autospec=True) as mocked:
        yield mocked


def capture_config(*flags):
    """Returns the `Config` that `experiments.gtsrb` passes to its run."""
    with mock.patch.object(suite, "run_suite", return_value="") as run_suite:
        command.call_main(gtsrb.main, "--workdir=unused", *flags)
    return run_suite.call_args.args[0]


def run_with_no_flags(run_command):
    """Returns the stdout and stderr of `launch.main` for an entry point that has no flags."""
    return command.call_main(lambda arguments: launch.main("", launch.Flags(), run_command, arguments))


def list_imported_names(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


@pytest.mark.parametrize(
    ("entry_point", "extra_flags"),
    [(gtsrb, []), (accuracy, ["finalist", "level"]), (solver_check, ["rows", "reference"])],
)
def test_main_help_lists_every_flag(entry_point, extra_flags):
    stdout, _ = command.call_main(entry_point.main, "--help")
    assert stdout.startswith(entry_point.__doc__)
    actual = set(re.findall(r"^  --(?:\[no\])?(\w+):", stdout, re.MULTILINE))
    assert actual == {*capture_config().flags, *extra_flags, "flagfile"}


def test_main_help_of_benchmark():
    stdout, _ = command.call_main(benchmark.main, "--help")
    assert "--workdir" in stdout


@pytest.mark.slow
def test_main_help_with_cp1252_stdout(tmp_path):
    environment = command.ENVIRONMENT | {"PYTHONIOENCODING": "cp1252"}
    arguments = [sys.executable, "-m", "experiments.gtsrb", "--help"]
    assert b"--workdir" in subprocess.check_output(arguments, env=environment, cwd=tmp_path)


def test_experiments_import_no_entry_point_or_unix_module():
    entry_points = "gtsrb", "gtsdb", "accuracy", "robustness", "solver_check", "tracking", "benchmark", "bench.worker"
    forbidden = {f"experiments.{name}" for name in entry_points} | {"resource", "fcntl", "pwd", "termios"}
    for path in Path(experiments.__file__).parent.rglob("*.py"):
        assert not list_imported_names(path) & forbidden, path


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--flagfile", "quick", "--data_dir=nowhere"], "nowhere does not exist"),
        (["--data_dir=no\x1b[2Jwhere"], r"no\x1b[2Jwhere does not exist"),
        (["--flagfile=paper.flags", "--data_dir=nowhere", "--experiment=transfer"], "--belgium_dir is not set"),
        (["--gammas=1,x"], "--gammas takes numbers"),
        (["--epoch=3"], "Did you mean: epochs"),
        (["--flagfile=absent.flags"], "absent.flags"),
        (["positional"], "Unexpected argument: positional"),
        (["--workdir="], "--workdir must name a directory"),
        (["--process_id=0"], "--process_id needs --distributed"),
        ([*CLUSTER_FLAGS, "--process_id=2"], "below --num_processes=2, got 2"),
        ([*CLUSTER_FLAGS, "--coordinator_address=127.0.0.1"], "HOST:PORT"),
    ],
)
def test_main_invalid_input_exits_with_one_line(tmp_path, flags, expected_message):
    with pytest.raises(SystemExit) as exit_info:
        command.call_main(gtsrb.main, "--data_dir=nowhere", f"--workdir={tmp_path}", *flags)
    message = exit_info.value.code
    assert expected_message in message
    assert message.startswith("Error: ") and message.isprintable()


@pytest.mark.parametrize("error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9 GiB\nBuffer 1")])
def test_main_out_of_memory_exits_with_one_line(error):
    with pytest.raises(SystemExit, match=r"^Error: .*memory[^\n]*$"):
        run_with_no_flags(mock.Mock(side_effect=error))


def test_main_propagates_unexpected_exception():
    with pytest.raises(RuntimeError):
        run_with_no_flags(mock.Mock(side_effect=RuntimeError))


def test_main_escapes_output_on_ascii_stdout():
    stdout, _ = run_with_no_flags(lambda options: "γ\n\x1b[2J")
    assert stdout.splitlines() == [r"\u03b3", r"\x1b[2J"]


@pytest.mark.parametrize("use_compilation_cache", [False, True])
def test_main_command_line_enables_compilation_cache(use_compilation_cache, enable_cache, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program"])
    command.call_main(
        lambda _: launch.main("", launch.Flags(), lambda options: "", None, use_compilation_cache=use_compilation_cache)
    )
    assert enable_cache.called == use_compilation_cache


def test_main_with_arguments_leaves_compilation_cache_disabled(enable_cache):
    capture_config()
    enable_cache.assert_not_called()


def test_start_run_explicit_cluster_skips_detection(initialize_distributed):
    with mock.patch.object(jax, "process_index", return_value=1):
        assert capture_config(*CLUSTER_FLAGS).workdir == Path("unused/process-1")
    initialize_distributed.assert_called_once_with(
        coordinator_address="127.0.0.1:9", num_processes=2, process_id=1, cluster_detection_method="deactivate"
    )


def test_start_run_detects_cluster(initialize_distributed):
    assert capture_config("--distributed").workdir == Path("unused")
    initialize_distributed.assert_called_once_with(cluster_detection_method=None)


def test_start_run_undetected_cluster_names_missing_flags(initialize_distributed):
    initialize_distributed.side_effect = ValueError("coordinator_address should be defined.")
    with pytest.raises(SystemExit, match=r"add --coordinator_address, --process_id\.$"):
        capture_config("--distributed", "--num_processes=2")
