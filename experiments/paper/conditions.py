"""Fig. 6 and Table 2: single- against multi-layer features in poor light, occlusion and motion blur."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from experiments.pipeline import Run
from experiments.reporting import intervals, markdown, plots, series
from experiments.reporting.intervals import Results
from mlf_kelm_jax import augment, elm, features, kelm
from mlf_kelm_jax._base import progress
from mlf_kelm_jax._pixels import contrast

TITLE = "Poor light, occlusion and motion blur"
PAPER_REFERENCE = "Fig. 6 and Table 2"

# The three severities of each corruption, in the units of `_AXIS_LABELS`.
STRENGTHS = {"poor_light": (1.0, 2.0, 3.0), "occlusion": (0.05, 0.1, 0.2), "motion_blur": (0.1, 0.2, 0.3)}
_AXIS_LABELS = {
    "poor_light": "Poor light: stops darker",
    "occlusion": "Occlusion: fraction of the area",
    "motion_blur": "Motion blur: fraction of the width",
}
_CORRUPTION_CASES = [(name, strength) for name, strengths in STRENGTHS.items() for strength in strengths]
# The number of images in the darkest and in the most blurred subset, as in each of the paper's conditions.
_SUBSET_SIZE = 100
# The number of images per row of conditions_examples.png.
_EXAMPLE_COUNT = 8
# The accuracy that the paper says its ELM exceeds in most conditions.
_PAPER_MIN_ACCURACY = 0.95
_SINGLE_LAYER_ELM = "ELM, SLF"
_MULTI_LAYER_ELM = "ELM, MLF"


def select_hard_subsets(images: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the indices of the darkest images, and of those with the lowest Laplacian variance for their contrast."""
    grey = images.mean(3, dtype=np.float32)
    laplacian = np.diff(grey, 2, axis=1)[:, :, 1:-1] + np.diff(grey, 2, axis=2)[:, 1:-1]
    statistics = {
        "darkest": grey.mean((1, 2)),
        "most blurred": laplacian.var((1, 2)) / (grey.var((1, 2)) + 1),
    }
    return {name: np.argsort(values, kind="stable")[:_SUBSET_SIZE] for name, values in statistics.items()}


def corrupt_images(images: np.ndarray, name: str, strength: float, seed: int) -> np.ndarray:
    """Applies `augment.CORRUPTIONS[name]` to uint8 `images`, and returns floats in [0, 1]."""
    apply_corruption = jax.jit(augment.CORRUPTIONS[name])
    return np.asarray(apply_corruption(jax.random.key(seed), contrast.to_unit_range(jnp.asarray(images)), strength))


def measure_results(run: Run) -> Results:
    test = run.dataset.test
    evaluate_images = _make_evaluator(run)

    def summarise_methods(is_correct: dict[str, np.ndarray], indices: np.ndarray | slice = slice(None)) -> Results:
        subset = {name: mask[indices] for name, mask in is_correct.items()}
        labels, groups = test.labels[indices], test.groups[indices]
        return {
            "methods": {name: intervals.estimate_accuracy(mask, groups) for name, mask in subset.items()},
            "mlf_over_slf": intervals.estimate_difference(subset[_MULTI_LAYER_ELM], subset[_SINGLE_LAYER_ELM], labels),
            "classes": len(np.unique(labels)),
        }

    is_correct_on_clean = evaluate_images(test.images)
    corrupted: dict[str, list[Results]] = {name: [] for name in STRENGTHS}
    for name, strength in progress.make_bar(_CORRUPTION_CASES, "Corruptions"):
        is_correct = evaluate_images(corrupt_images(test.images, name, strength, run.config.seed))
        corrupted[name].append({"strength": strength, **summarise_methods(is_correct)})
    subsets = {
        name: {"test_images": indices.tolist(), **summarise_methods(is_correct_on_clean, indices)}
        for name, indices in select_hard_subsets(test.images).items()
    }
    return {"clean": summarise_methods(is_correct_on_clean), "real": subsets, "corrupted": corrupted}


def draw_figures(run: Run, results: Results) -> dict[str, Figure]:
    return {
        "": _draw_accuracy_curves(results),
        "_examples": _draw_test_examples(run, results),
        "_drawn": _draw_synthetic_examples(run),
    }


def format_results(results: Results) -> str:
    conditions = {"Clean": results["clean"]} | _name_subset_results(results) | _name_corruption_results(results)
    rows = [
        (
            name,
            *map(intervals.format_accuracy, condition["methods"].values()),
            intervals.format_difference(condition["mlf_over_slf"]),
        )
        for name, condition in conditions.items()
    ]
    method_names = [series.get_series(key).name for key in results["clean"]["methods"]]
    header = "Condition", *method_names, "ELM minus last layer only"
    return (
        "Accuracy in percent on hard images. The ELM's input is the multi-layer feature, or only the CNN's last "
        "pooling layer. The darkest test images have the lowest mean brightness. The most blurred have the lowest "
        "variance of the Laplacian relative to their pixel variance, which selects small and defocused signs as well "
        "as moving ones. Both subsets may show only a few physical signs, which makes their intervals too narrow. No "
        "statistic selects occluded signs. The other rows corrupt the full test split, after resizing, with the run's "
        "seed. The ELMs are fitted on clean images, and the kernel ELM also on the augmented samples of `--views`."
        f"\n\n{markdown.format_table(header, rows)}"
    )


