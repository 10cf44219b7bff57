"""Runs the experiments' entry points in this process, which shares their compiled code, with an ASCII stdout."""

import contextlib
import functools
import io
import json
import logging
import os
import shutil
from pathlib import Path
from unittest import mock

import experiments
from experiments import cold_start, gtsrb
from mlf_kelm_jax import features
from mlf_kelm_jax.data import synthetic

SMALL_RUN_FLAGS = (
    "--flagfile=experiments/flags/demo.flags",
    "--synthetic_tracks=6",
    "--widths=6,6,6",
    "--epochs=30",
    "--hidden_sizes=50,100",
    "--elm_hidden=100",
    "--elm_seeds=2",
)
# The environment of a subprocess that must import this copy of the package.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(experiments.__file__).parents[1])}

load_synthetic_signs = functools.cache(synthetic.load)


def call_main(main, *flags):
    """Returns the stdout and the stderr of an entry point. A failure raises SystemExit with the error message."""
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", "strict")
    stderr = io.TextIOWrapper(io.BytesIO(), "ascii", "backslashreplace")
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("mlf_kelm_jax", "experiments")):
            stack.enter_context(mock.patch.multiple(logger, handlers=[], propagate=True))
            stack.callback(logger.setLevel, logger.level)
        # Clearing the compilation caches would slow every later test.
        stack.enter_context(mock.patch.object(cold_start, "bypass_compilation_caches", contextlib.nullcontext))
        stack.enter_context(mock.patch.object(synthetic, "load", load_synthetic_signs))
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            main([*map(str, flags)])
    return tuple(stream.detach().getvalue().decode() for stream in (stdout, stderr))


def run_gtsrb(workdir, *flags):
    """Runs `experiments.gtsrb`, and returns the content of results.json, the stdout and the stderr."""
    stdout, stderr = call_main(gtsrb.main, *flags, f"--workdir={workdir}", f"--cache_dir={workdir}/images")
    return read_json(workdir / "results.json"), stdout, stderr


def read_json(path):
    return json.loads(path.read_bytes())


def parse_table_rows(output):
    """Returns the cells of each line of the Markdown tables in `output`."""
    table_lines = (line for line in output.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in table_lines]


def extract_scaled_features(model, images):
    return features.scale(model.scaler, features.extract(model.network, model.variables, images).features)


def copy_small_run(tmp_path_factory):
    """Returns a new work directory that contains a finished run of `SMALL_RUN_FLAGS`."""
    return shutil.copytree(_train_small_run(tmp_path_factory.getbasetemp()), tmp_path_factory.mktemp("copy") / "run")


@functools.cache
def _train_small_run(parent_directory):
    workdir = parent_directory / "small-run"
    run_gtsrb(workdir, *SMALL_RUN_FLAGS)
    return workdir
