"""The errors on the test split: the confusion matrix, and the misclassified images."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from experiments.reporting import plots
from experiments.reporting.intervals import Results
from mlf_kelm_jax.data.dataset import Split

# With more classes than this, the matrix shows only the most confused ones, so that their names stay legible.
_MAX_PLOTTED_CLASSES = 70
# Only this many cells show their count. Each text is slow to draw, and an inaccurate model has thousands.
_MAX_ANNOTATED_CELLS = 300
# The exponent of the colour scale. A value below 1 makes rare confusions visible.
_COLOUR_GAMMA = 0.35
# A cell with a larger fraction of its true class is dark, so its count is drawn in white.
_DARK_CELL_FRACTION = 0.25
# The length of "commonest_confusions" in results.json.
_MAX_LISTED_PAIRS = 10
# The number of images in mistakes.png.
_MAX_GALLERY_IMAGES = 24
_GALLERY_COLUMNS = 6


def list_top_confusions(counts: np.ndarray, class_names: Sequence[str]) -> list[Results]:
    """Returns the pairs of a true and a predicted class with the most errors in the confusion matrix `counts`."""
    pairs = sorted(zip(*np.nonzero(_zero_diagonal(counts)), strict=True), key=lambda pair: -counts[pair])
    return [
        {
            "true": class_names[true_label],
            "read_as": class_names[predicted_label],
            "images": int(counts[true_label, predicted_label]),
            "of": int(counts[true_label].sum()),
        }
        for true_label, predicted_label in pairs[:_MAX_LISTED_PAIRS]
    ]


def draw_matrix(counts: np.ndarray, class_names: Sequence[str]) -> Figure:
    """Draws the confusion matrix `counts`, normalised by row, with the error counts as text."""
    error_counts = _zero_diagonal(counts)
    errors_per_class = error_counts.sum(0) + error_counts.sum(1)
    plotted_labels = np.sort(np.argsort(-errors_per_class, kind="stable")[:_MAX_PLOTTED_CLASSES])
    plotted_cells = np.ix_(plotted_labels, plotted_labels)
    fractions = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[plotted_cells]
    error_counts = error_counts[plotted_cells]

    size_inches = 4.5 + 0.17 * len(plotted_labels)
    figure, [[axes]] = plots.make_grid(1, 1, size_inches + 1, size_inches)
    heatmap = axes.imshow(fractions, cmap="Blues", norm=PowerNorm(_COLOUR_GAMMA, 0, 1))
    ticks = [0, 0.01, 0.05, 0.2, 0.5, 1]
    figure.colorbar(heatmap, label="Fraction of the true class", ticks=ticks, format="{x:.0%}", shrink=0.7)
    tick_labels = [plots.format_label(class_names[label]) for label in plotted_labels]
    axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(tick_labels)), tick_labels, fontsize=8, parse_math=False)
    axes.set(xlabel="Predicted class", ylabel="True class")
    if len(plotted_labels) < len(class_names):
        axes.set_title(f"The {len(plotted_labels)} most confused of {len(class_names)} classes", fontsize=9)

    error_cells = sorted(np.argwhere(error_counts), key=lambda cell: -error_counts[tuple(cell)])
    for row, column in error_cells[:_MAX_ANNOTATED_CELLS]:
        colour = "white" if fractions[row, column] > _DARK_CELL_FRACTION else "black"
        axes.text(column, row, error_counts[row, column], ha="center", va="center", fontsize=7, color=colour)
    return figure


def draw_misclassified(test: Split, scores: np.ndarray, class_names: Sequence[str]) -> Figure:
    """Draws the misclassified images with the largest margin between the predicted and the true class's score."""
    predictions = scores.argmax(1)
    margins = scores.max(1) - scores[np.arange(len(scores)), test.labels]
    order = np.argsort(-margins, kind="stable")
    indices = order[(predictions != test.labels)[order]][:_MAX_GALLERY_IMAGES]
    if not len(indices):
        figure = Figure((6, 1), layout="constrained")
        figure.text(0.5, 0.3, "No test image was misclassified.", ha="center")
        return figure

    row_count = math.ceil(len(indices) / _GALLERY_COLUMNS)
    figure, cells = plots.make_gallery(row_count, min(len(indices), _GALLERY_COLUMNS), 2.1, caption_lines=3)
    for axes, index in zip(cells.flat, indices, strict=False):
        true_name = plots.format_label(class_names[test.labels[index]])
        predicted_name = plots.format_label(class_names[predictions[index]])
        # Many misclassified images are nearly black, so each is stretched to the full range.
        image = test.images[index] - test.images[index].min()
        plots.show_image(axes, image / max(image.max(), 1), f"Image {index}\n{true_name}\nas {predicted_name}")
    return figure


def _zero_diagonal(counts: np.ndarray) -> np.ndarray:
    return counts - np.diag(counts.diagonal())
