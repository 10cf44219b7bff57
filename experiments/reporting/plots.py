"""Plotting functions that several experiments share.

Text that may contain a user's class names has `parse_math` off, since Matplotlib reads dollar signs as mathtext.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.reporting import intervals, series
from mlf_kelm_jax._io import atomic, terminal
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.data.dataset import ImageFormat

# A longer class name is shortened to this many characters in a figure.
_MAX_LABEL_LENGTH = 34


def make_grid(
    row_count: int, column_count: int, width: float, height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Returns a figure of `width` × `height` inches, and its (row_count, column_count) axes."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def make_gallery(
    row_count: int, column_count: int, cell_inches: float, caption_lines: int = 1
) -> tuple[Figure, np.ndarray]:
    """Returns a figure and its square axes for images. The layout is fixed, since constrained layout takes seconds."""
    title_inches = 0.4
    caption_inches = 0.1 + 0.14 * caption_lines
    height = title_inches + row_count * (cell_inches + caption_inches)
    figure = Figure((1.1 * column_count * cell_inches, height))
    spacing = {
        "left": 0,
        "right": 1,
        "bottom": 0,
        "top": 1 - (title_inches + caption_inches) / height,
        "hspace": caption_inches / cell_inches,
        "wspace": 0.1,
    }
    cells = figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=spacing)
    for axes in cells.flat:
        axes.set_axis_off()
    return figure, cells


def save_figure(figure: Figure, path: Path, title: str) -> None:
    """Adds `title` to `figure`, and writes it atomically as a PNG file."""
    figure.suptitle(terminal.escape_controls(title), fontsize=11, parse_math=False)
    with atomic.atomic_write(path) as file, warnings.catch_warnings():
        # Matplotlib warns for each character that its font lacks. The report's tables show those names in full.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format="png", dpi=110, bbox_inches="tight")


def format_label(name: str) -> str:
    """Returns `name` with control characters escaped, and with its middle elided if it is too long for a figure."""
    name = terminal.escape_controls(name)
    if len(name) <= _MAX_LABEL_LENGTH:
        return name
    half_length = _MAX_LABEL_LENGTH // 2
    return f"{name[: half_length - 1]}…{name[-half_length:]}"


def show_image(axes: Axes, image: np.ndarray, caption: str = "") -> None:
    """Shows an (h, w, c) image, uint8 or float in [0, 1], without normalising its brightness."""
    axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=255 if image.dtype == np.uint8 else 1)
    axes.set_title(caption, fontsize=8, y=1, parse_math=False)


def plot_accuracy_intervals(axes: Axes, accuracies: dict[str, intervals.Results], *, by_series: bool = False) -> None:
    """Plots one accuracy per row, with its interval.

    With `by_series`, each key selects the name and colour of a series. Otherwise the keys are the rows' names, and all
    rows have the kernel ELM's colour.
    """
    row_series = [series.get_series(key) if by_series else series.KERNEL_ELM._replace(name=key) for key in accuracies]
    for index, (row, accuracy) in enumerate(zip(row_series, accuracies.values(), strict=True)):
        error_bars = intervals.compute_error_bars([accuracy])
        axes.errorbar([100 * accuracy["accuracy"]], [index], xerr=error_bars, fmt="o", capsize=3, color=row.colour)
    row_names = [terminal.escape_controls(row.name) for row in row_series]
    axes.set_yticks(range(len(row_names)), row_names, parse_math=False)
    axes.set(xlabel="Accuracy (%)", ylim=(len(accuracies) - 0.5, -0.5))
    axes.grid(alpha=0.3)


def plot_accuracy_curve(axes: Axes, x: Sequence[Any], accuracies: Sequence[intervals.Results], series_key: str) -> None:
    """Plots `accuracies` against `x` with their intervals, in the name and colour of one series."""
    percentages = [100 * accuracy["accuracy"] for accuracy in accuracies]
    error_bars = intervals.compute_error_bars(accuracies)
    name, colour = series.get_series(series_key)
    axes.errorbar(x, percentages, error_bars, label=name, color=colour, marker="o", markersize=4, capsize=2)
    axes.set_ylabel("Accuracy (%)")
    axes.grid(alpha=0.3)


def make_synthetic_sign(image_format: ImageFormat) -> np.ndarray:
    """Returns a synthetic speed limit sign on grey, for figures that may not contain an image from a dataset."""
    sign = synthetic.draw(synthetic.CLASS_NAMES.index("Speed limit 50"))
    canvas = sign.copy()
    canvas.paste("#808080", (0, 0, *sign.size))
    canvas.alpha_composite(sign)
    return image_io.resize_to_format(canvas, image_format, sign.getbbox())
