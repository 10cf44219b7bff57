"""The Markdown report and the precision-recall figure of a detection run."""

from pathlib import Path
from typing import Any

from experiments.detection import data, scoring
from experiments.reporting import markdown, plots

_HEADER = ("Split", "Signs", *map(str.capitalize, scoring.CATEGORIES), "Category mean", "mAP", "Class-agnostic")
_SUBSET_SUFFIXES = {"all": "", "unshared": ", not shared with GTSRB"}


def format_report(results: dict[str, Any]) -> str:
    """Returns the Markdown report for the content of results.json."""
    paragraphs = [f"# Detection on {results['data']}", _describe_data(results)]
    if training := results.get("training"):
        example_count = len(training["losses"]) * results["flags"]["examples"]
        paragraphs.append(
            f"Training on {example_count:,} examples, with {training['drawings']:,} drawings pasted in, "
            f"took {training['seconds'] / 60:,.1f} minutes."
        )
    rows = [
        [split_name + _SUBSET_SUFFIXES[subset_name], metrics["signs"], *_format_percentages(metrics)]
        for split_name, metrics_by_subset in results["scores"].items()
        for subset_name, metrics in metrics_by_subset.items()
    ]
    paragraphs += [
        "Average precision in percent, at an intersection over union of 0.5:",
        markdown.format_table(_HEADER, rows),
        "mAP is the mean over the classes, as `mlf-kelm evaluate` computes it. GTSDB annotates only its 43 classes, so "
        "a detection of any other sign is a false positive.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _describe_data(results: dict[str, Any]) -> str:
    counts = results["scenes"]
    text = f"There are {counts['train']} training, {counts['validation']} validation and {counts['test']} test images."
    if results["data"] != "GTSDB":
        return f"{text} They are synthetic, so the results say nothing about real signs."
    if (counts["train"] + counts["validation"], counts["test"]) != (data.TRAIN_IMAGE_COUNT, data.TEST_IMAGE_COUNT):
        return f"{text} That is not the full benchmark, so the results are not comparable with published ones."
    return text


def _format_percentages(metrics: dict[str, Any]) -> list[str]:
    values = [metrics["categories"].get(name) for name in scoring.CATEGORIES]
    values += [metrics["mean_of_categories"], metrics["mean_of_classes"], metrics["one_class"]]
    return ["" if value is None else f"{100 * value:.1f}" for value in values]


def plot_curves(curves_by_subset: dict[str, scoring.Curves], path: Path, title: str) -> None:
    """Saves one panel per subset, with the curve of each category and the class-agnostic curve."""
    figure, [panels] = plots.make_grid(1, len(curves_by_subset), 5.5 * len(curves_by_subset), 4.2)
    for axes, (subset_name, curves) in zip(panels, curves_by_subset.items(), strict=True):
        for name, curve in (curves.by_category | {"class-agnostic": curves.class_agnostic}).items():
            axes.plot(100 * curve.recall, 100 * curve.precision, label=f"{name}: {100 * curve.average_precision:.1f}")
        axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 101), ylim=(0, 101))
        axes.set_title(f"{curves.class_agnostic.truths} signs{_SUBSET_SUFFIXES[subset_name]}", fontsize=10)
        axes.grid(alpha=0.3)
        axes.legend(title="Average precision", loc="lower left")
    plots.save_figure(figure, path, f"Detection on {title}")
