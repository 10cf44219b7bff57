"""Table 3: the kernel ELM, the ELM, softmax regression and the SVM on the same multi-layer features."""

import functools
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments import cold_start, tuning
from experiments.paper import softmax, svm
from experiments.pipeline import Run
from experiments.reporting import intervals, markdown, plots, series
from experiments.reporting.intervals import Results
from mlf_kelm_jax import elm, features, kelm

TITLE = "Classifiers on the same features"
PAPER_REFERENCE = "Table 3"

# The grid of the kernel ELM and the SVM. Every classifier gets twelve candidates, as the ELM does in `tuning`.
_GAMMAS = (0.1, 0.3, 1.0)
_CS = (1.0, 10.0, 100.0, 1000.0)
# The grid of softmax regression's inverse L2 penalty.
_SOFTMAX_CS = tuple(np.logspace(-0.5, 5, 12).round(2).tolist())
# The latency is the median over this many single-image calls.
_LATENCY_IMAGE_COUNT = 50
# The paper's test accuracy for the kernel ELM.
_PAPER_ACCURACY = 0.9793
_KERNEL_ELM = "Kernel ELM"
_log = logging.getLogger(__name__)


class _Classifier(NamedTuple):
    tune: Callable[[], tuning.SearchResult]
    fit: Callable[..., Any]  # (features, targets, **settings) -> model
    predict: Callable[[Any, np.ndarray], Any]  # (model, queries) -> labels


def measure_results(run: Run) -> Results:
    test = run.dataset.test
    _, train, queries = run.get_scaled_features()
    methods, is_correct = {}, {}
    for name, classifier in _make_classifiers(run).items():
        _log.info("Tuning and fitting: %s", name)
        search_result = classifier.tune()
        with cold_start.bypass_compilation_caches():
            start_time = time.perf_counter()
            model = jax.block_until_ready(classifier.fit(train, run.tuning_task.targets, **search_result.settings))
            training_seconds = time.perf_counter() - start_time
        is_correct[name] = np.asarray(classifier.predict(model, queries)) == test.labels
        recognition_ms, classifier_ms = _measure_latency(run, classifier, model)
        methods[name] = {
            "test": intervals.estimate_accuracy(is_correct[name], test.groups),
            "tuning": search_result._asdict(),
            "training_seconds": training_seconds,
            "recognition_ms": recognition_ms,
            "classifier_ms": classifier_ms,
        }
        if isinstance(model, softmax.Model):
            methods[name]["steps"] = int(model.steps)
        del model  # Frees its memory before the next fit.
    differences = {
        name: intervals.estimate_difference(is_correct[_KERNEL_ELM], is_correct[name], test.labels)
        for name in is_correct
        if name != _KERNEL_ELM
    }
    return {
        "methods": methods,
        "kernel_elm_over": differences,
        "tuning_rows": len(run.tuning_task.search_indices),
        "n_train": len(train),
        "hidden": run.config.elm_hidden,
    }