def format_claims(results: Results) -> str:
    subsets, corruptions = _name_subset_results(results), _name_corruption_results(results)

    def get_accuracy(condition: Results) -> float:
        return condition["methods"][_MULTI_LAYER_ELM]["accuracy"]

    def assess_multi_layer_gain(description: str, conditions: Results) -> tuple[str, str, str]:
        differences = [condition["mlf_over_slf"] for condition in conditions.values()]
        positive_count = sum(difference["difference"] > 0 for difference in differences)
        return (
            f"Three layers beat the last alone ({description})",
            f"Ahead in {positive_count} of {len(differences)}",
            intervals.assess_all_positive(differences),
        )

    accuracies = [get_accuracy(condition) for condition in (subsets | corruptions).values()]
    above_count = sum(accuracy > _PAPER_MIN_ACCURACY for accuracy in accuracies)
    middle_accuracies = {name: get_accuracy(levels[1]) for name, levels in results["corrupted"].items()}
    worst_corruption = min(middle_accuracies, key=lambda name: middle_accuracies[name])
    table = markdown.format_claims_table(
        assess_multi_layer_gain("selected images", subsets),
        assess_multi_layer_gain("corruptions", corruptions),
        (
            f"The ELM is mostly above {_PAPER_MIN_ACCURACY:.0%}",
            f"Above in {above_count} of {len(accuracies)}",
            intervals.assess_condition(above_count > len(accuracies) / 2),
        ),
        (
            "Occlusion is the worst",
            f"At the middle strengths, {worst_corruption.replace('_', ' ')} is",
            f"{intervals.assess_condition(worst_corruption == 'occlusion')} at these strengths",
        ),
    )
    return f"The paper's 300 images are not published, so its claims are tested on those above.\n\n{table}"


def _name_subset_results(results: Results) -> Results:
    """Returns the results on the hard subsets, by their names in the report."""
    return {
        f"{len(subset['test_images'])} {name}, in {subset['classes']} classes": subset
        for name, subset in results["real"].items()
    }


def _name_corruption_results(results: Results) -> Results:
    """Returns the results under each corruption and strength, by their names in the report."""
    return {
        f"{_AXIS_LABELS[name]} {level['strength']:g}": level
        for name, levels in results["corrupted"].items()
        for level in levels
    }


def _draw_accuracy_curves(results: Results) -> Figure:
    figure, [panels] = plots.make_grid(1, len(STRENGTHS), 12, 4, sharey=True)
    for axes, (name, levels) in zip(panels, results["corrupted"].items(), strict=True):
        strengths = [0, *(level["strength"] for level in levels)]
        for method in results["clean"]["methods"]:
            accuracies = [level["methods"][method] for level in (results["clean"], *levels)]
            plots.plot_accuracy_curve(axes, strengths, accuracies, method)
        axes.set_xlabel(_AXIS_LABELS[name])
    panels[0].legend()
    return figure


def _draw_test_examples(run: Run, results: Results) -> Figure:
    """Draws one row of test images per hard subset, and one per corruption at its middle strength."""
    images, seed = run.dataset.test.images, run.config.seed
    stride = _SUBSET_SIZE // _EXAMPLE_COUNT
    examples = {name: images[subset["test_images"]][::stride] for name, subset in results["real"].items()}
    sample = images[np.random.default_rng(seed).choice(len(images), _EXAMPLE_COUNT)]
    for name, (_, middle_strength, _) in STRENGTHS.items():
        examples[f"{name} {middle_strength:g}"] = corrupt_images(sample, name, middle_strength, seed)

    figure, cells = plots.make_gallery(len(examples), _EXAMPLE_COUNT, 1.25)
    for row_axes, (name, row_images) in zip(cells, examples.items(), strict=True):
        for axes, image in zip(row_axes, np.resize(row_images, sample.shape), strict=True):
            plots.show_image(axes, image, name.replace("_", " "))
    return figure


def _draw_synthetic_examples(run: Run) -> Figure:
    """Draws one synthetic sign under every corruption and strength."""
    sign = plots.make_synthetic_sign(run.config.image_format)
    figure, [[clean_axes, *corrupted_axes]] = plots.make_gallery(1, 1 + len(_CORRUPTION_CASES), 1.1)
    plots.show_image(clean_axes, sign, "synthetic sign")
    for axes, (name, strength) in zip(corrupted_axes, _CORRUPTION_CASES, strict=True):
        [image] = corrupt_images(sign[None], name, strength, run.config.seed)
        plots.show_image(axes, image, f"{name.replace('_', ' ')} {strength:g}")
    return figure


def _make_evaluator(run: Run) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Fits the ELMs, and returns a function from (corrupted) test images to each method's mask of correct labels."""
    model = run.model
    elm_states = {
        layer: elm.fit(
            run.get_scaled_features(layer).train,
            run.tuning_task.targets,
            key=jax.random.key(run.config.seed),
            hidden=run.config.elm_hidden,
            **run.tune_elm(layer).settings,
        )
        for layer in ("P6", "mlf")
    }

    def evaluate_images(images: np.ndarray) -> dict[str, np.ndarray]:
        outputs = run.extract_layers(images, "mlf", "P6", "logits")
        scaled = {layer: features.scale(run.get_scaled_features(layer).scaler, outputs[layer]) for layer in elm_states}
        kernel_queries = features.embed(model.scaler, model.projection, outputs["mlf"])
        predictions = {
            _SINGLE_LAYER_ELM: elm.predict(elm_states["P6"], scaled["P6"]),
            _MULTI_LAYER_ELM: elm.predict(elm_states["mlf"], scaled["mlf"]),
            "Kernel ELM, MLF": kelm.predict(model.classifier, kernel_queries),
            "CNN's softmax": outputs["logits"].argmax(1),
        }
        return {name: np.asarray(labels) == run.dataset.test.labels for name, labels in predictions.items()}

    return evaluate_images
