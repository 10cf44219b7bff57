"""`report.md`: a run's results and, for a run on all of GTSRB, the comparison with the paper."""

from collections.abc import Mapping, Sequence
from types import ModuleType

from experiments.reporting import intervals, markdown, series
from experiments.reporting.intervals import Results

# The settings that the paper states. The report warns if a run differs in any of them.
_PAPER_FLAGS = {
    "image_size": 48,
    "colour": False,
    "architecture": "paper",
    "widths": [100, 150, 250],
    "epochs": 50,
    "jitter": 0,
    "elm_hidden": 8000,
}
_METHOD_SUMMARY = (
    "A convolutional network (CNN) is trained to classify the signs with a softmax layer. The feature maps of its "
    "three pooling layers, P2, P4 and P6, are then max-pooled to 1×1, 2×2 and 3×3 and concatenated into one "
    "multi-layer feature. A kernel extreme learning machine (kernel ELM), which is kernel ridge regression, classifies "
    "that feature. γ is the RBF kernel's inverse squared bandwidth, and C is the inverse of the ridge penalty. Both "
    "are selected on validation images, which the CNN is not trained on."
)


def format_report(
    results: Results,
    experiments: Mapping[str, ModuleType],
    experiment_results: Mapping[str, Results],
    skip_reasons: Mapping[str, str],
) -> str:
    """Returns the report in Markdown.

    Args:
      results: the content of results.json.
      experiments: the module of every experiment, by name.
      experiment_results: the results of those that have run, by name.
      skip_reasons: the reason why an experiment was skipped, by name.
    """
    blocks = [*_format_summary(results), *_format_errors(results)]
    missing_rows = []
    for name, experiment in experiments.items():
        measurements = experiment_results.get(name)
        if not measurements:
            missing_rows.append((experiment.TITLE, skip_reasons.get(name, f"Add --experiment={name}")))
            continue
        blocks.append(f"## {experiment.TITLE}")
        blocks += [experiment.format_results(measurements), _format_figure_links(measurements["figures"])]
        if results["whole_gtsrb"]:
            blocks.append(f"### Comparison with the paper's {experiment.PAPER_REFERENCE}")
            blocks.append(experiment.format_claims(measurements))
    if missing_rows:
        blocks += ["## Not run on this model", markdown.format_table(("Experiment", "To run it"), missing_rows)]
    return "\n\n".join([*blocks, *_format_interval_notes(results)]) + "\n"


def _format_summary(results: Results) -> list[str]:
    flags, device = results["flags"], results["device"]
    accuracy_rows = []
    for head, key in (series.KERNEL_ELM, "test_accuracy"), (series.SOFTMAX, "softmax_accuracy"):
        accuracy = results["intervals"][key]
        error_count = round(accuracy["n"] * (1 - accuracy["accuracy"]))
        accuracy_rows.append((head.name, intervals.format_accuracy(accuracy), error_count))
    settings = {
        "Classes": len(results["class_names"]),
        "Training images": f"{results['n_train']:,}",
        "Validation images among them": f"{results['n_validation']:,}",
        "CNN (--architecture)": flags["architecture"],
        "Epochs": flags["epochs"],
        "Seed": flags["seed"],
        "Feature dimension": f"{results['feature_dim']:,}",
        "γ": f"{results['gamma']:g}",
        "C": f"{results['c']:g}",
        "Solver": "{method}, in {precision}".format(**results["solver"]),
        "Device": f"{device['kind']}, with {device['cpu_cores']} CPU cores and JAX {results['versions']['jax']}",
    }
    return [
        f"# MLF-KELM on {markdown.escape(results['dataset'])}",
        *(f"**{markdown.escape(note)}**" for note in results["notes"]),
        markdown.format_table(
            ("Classifier", "Test accuracy (%)", f"Errors in {results['n_test']:,} images"), accuracy_rows
        ),
        "The range in parentheses is a 95% confidence interval.",
        *([_format_paper_comparison(results)] if results["whole_gtsrb"] else []),
        "## What was run",
        _METHOD_SUMMARY,
        markdown.format_table(("Setting", "Value"), settings.items()),
    ]


def _format_paper_comparison(results: Results) -> str:
    run_flags = results["flags"] | {"widths": list(results["network"]["widths"])}
    changed_flags = ", ".join(f"`--{name}`" for name, value in _PAPER_FLAGS.items() if run_flags[name] != value)
    text = (
        "The paper reports 97.93% for the kernel ELM. Below, a claim that one method is more accurate holds if the "
        "interval of the difference lies above zero."
    )
    if changed_flags:
        text += f" **This run differs from the paper in {changed_flags}, so its conclusions do not test the paper.**"
    return text


def _format_errors(results: Results) -> list[str]:
    blocks = [
        "## The kernel ELM's errors",
        "Each row of the matrix is a true class, and each column a predicted class. The numbers count errors; "
        "`confusion.csv` has every count.",
        "![Confusion matrix](confusion.png)",
    ]
    if confusions := results["commonest_confusions"]:
        rows = [(pair["true"], pair["read_as"], pair["images"], pair["of"]) for pair in confusions]
        blocks += [
            "The most frequent errors:",
            markdown.format_table(("True class", "Predicted class", "Errors", "Images in the true class"), rows),
            "The misclassified images with the largest margins, with their contrast stretched:",
        ]
    return [*blocks, "![Misclassified images](mistakes.png)"]


def _format_figure_links(file_names: Sequence[str]) -> str:
    """Returns image links: side by side for two figures, and otherwise one per paragraph."""
    links = [f"![{name.removesuffix('.png').replace('_', ' ')}]({name})" for name in file_names]
    if len(links) == 2:
        return f"| | |\n| --- | --- |\n| {' | '.join(links)} |"
    return "\n\n".join(links)


def _format_interval_notes(results: Results) -> list[str]:
    blocks = [
        "## Reading the intervals",
        "Accuracies are percentages, with Wilson intervals for this one trained CNN; they exclude the variance between "
        "seeds. Errors on images of one physical sign are correlated, so an interval is widened where the dataset "
        "identifies those images. A difference is in percentage points, paired by image. Its interval treats each "
        "class as one cluster, which accounts for repeated signs in any dataset.",
    ]
    if results["whole_gtsrb"]:
        blocks.append(
            "GTSRB's test split has about 30 frames of each sign but no track identifiers, so its accuracies' "
            "intervals are too narrow for new signs. On the validation images, clustering by track widens the "
            f"interval {results['validation']['design_effect'] ** 0.5:.1f} times."
        )
    return blocks