def draw_figures(run: Run, results: Results) -> dict[str, Figure]:
    methods = results["methods"]
    figure, [[accuracy_axes, *time_axes]] = plots.make_grid(1, 3, 11, 3, sharey=True)
    accuracies = {name: method["test"] for name, method in methods.items()}
    plots.plot_accuracy_intervals(accuracy_axes, accuracies, by_series=True)
    colours = [series.get_series(name).colour for name in methods]
    axis_labels = {"training_seconds": "Training (s)", "recognition_ms": "One image, pixels to label (ms)"}
    for axes, (key, axis_label) in zip(time_axes, axis_labels.items(), strict=True):
        bars = axes.barh(range(len(methods)), [method[key] for method in methods.values()], color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set_xlabel(axis_label)
        axes.margins(x=0.15)
    return {"": figure}


def format_results(results: Results) -> str:
    methods, differences = results["methods"], results["kernel_elm_over"]
    setting_headers = {"gamma": "γ", "gain": "Gain", "c": "C"}
    time_headers = {
        "training_seconds": "Training (s)",
        "recognition_ms": "Image (ms)",
        "classifier_ms": "Classifier (ms)",
    }
    header = "Classifier", *setting_headers.values(), "Accuracy (%)", "Kernel ELM minus this", *time_headers.values()
    rows = []
    for name, method in methods.items():
        settings = method["tuning"]["settings"]
        rows.append(
            (
                series.get_series(name).name,
                *(f"{settings[key]:g}" if key in settings else "" for key in setting_headers),
                intervals.format_accuracy(method["test"]),
                intervals.format_difference(differences[name]) if name in differences else "",
                *(f"{method[key]:.1f}" for key in time_headers),
            )
        )
    return (
        f"Each classifier tries {methods[_KERNEL_ELM]['tuning']['candidates']} settings, fitted on the same "
        f"{results['tuning_rows']:,} images and scored on the validation images. Training time is the final fit on "
        f"all {results['n_train']:,}, including compilation. Image time runs from decoded pixels through the CNN to "
        f"the label, as a median of up to {_LATENCY_IMAGE_COUNT}; classifier time is the part after the features.\n\n"
        "The kernel ELM's grid is smaller here than in the main run, so its settings can differ. The ELM has "
        f"{results['hidden']:,} hidden nodes with random weights, whose scale is the gain. Softmax regression is a "
        f"linear classifier, and stopped after {methods['Softmax']['steps']} of at most {softmax.MAX_STEPS} L-BFGS "
        "steps. The support vector machine (SVM) is scikit-learn's `SVC`, fitted for each pair of classes on a "
        f"precomputed kernel; it always runs on the CPU.\n\n{markdown.format_table(header, rows)}"
    )


def format_claims(results: Results) -> str:
    methods, differences = results["methods"], results["kernel_elm_over"]

    def assess_fastest(claim: str, time_key: str) -> tuple[str, str, str]:
        fastest = min(methods, key=lambda name: methods[name][time_key])
        return claim, f"Fastest: {series.get_series(fastest).name}", intervals.assess_condition(fastest == _KERNEL_ELM)

    accuracy = methods[_KERNEL_ELM]["test"]
    positive_count = sum(difference["difference"] > 0 for difference in differences.values())
    table = markdown.format_claims_table(
        (
            f"The kernel ELM reaches {_PAPER_ACCURACY:.2%}",
            intervals.format_accuracy(accuracy),
            intervals.assess_published_accuracy(accuracy, _PAPER_ACCURACY),
        ),
        (
            "It is the most accurate",
            f"Ahead of {positive_count} of {len(differences)}",
            intervals.assess_all_positive(differences.values()),
        ),
        assess_fastest("It trains fastest", "training_seconds"),
        assess_fastest("It recognises fastest", "classifier_ms"),
    )
    return f"The paper's kernel ELM takes 5.83 ms per image, on a GTX 1060.\n\n{table}"


def _measure_latency(run: Run, classifier: _Classifier, model: Any) -> tuple[float, float]:
    """Returns the median milliseconds for one image: from pixels to label, and from features to label."""
    scaler = run.get_scaled_features().scaler
    durations = []
    for image in run.dataset.test.images[: _LATENCY_IMAGE_COUNT + 1]:
        start_time = time.perf_counter()
        query = features.scale(scaler, run.extract_layers(image[None], "mlf")["mlf"])
        classifier_start_time = time.perf_counter()
        np.asarray(classifier.predict(model, query))
        end_time = time.perf_counter()
        durations.append((end_time - start_time, end_time - classifier_start_time))
    recognition_ms, classifier_ms = 1000 * np.median(durations[1:], axis=0)  # The first call compiles.
    return recognition_ms, classifier_ms


def _make_classifiers(run: Run) -> dict[str, _Classifier]:
    task, train, config = run.tuning_task, run.get_scaled_features().train, run.config

    def tune_kelm() -> tuning.SearchResult:
        trials = tuning.search_kelm(task, train, _GAMMAS, _CS)
        return tuning.SearchResult({"gamma": trials[0].gamma, "c": trials[0].c}, trials[0].accuracy, len(trials))

    def make_grid_searched(
        fit: Callable[..., Any], predict: Callable[..., Any], grid: list[dict[str, float]]
    ) -> _Classifier:
        """Returns a classifier that is tuned with one fit per element of `grid`."""

        def tune() -> tuning.SearchResult:
            search_features, search_targets = train[task.search_indices], task.targets[task.search_indices]
            validation_features = train[task.validation_mask]
            candidates = (
                (settings, predict(fit(search_features, search_targets, **settings), validation_features))
                for settings in grid
            )
            return tuning.select_best_candidate(task, candidates)

        return _Classifier(tune, fit, predict)

    fit_kelm = functools.partial(kelm.fit, solver=config.recipe.solver)
    fit_elm = functools.partial(elm.fit, key=jax.random.key(config.seed), hidden=config.elm_hidden)
    svm_grid = [{"gamma": gamma, "c": c} for gamma, c in itertools.product(_GAMMAS, _CS)]
    return {
        _KERNEL_ELM: _Classifier(tune_kelm, fit_kelm, kelm.predict),
        f"ELM, L = {config.elm_hidden}": _Classifier(functools.partial(run.tune_elm, "mlf"), fit_elm, elm.predict),
        "Softmax": make_grid_searched(softmax.fit, softmax.predict, [{"c": c} for c in _SOFTMAX_CS]),
        "SVM": make_grid_searched(svm.fit, svm.predict, svm_grid),
    }
