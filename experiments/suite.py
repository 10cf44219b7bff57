"""Trains and evaluates a model, runs the selected experiments on it, and writes the report.

An experiment is a module in `paper/` that defines:

  TITLE: the heading of its section in the report.
  PAPER_REFERENCE: the figure, table or section of the paper that it reproduces.
  measure_results(run): its results, which are saved as NAME.json.
  draw_figures(run, results): its figures, by file name suffix.
  format_results(results): its section of the report, in Markdown.
  format_claims(results): the comparison with the paper's claims, which only a run on all of GTSRB reports.
"""

import logging
from types import ModuleType

from experiments import work_directory
from experiments.config import Config
from experiments.paper import ablation, classifiers, conditions, feature_maps, hidden_nodes, transfer
from experiments.pipeline import Run
from experiments.reporting import intervals, plots, recognition, report
from experiments.reporting.intervals import Results
from mlf_kelm_jax._io import atomic, npz
from mlf_kelm_jax.errors import InputError

EXPERIMENTS: dict[str, ModuleType] = {
    "feature_maps": feature_maps,
    "hidden_nodes": hidden_nodes,
    "conditions": conditions,
    "classifiers": classifiers,
    "transfer": transfer,
    "ablation": ablation,
}

_log = logging.getLogger(__name__)


def run_suite(config: Config, experiment: str | None = None) -> str:
    """Runs the method and then `experiment` (a name, "all" or None), and returns a summary for the terminal."""
    names = [name for name in EXPERIMENTS if experiment in (name, "all")]
    skip_reasons = {}
    if "transfer" in names:  # Loaded first, so that an invalid directory fails before training.
        targets, missing_messages = transfer.load_target_datasets(config)
        if not targets:
            skip_reasons["transfer"] = f"transfer needs BelgiumTSC or LISA. {' '.join(missing_messages)}"
            if experiment != "all":
                raise InputError(skip_reasons["transfer"])
            names.remove("transfer")

    with work_directory.acquire_lock(config.workdir):
        run = Run(config)
        outputs = work_directory.Outputs(run)
        results = recognition.write_results(run, outputs)
        _write_report(outputs, results, skip_reasons)
        for name in names:
            # "all" resumes. Transfer always runs, because the cache key does not cover its datasets.
            if experiment == "all" and name != "transfer" and _is_finished(run, outputs, name):
                _log.info("Experiment %s is already done.", name)
                continue
            _run_experiment(run, outputs, name)
            _write_report(outputs, results, skip_reasons)

    lines = [
        f"Test accuracy on {results['dataset']}, in percent, with 95% intervals:",
        f"  kernel ELM     {intervals.format_accuracy(results['intervals']['test_accuracy'])}",
        f"  CNN's softmax  {intervals.format_accuracy(results['intervals']['softmax_accuracy'])}",
        *results["notes"],
        *(f"Skipped: {reason}" for reason in skip_reasons.values()),
        f"The model, results.json, report.md and the figures are in {config.workdir}",
    ]
    return "\n".join(lines)


def _compute_cache_key(run: Run) -> str:
    config = run.config
    return npz.compute_fingerprint(
        run.fingerprint, config.seed, config.hidden_sizes, config.elm_hidden, config.elm_seeds
    )


def _is_finished(run: Run, outputs: work_directory.Outputs, name: str) -> bool:
    """Returns whether the work directory has the results and figures of experiment `name` for this run's settings."""
    saved = outputs.read_json(f"{name}.json")
    return saved.get("key") == _compute_cache_key(run) and all(map(outputs.has_file, saved["figures"]))


def _write_report(outputs: work_directory.Outputs, results: Results, skip_reasons: dict[str, str]) -> None:
    experiment_results = {name: outputs.read_json(f"{name}.json") for name in EXPERIMENTS}
    with outputs.stage_file("report.md") as path:
        atomic.write_text(path, report.format_report(results, EXPERIMENTS, experiment_results, skip_reasons))


def _run_experiment(run: Run, outputs: work_directory.Outputs, name: str) -> None:
    _log.info("Experiment: %s", name)
    experiment = EXPERIMENTS[name]
    with run.time_stage(name):
        results = experiment.measure_results(run)
        figures = {f"{name}{suffix}.png": figure for suffix, figure in experiment.draw_figures(run, results).items()}
        for file_name, figure in figures.items():
            with outputs.stage_file(file_name) as path:
                plots.save_figure(figure, path, f"{experiment.TITLE}; trained on {run.dataset.name}")
    results |= {
        "dataset": run.dataset.name,
        "synthetic": run.dataset.synthetic,
        "figures": list(figures),
        "seconds": run.seconds[name],
        "fingerprint": run.fingerprint,
        "key": _compute_cache_key(run),
    }
    outputs.write_json(f"{name}.json", results)
