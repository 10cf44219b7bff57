"""Section 3.4: the trained model on other countries' signs, unchanged and with only the kernel ELM refitted."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments.config import Config
from experiments.pipeline import Run
from experiments.reporting import intervals, markdown, plots
from experiments.reporting.intervals import Results
from mlf_kelm_jax import fitting, own_signs, recognizer
from mlf_kelm_jax.data import belgium, gtsrb, lisa, synthetic
from mlf_kelm_jax.data.dataset import Dataset, Split

TITLE = "Other datasets"
PAPER_REFERENCE = "section 3.4"

# The number of images that are sampled from each dataset, as in the paper.
_SAMPLE_SIZE = 100
# The paper's accuracy on its samples of both datasets together.
_PAPER_ACCURACY = 0.9641
# The `wear` of the synthetic target dataset. A higher value shifts it further from the training distribution.
_SYNTHETIC_WEAR = 2.5


class TargetDataset(NamedTuple):
    """A dataset to transfer to. `shared_names` maps the label of each shared class to the model's class name."""

    dataset: Dataset
    shared_names: dict[int, str]

    def merge_splits(self) -> Split:
        """Returns the training and the test split as one, with distinct groups."""
        train, test = self.dataset.train, self.dataset.test
        test = test._replace(groups=-1 - test.groups)
        return Split(*map(np.concatenate, zip(train, test, strict=True)))

    def map_to_model_labels(self, labels: np.ndarray, model_class_names: Sequence[str]) -> np.ndarray:
        """Returns the model's label for each of this dataset's `labels`, or -1 where the model lacks the class."""
        model_labels = {name: label for label, name in enumerate(model_class_names)}
        return np.array([model_labels.get(self.shared_names.get(label, ""), -1) for label in labels.tolist()])


def load_target_datasets(config: Config) -> tuple[list[TargetDataset], list[str]]:
    """Returns the datasets to transfer to, and a message for each one that is missing."""
    if config.dataset.lower() == "synthetic" and not (config.belgium_dir or config.lisa_dir):
        dataset = synthetic.load(
            config.image_format, tracks=config.synthetic_tracks, seed=config.seed + 1, wear=_SYNTHETIC_WEAR
        )
        return [TargetDataset(dataset._replace(name="Worn synthetic signs"), dict(enumerate(dataset.class_names)))], []

    lisa_tag_to_gtsrb = {tag.lower(): label for tag, label in lisa.TO_GTSRB.items()}
    # For each flag: the loader, and the function from a label and a class name to GTSRB's label.
    readers: dict[str, tuple[Callable[..., Dataset], Callable[[int, str], int | None]]] = {
        "belgium_dir": (belgium.load, lambda label, _: belgium.TO_GTSRB.get(label)),
        "lisa_dir": (lisa.load, lambda _, name: lisa_tag_to_gtsrb.get(name.lower())),
    }
    targets, missing_messages = [], []
    for flag, (load_dataset, get_gtsrb_label) in readers.items():
        directory = getattr(config, flag)
        if directory is None:
            missing_messages.append(f"--{flag} is not set.")
        elif not directory.exists():
            missing_messages.append(f"--{flag}: {directory} does not exist.")
        else:
            dataset = load_dataset(directory, config.image_format, cache_dir=config.cache_dir)
            shared_names = {
                label: gtsrb.CLASS_NAMES[gtsrb_label]
                for label, name in enumerate(dataset.class_names)
                if (gtsrb_label := get_gtsrb_label(label, name)) is not None
            }
            targets.append(TargetDataset(dataset, shared_names))
    return targets, missing_messages


def measure_results(run: Run) -> Results:
    targets, missing_messages = load_target_datasets(run.config)
    datasets, sample_is_correct, sample_groups = {}, [], []
    for target in targets:
        dataset = target.dataset
        results = datasets[dataset.name] = {"refit": _measure_refit(run, dataset)}
        split = target.merge_splits()
        expected_labels = target.map_to_model_labels(split.labels, run.dataset.class_names)
        shared_mask = expected_labels >= 0
        if not shared_mask.any():
            continue

        split = split.take(shared_mask)
        is_correct = recognizer.predict(run.model, split.images) == expected_labels[shared_mask]
        sample_indices = np.random.default_rng(run.config.seed).permutation(len(is_correct))[:_SAMPLE_SIZE]
        sample_is_correct.append(is_correct[sample_indices])
        sample_groups += [f"{dataset.name}/{group}" for group in split.groups[sample_indices]]
        results["sample"] = intervals.estimate_accuracy(is_correct[sample_indices], split.groups[sample_indices])
        results["all"] = intervals.estimate_accuracy(is_correct, split.groups)
        results["by_class"] = {}
        for label in np.unique(split.labels).tolist():
            in_class = split.labels == label
            name = f"{dataset.class_names[label]} as {target.shared_names[label]}"
            results["by_class"][name] = intervals.estimate_accuracy(is_correct[in_class], split.groups[in_class])

    pooled_accuracy = None
    if sample_is_correct:
        pooled_accuracy = intervals.estimate_accuracy(np.concatenate(sample_is_correct), np.array(sample_groups))
    return {"datasets": datasets, "samples_together": pooled_accuracy, "absent": missing_messages}


