"""Fig. 5: the ELM's accuracy against its number of hidden nodes, on single- and multi-layer features."""

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments import tuning
from experiments.pipeline import Run
from experiments.reporting import intervals, markdown, plots, series
from experiments.reporting.intervals import Results
from mlf_kelm_jax import elm
from mlf_kelm_jax._base import progress

TITLE = "ELM accuracy against hidden nodes"
PAPER_REFERENCE = "Fig. 5"

# The name of each feature in the results, and its layer in `Run.get_scaled_features`.
_FEATURE_LAYERS = {"MLF": "mlf", "SLF (P6)": "P6", "SLF (dense layer)": "FC"}
# The accuracy counts as a plateau if the interval of its further gain lies below this.
_MAX_PLATEAU_GAIN = 0.005
_PAPER_ACCURACIES = {"MLF": 0.9754, "SLF (P6)": 0.9543}


def measure_results(run: Run) -> Results:
    config, test = run.config, run.dataset.test
    sizes = sorted({*config.hidden_sizes, config.elm_hidden})
    seeds = [config.seed + offset for offset in range(config.elm_seeds)]
    # For each feature: the (sizes, test images) fraction of the seeds whose prediction is correct.
    correct_fractions, curves = {}, {}
    for name, layer in _FEATURE_LAYERS.items():
        search_result = run.tune_elm(layer)
        _, train, queries = run.get_scaled_features(layer)
        gain, c = search_result.settings["gain"], search_result.settings["c"]
        is_correct_by_seed = []
        for seed in progress.make_bar(seeds, f"ELMs on {name}"):
            key = jax.random.key(seed)
            [states] = elm.fit_grid(train, run.tuning_task.targets, key=key, cs=[c], sizes=sizes, gain=gain)
            is_correct_by_seed.append(tuning.predict_elm_grid(states, queries) == test.labels)
        correct_fractions[name] = np.mean(is_correct_by_seed, axis=0)
        curves[name] = {
            "tuning": search_result._asdict(),
            "by_size": [intervals.estimate_accuracy(fractions, test.groups) for fractions in correct_fractions[name]],
            "by_seed_and_size": np.mean(is_correct_by_seed, axis=2).tolist(),
        }

    size_index = sizes.index(config.elm_hidden)
    multi_layer = correct_fractions.pop("MLF")
    return {
        "sizes": sizes,
        "seeds": seeds,
        "hidden": config.elm_hidden,
        "features": curves,
        "mlf_over": {
            name: intervals.estimate_difference(multi_layer[size_index], single_layer[size_index], test.labels)
            for name, single_layer in correct_fractions.items()
        },
        "gain_up_to_hidden": intervals.estimate_difference(multi_layer[size_index], multi_layer[0], test.labels),
        "gain_past_hidden": intervals.estimate_difference(multi_layer[-1], multi_layer[size_index], test.labels),
    }


def draw_figures(run: Run, results: Results) -> dict[str, Figure]:
    figure, [[axes]] = plots.make_grid(1, 1, 7.5, 4.6)
    for name, curve in results["features"].items():
        plots.plot_accuracy_curve(axes, results["sizes"], curve["by_size"], name)
        percentages = 100 * np.array(curve["by_seed_and_size"])
        colour = series.get_series(name).colour
        axes.fill_between(results["sizes"], percentages.min(0), percentages.max(0), color=colour, alpha=0.25)
    axes.set_xlabel("Hidden nodes L (bars: 95% interval; bands: range over seeds)")
    axes.legend()
    return {"": figure}


def format_results(results: Results) -> str:
    curves = {series.get_series(key).name: curve for key, curve in results["features"].items()}
    settings = "; ".join(
        f"{name}: {markdown.format_settings(curve['tuning']['settings'])}" for name, curve in curves.items()
    )
    rows = [
        (
            name,
            size,
            intervals.format_accuracy(curve["by_size"][size_index]),
            *(f"{100 * seed_accuracies[size_index]:.2f}" for seed_accuracies in curve["by_seed_and_size"]),
        )
        for name, curve in curves.items()
        for size_index, size in enumerate(results["sizes"])
    ]
    header = "Classifier", "L", "Mean accuracy (%)", *(f"Seed {seed}" for seed in results["seeds"])
    return (
        "An ELM, unlike the kernel ELM, has L hidden nodes with random weights, so each is fitted with several seeds. "
        "Its input is the multi-layer feature, only the CNN's last pooling layer (P6), or only the dense layer after "
        f"that. Its C and the gain of its weights are selected at L = {results['hidden']} and used for every L, which "
        f"may understate the small ELMs ({settings}).\n\n{markdown.format_table(header, rows)}"
    )


def format_claims(results: Results) -> str:
    sizes, hidden_size = results["sizes"], results["hidden"]
    accuracies = {name: curve["by_size"][sizes.index(hidden_size)] for name, curve in results["features"].items()}
    last_layer_difference = results["mlf_over"]["SLF (P6)"]
    paper_difference = _PAPER_ACCURACIES["MLF"] - _PAPER_ACCURACIES["SLF (P6)"]
    gain_below, gain_above = results["gain_up_to_hidden"], results["gain_past_hidden"]
    if hidden_size == sizes[-1]:
        plateau_conclusion = "Not tested"
    else:
        plateau_conclusion = "Holds" if gain_above["high"] < _MAX_PLATEAU_GAIN else "Not shown"

    claims_table = markdown.format_claims_table(
        (
            f"The ELM reaches {_PAPER_ACCURACIES['MLF']:.2%}",
            intervals.format_accuracy(accuracies["MLF"]),
            intervals.assess_published_accuracy(accuracies["MLF"], _PAPER_ACCURACIES["MLF"]),
        ),
        *(
            (
                f"It beats the {series.get_series(name).name}",
                intervals.format_difference(difference),
                intervals.assess_all_positive([difference]),
            )
            for name, difference in results["mlf_over"].items()
        ),
        (
            "It beats the last layer by about 2 points",
            intervals.format_difference(last_layer_difference),
            intervals.assess_published_difference(last_layer_difference, paper_difference),
        ),
        (
            "Accuracy rises with L",
            f"{intervals.format_difference(gain_below)} from {sizes[0]} to {hidden_size}",
            intervals.assess_all_positive([gain_below]),
        ),
        (
            f"It plateaus beyond L = {hidden_size} (gains under {100 * _MAX_PLATEAU_GAIN:g} points)",
            f"{intervals.format_difference(gain_above)} from {hidden_size} to {sizes[-1]}",
            plateau_conclusion,
        ),
    )
    accuracy_rows = [
        (series.get_series(name).name, intervals.format_accuracy(accuracies[name]), f"{100 * published:.2f}")
        for name, published in _PAPER_ACCURACIES.items()
    ]
    accuracy_table = markdown.format_table(("Classifier", f"Here, L = {hidden_size}", "Paper, L = 8000"), accuracy_rows)
    return f"{accuracy_table}\n\n{claims_table}"
