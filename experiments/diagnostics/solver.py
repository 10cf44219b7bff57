"""Measures the exact kernel ELM's fit on a run's features: its duration, and its error against a float64 solution."""

import itertools
import time
from typing import NamedTuple

import jax
import numpy as np

from experiments import cold_start, work_directory
from experiments.bench import reference
from experiments.config import Config
from experiments.pipeline import Run
from experiments.reporting import markdown
from mlf_kelm_jax import kelm
from mlf_kelm_jax._base import memory
from mlf_kelm_jax._solvers import serialization
from mlf_kelm_jax.data import splits

# The number of test images whose scores are compared with the reference.
_MAX_QUERIES = 1000


class _Fit(NamedTuple):
    gamma: float
    c: float
    seconds: float
    solve: dict[str, str | int]  # The method, the precision and the step count.
    residual: float
    scores: np.ndarray


def check_solver(config: Config, *, row_count: int | None, with_reference: bool) -> str:
    """Returns a table with one row per γ and C, fitted on `row_count` images. The first fit includes compilation."""
    with work_directory.acquire_lock(config.workdir):
        run = Run(config)
        _, train, test = run.get_scaled_features()
    targets = run.tuning_task.targets
    if row_count:
        indices = splits.thin(run.dataset.train.groups, row_count, seed=config.seed)
        train, targets = train[indices], targets[indices]
    queries = test[:_MAX_QUERIES]

    def measure_fit(gamma: float, c: float) -> _Fit:
        start_time = time.perf_counter()
        state = jax.block_until_ready(kelm.fit(train, targets, gamma=gamma, c=c, solver=config.recipe.solver))
        seconds = time.perf_counter() - start_time
        scores = np.array(kelm.scores(state, queries))
        return _Fit(gamma, c, seconds, serialization.describe_solve(state), float(state.residual), scores)

    with cold_start.bypass_compilation_caches():
        fits = [measure_fit(gamma, c) for gamma, c in itertools.product(config.recipe.gammas, config.recipe.cs)]
    peak_gib = memory.get_peak_memory() / 2**30  # Read before the reference, which needs more memory than the fits.

    rows = []
    for fit in fits:
        error_cells = "", ""
        if with_reference:
            expected = reference.compute_kelm_scores(train, targets, queries, fit.gamma, fit.c)
            relative_error = np.linalg.norm(fit.scores - expected) / np.linalg.norm(expected)
            changed_count = np.sum(fit.scores.argmax(1) != expected.argmax(1))
            error_cells = f"{100 * relative_error:.3f}", str(changed_count)
        solve_cells = f"{fit.seconds:.1f}", *fit.solve.values(), f"{fit.residual:.1e}"
        rows.append((f"{fit.gamma:g}", f"{fit.c:g}", *solve_cells, *error_cells))
    header = ["Gamma", "C", "Fit (s)", "Method", "Precision", "Steps", "Residual"]
    header += ["Error of scores (%)", f"Labels changed of {len(queries)}"]
    return (
        f"{len(train):,} rows of {train.shape[1]:,} features of {run.dataset.name}, on {jax.devices()[0].device_kind}. "
        f"Peak host memory before the reference: {peak_gib:.1f} GiB.\n\n{markdown.format_table(header, rows)}"
    )
