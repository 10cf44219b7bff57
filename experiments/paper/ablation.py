"""An ablation of the layers and the pooling grids, and accuracy by sign size. The paper has no such experiment."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from experiments import tuning
from experiments.pipeline import Run, ScaledFeatures
from experiments.reporting import intervals, markdown, plots
from experiments.reporting.intervals import Results
from mlf_kelm_jax import kelm, pooling
from mlf_kelm_jax._base import progress
from mlf_kelm_jax.data.dataset import Split

TITLE = "Ablation of layers and pooling grids"
PAPER_REFERENCE = "reasons for its feature"

_LAYERS = ("P2", "P4", "P6")
_FULL_FEATURE = "P2 + P4 + P6"
_GRID_VARIANTS = {f"{scale}×{scale} only": scale for scale in pooling.SCALES}
# The variants that are also reported by sign size.
_SIZE_VARIANTS = (_FULL_FEATURE, "P6", *_GRID_VARIANTS)
# The boundaries between the bins of sign size, in pixels.
_SIZE_BIN_EDGES = (25, 35, 50, 75)


def make_column_mask(widths: Sequence[int], layers: Sequence[str], scales: Sequence[int]) -> np.ndarray:
    """Returns the mask of the multi-layer feature's columns that come from `layers` and the pooling grids `scales`."""
    return np.concatenate(
        [
            np.full(width * scale**2, layer in layers and scale in scales)
            for layer, width in zip(_LAYERS, widths, strict=True)
            for scale in pooling.SCALES
        ]
    )


def measure_results(run: Run) -> Results:
    test, full_features, widths = run.dataset.test, run.get_scaled_features(), run.network.widths
    layer_subsets = [layers for count in (1, 2) for layers in itertools.combinations(_LAYERS, count)]
    masks = {" + ".join(layers): make_column_mask(widths, layers, pooling.SCALES) for layers in layer_subsets}
    masks |= {name: make_column_mask(widths, _LAYERS, [scale]) for name, scale in _GRID_VARIANTS.items()}

    is_correct: dict[str, np.ndarray] = {}
    variants: Results = {}
    if run.has_paper_classifier:
        is_correct[_FULL_FEATURE] = run.test_scores.argmax(1) == test.labels
        variants[_FULL_FEATURE] = {"dimension": run.feature_dimension, "tuning": run.trials[0]._asdict()}
    else:  # The baseline is the paper's kernel ELM on the full feature, so it is fitted like the other variants.
        masks = {_FULL_FEATURE: np.ones(run.feature_dimension, bool)} | masks
    for name, mask in progress.make_bar(masks.items(), "Ablations"):
        # Uniform scaling keeps the columns' relative scales, and restores the norm that the grid of γ assumes.
        _, train, queries = ScaledFeatures.from_unscaled(
            full_features.train.compress(mask, 1), full_features.test.compress(mask, 1), "uniform"
        )
        state, best_trial = tuning.fit_kelm(run.tuning_task, train)
        is_correct[name] = np.asarray(kelm.predict(state, queries)) == test.labels
        variants[name] = {"dimension": train.shape[1], "tuning": best_trial._asdict()}
    for name, variant in variants.items():
        variant["test"] = intervals.estimate_accuracy(is_correct[name], test.groups)
        variant["whole_over"] = intervals.estimate_difference(is_correct[_FULL_FEATURE], is_correct[name], test.labels)
    return {"variants": variants, **_measure_by_sign_size(test, is_correct)}


def draw_figures(run: Run, results: Results) -> dict[str, Figure]:
    figure, [[variant_axes, size_axes]] = plots.make_grid(1, 2, 12, 4.4)
    accuracies = {name: variant["test"] for name, variant in results["variants"].items()}
    plots.plot_accuracy_intervals(variant_axes, accuracies, by_series=True)
    by_size = results["by_size"]
    for name in _SIZE_VARIANTS:
        plots.plot_accuracy_curve(size_axes, list(by_size), [size_bin[name] for size_bin in by_size.values()], name)
    size_axes.set_xlabel("Longer side of the sign (pixels)")
    size_axes.legend()
    return {"": figure}


def format_results(results: Results) -> str:
    variant_rows = [
        (
            name,
            variant["dimension"],
            f"{variant['tuning']['gamma']:g}",
            f"{variant['tuning']['c']:g}",
            intervals.format_accuracy(variant["test"]),
            "" if name == _FULL_FEATURE else intervals.format_difference(variant["whole_over"]),
        )
        for name, variant in results["variants"].items()
    ]
    size_rows = [
        (name, size_bin[_FULL_FEATURE]["n"], *map(intervals.format_accuracy, size_bin.values()))
        for name, size_bin in results["by_size"].items()
    ]
    blocks = [
        "Each row is a kernel ELM on a subset of the feature, with γ and C selected separately, fitted on every "
        "training image. Layer rows use all three pooling grids, and grid rows use all three layers.",
        markdown.format_table(
            ("Features", "Dimension", "γ", "C", "Accuracy (%)", "Full feature minus this"), variant_rows
        ),
        "Every image is resized before the CNN, so a sign's size changes its detail, not its extent in the maps.",
        markdown.format_table(("Sign size (pixels)", "Images", *_SIZE_VARIANTS), size_rows),
    ]
    return "\n\n".join(blocks)


def format_claims(results: Results) -> str:
    def assess_claim(claim: str, differences: dict[str, Results]) -> tuple[str, str, str]:
        closest = min(differences, key=lambda name: differences[name]["difference"])
        measurement = f"{intervals.format_difference(differences[closest])} over {closest}"
        return claim, measurement, intervals.assess_all_positive(differences.values())

    differences = {name: variant["whole_over"] for name, variant in results["variants"].items()}
    return markdown.format_claims_table(
        assess_claim("Three layers beat any one", {name: differences[name] for name in _LAYERS}),
        assess_claim("Three pooling grids beat any one", {name: differences[name] for name in _GRID_VARIANTS}),
        assess_claim("They help on the smallest and largest signs", results["whole_over_grid_at_extreme_sizes"]),
    )


def _measure_by_sign_size(test: Split, is_correct: dict[str, np.ndarray]) -> Results:
    """Returns the accuracy in each size bin, and the full feature's gain over each grid in the first and last bins."""
    bin_indices = np.digitize(test.sizes, _SIZE_BIN_EDGES)
    inner_names = (f"{low} to {high - 1}" for low, high in itertools.pairwise(_SIZE_BIN_EDGES))
    bin_names = [f"under {_SIZE_BIN_EDGES[0]}", *inner_names, f"{_SIZE_BIN_EDGES[-1]} or more"]
    by_size = {}
    for bin_index in np.unique(bin_indices):
        in_bin = bin_indices == bin_index
        by_size[bin_names[bin_index]] = {
            name: intervals.estimate_accuracy(is_correct[name][in_bin], test.groups[in_bin]) for name in _SIZE_VARIANTS
        }

    is_extreme = (bin_indices == bin_indices.min()) | (bin_indices == bin_indices.max())
    extreme_differences = {
        name: intervals.estimate_difference(
            is_correct[_FULL_FEATURE][is_extreme], is_correct[name][is_extreme], test.labels[is_extreme]
        )
        for name in _GRID_VARIANTS
    }
    return {"by_size": by_size, "whole_over_grid_at_extreme_sizes": extreme_differences}
