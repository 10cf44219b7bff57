"""Fig. 4: the feature maps of one sign in every layer."""

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.pipeline import Run
from experiments.reporting import markdown, plots
from experiments.reporting.intervals import Results
from mlf_kelm_jax import features

TITLE = "Feature maps"
PAPER_REFERENCE = "Fig. 4"

# Each convolution is followed by its pooling layer.
_LAYERS = ("C1", "P2", "C3", "P4", "C5", "P6")
# The number of channels that the figure shows for each layer.
_PLOTTED_CHANNELS = 10
# The test image is at least as large as this quantile of its class, so that it has visible detail.
_MIN_SIZE_QUANTILE = 0.9


def measure_results(run: Run) -> Results:
    test = run.dataset.test
    in_largest_class = test.labels == np.bincount(test.labels).argmax()
    min_size = np.quantile(test.sizes[in_largest_class], _MIN_SIZE_QUANTILE)
    candidate_indices = np.flatnonzero(in_largest_class & (test.sizes >= min_size))
    index = int(np.random.default_rng(run.config.seed).choice(candidate_indices))
    layers = {
        name: {"shape": maps.shape, "mean_absolute_value": float(np.abs(maps).mean())}
        for name, maps in _compute_feature_maps(run, test.images[index]).items()
    }
    return {"test_image": index, "class": run.dataset.class_names[test.labels[index]], "layers": layers}


def draw_figures(run: Run, results: Results) -> dict[str, Figure]:
    index = results["test_image"]
    return {
        "": _draw_feature_maps(run, run.dataset.test.images[index], f"Test image {index}"),
        "_drawn": _draw_feature_maps(run, plots.make_synthetic_sign(run.config.image_format), "Synthetic sign"),
    }


def format_results(results: Results) -> str:
    rows = [(name, *layer["shape"]) for name, layer in results["layers"].items()]
    return (
        f"Test image {results['test_image']} ({markdown.escape(results['class'])}) and a synthetic sign, with the "
        f"{_PLOTTED_CHANNELS} highest-variance channels of each stage. A C layer is a convolution, and a P layer is "
        f"the pooling after it.\n\n{markdown.format_table(('Layer', 'Height', 'Width', 'Channels'), rows)}"
    )


def format_claims(results: Results) -> str:
    return "Its claim, that early maps show edges and texture and deep ones are abstract, needs visual inspection."


def _compute_feature_maps(run: Run, image: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the (height, width, channels) activations of each of `_LAYERS` for one image."""

    @jax.jit
    def collect_activations(variables: features.Variables, batch: jax.Array) -> dict[str, jax.Array]:
        _, convolution_outputs = features.sown(run.network, variables, batch, "layers")
        _, pooling_outputs = features.sown(run.network, variables, batch, "intermediates")
        return convolution_outputs | pooling_outputs

    activations = collect_activations(run.trained.variables, image[None])
    return {name: np.asarray(activations[name][0]) for name in _LAYERS}


def _draw_feature_maps(run: Run, image: np.ndarray, caption: str) -> Figure:
    maps = _compute_feature_maps(run, image)
    figure, cells = plots.make_gallery(len(_LAYERS), _PLOTTED_CHANNELS + 1, 0.9)
    plots.show_image(cells[0, 0], image, caption)
    for index, name in enumerate(_LAYERS):
        # A pooling layer shows the same channels as the convolution before it.
        convolution_name = _LAYERS[index // 2 * 2]
        channels = np.argsort(-maps[convolution_name].std((0, 1)))[:_PLOTTED_CHANNELS]
        for axes, channel in zip(cells[index, 1:], channels, strict=False):
            axes.imshow(maps[name][..., channel], cmap="gray")
            axes.set_title(f"{name} map {channel}", fontsize=8, y=1)
    return figure