def draw_figures(run: Run, results: Results) -> dict[str, Figure]:
    overall_accuracies: Results = {}
    class_accuracies: Results = {}
    for dataset_name, dataset_results in results["datasets"].items():
        for name, accuracy in _get_overall_accuracies(dataset_results).items():
            overall_accuracies[f"{dataset_name}: {name}"] = accuracy
        class_accuracies |= _get_class_accuracies(dataset_results)
    heights = [len(overall_accuracies) + 1, len(class_accuracies) + 1]
    figure, panels = plots.make_grid(2, 1, 9, 1.5 + 0.24 * sum(heights), height_ratios=heights)
    for [axes], accuracies in zip(panels, (overall_accuracies, class_accuracies), strict=True):
        axes.set_visible(bool(accuracies))
        if accuracies:
            plots.plot_accuracy_intervals(axes, accuracies)
    return {"": figure}


def format_results(results: Results) -> str:
    datasets = results["datasets"]
    blocks = [
        "The unchanged model classifies the classes that it shares with another dataset, in the images of both splits. "
        "The mapping between classes is model-labelled. A refit is what `mlf-kelm fit` does with this CNN and the "
        "other dataset's training split, and is evaluated on its test split. The intervals account for repeated signs.",
        *(f"Skipped a dataset: {markdown.escape(message)}" for message in results["absent"]),
    ]
    if any(name.startswith("LISA") for name in datasets):
        blocks.append("LISA's images have no margin, which suits a model trained with `--crop`.")
    for column_name, get_accuracies in ("Test", _get_overall_accuracies), ("Class", _get_class_accuracies):
        rows = [
            (dataset_name, name, accuracy["n"], intervals.format_accuracy(accuracy))
            for dataset_name, dataset_results in datasets.items()
            for name, accuracy in get_accuracies(dataset_results).items()
        ]
        if rows:
            blocks.append(markdown.format_table(("Dataset", column_name, "Images", "Accuracy (%)"), rows))
    return "\n\n".join(blocks)


def format_claims(results: Results) -> str:
    accuracy = results["samples_together"]
    if not accuracy:
        return "These datasets share no class with the model, so there is nothing to compare."
    conclusion = "Needs both datasets"
    if accuracy["n"] == 2 * _SAMPLE_SIZE:
        conclusion = intervals.assess_published_accuracy(accuracy, _PAPER_ACCURACY)
    claim = f"{_PAPER_ACCURACY:.2%} on {_SAMPLE_SIZE} + {_SAMPLE_SIZE} images"
    measurement = f"{intervals.format_accuracy(accuracy)} on {accuracy['n']} images"
    return (
        "The paper's 200 images are not published, and far fewer than its 43 classes are shared, so seeded samples "
        "replace them. It takes 9.15 ms per image; here the latency is the same as on GTSRB."
        f"\n\n{markdown.format_claims_table((claim, measurement, conclusion))}"
    )


def _get_overall_accuracies(dataset_results: Results) -> dict[str, Results]:
    """Returns one dataset's accuracies over all classes, by their names in the report."""
    accuracies = {}
    if "all" in dataset_results:
        accuracies["shared classes, seeded sample"] = dataset_results["sample"]
        accuracies["shared classes, all"] = dataset_results["all"]
    refit = dataset_results["refit"]
    accuracies[f"refit on its {refit['classes']} classes ({refit['tested']} tested)"] = refit["test"]
    return accuracies


def _get_class_accuracies(dataset_results: Results) -> dict[str, Results]:
    return dataset_results.get("by_class", {})


def _measure_refit(run: Run, dataset: Dataset) -> Results:
    """Fits on `dataset.train` as `mlf-kelm fit --base=model.npz` does, and evaluates on `dataset.test`."""
    recipe = dataclasses.replace(fitting.TRANSFER, seed=run.config.seed)
    model, best_trial = own_signs.fit(run.model, dataset.train, dataset.class_names, recipe)
    is_correct = recognizer.predict(model, dataset.test.images) == dataset.test.labels
    return {
        "classes": len(dataset.class_names),
        "tested": len(np.unique(dataset.test.labels)),
        "n_train": len(dataset.train.labels),
        "tuning": best_trial._asdict(),
        "test": intervals.estimate_accuracy(is_correct, dataset.test.groups),
    }
