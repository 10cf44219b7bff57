"""Fits models on random subsets of a dataset's classes, and measures their flag on known and on other signs."""

import collections
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from experiments.reporting import markdown
from mlf_kelm_jax import adding, drawings, features, mending, own_signs, recognizer
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.data import belgium, lisa, splits
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import Recognizer, _inference
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH

# The training photographs of a class, if it has that many. They are sampled evenly from its physical signs.
_PHOTOGRAPHS_PER_CLASS = 15
# Models of this many classes also have some classes removed, and then added again,
_EDITED_CLASS_COUNT = 10
# namely this many.
_REMOVED_CLASS_COUNT = 3
# The end of LISA's tags for signs whose number is unreadable. They may be of any class, so they are left out.
_UNREADABLE_SUFFIX = "Urdbl"

_classify_features = jax.jit(_inference.classify_features)
_log = logging.getLogger(__name__)


class TestSet(NamedTuple):
    """(n, size, size, channels) images from 0 to 1, their (n, d) pooled features and their (n,) class names."""

    images: jax.Array
    pooled_features: jax.Array
    class_names: np.ndarray


class Rates(NamedTuple):
    """Two fractions of the known signs, and one of the signs of other classes."""

    correct: float
    correct_and_unflagged: float
    other_unflagged: float


def report_trials(
    belgium_dir: str | None,
    lisa_dir: str | None,
    drawings_dir: str | None,
    base: str | None,
    classes: Sequence[int],
    trials: Sequence[int],
) -> str:
    """Returns a table of the mean `Rates` for each dataset, source of training images and number of classes."""
    if len(classes) != len(trials):
        raise InputError(f"Each --classes needs one --trials, got {len(classes)} and {len(trials)}.")
    if not (belgium_dir or lisa_dir):
        raise InputError("Give --belgium_dir, --lisa_dir or both.")
    base_model = recognizer.load(base or DEFAULT_MODEL_PATH)
    rates = collections.defaultdict(list)
    for directory_name, dataset in _load_datasets(belgium_dir, lisa_dir, base_model.image_format):
        test_set = _make_test_set(base_model, dataset)
        sources = {"Photographs": (dataset.train, dataset.class_names)}
        if drawings_dir:
            templates = drawings.load(Path(drawings_dir, directory_name))
            sources["Drawings"] = own_signs.with_drawings(templates, base_model.image_format)[:2]
        for source, (split, class_names) in sources.items():
            for class_count, trial_count in zip(classes, trials, strict=True):
                for seed in range(trial_count):
                    models = fit_models(base_model, split, class_names, class_count, source == "Drawings", seed)
                    for step, model in models:
                        trial_rates = measure_rates(model, test_set)
                        _log.info("%s, %s, %s, seed %d: %.3f %.3f %.3f", dataset.name, source, step, seed, *trial_rates)
                        rates[dataset.name, source, step].append(trial_rates)
    header = ["Dataset", "Fitted on", "Classes", "Trials", "Correct", "And not flagged", "Other signs not flagged"]
    rows = [
        [*key, str(len(values)), *(f"{100 * mean:.1f}" for mean in np.nanmean(values, axis=0))]
        for key, values in rates.items()
    ]
    return markdown.format_table(header, rows)


def fit_models(
    base: Recognizer, split: Split, class_names: Sequence[str], class_count: int, is_synthetic: bool, seed: int
) -> Iterator[tuple[str, Recognizer]]:
    """Yields a description and a model of up to `class_count` random classes, and then any after `edit` and `add`."""
    labels = np.random.default_rng([seed, class_count]).permutation(np.unique(split.labels))[:class_count]
    class_splits = [split.take(split.labels == label) for label in labels]
    if not is_synthetic:
        class_splits = [part.take(splits.thin(part.groups, _PHOTOGRAPHS_PER_CLASS, seed=seed)) for part in class_splits]
    class_splits = [part._replace(labels=np.full_like(part.labels, label)) for label, part in enumerate(class_splits)]
    train = Split(*map(np.concatenate, zip(*class_splits, strict=True)))
    names = [class_names[label] for label in labels]

    synthetic = np.full(len(train.labels), is_synthetic)
    recipe = own_signs.choose_recipe(base, train, synthetic=synthetic, seed=seed)
    model, _ = own_signs.fit(base, train, names, recipe, synthetic=synthetic)
    yield str(len(labels)), model
    if class_count == _EDITED_CLASS_COUNT:
        model = mending.remove(model, names[:_REMOVED_CLASS_COUNT])
        yield f"{class_count - _REMOVED_CLASS_COUNT}, after edit", model
        mask = train.labels < _REMOVED_CLASS_COUNT
        added_names = [names[label] for label in train.labels[mask]]
        model = adding.add(model, train.images[mask], added_names, synthetic=synthetic[mask], seed=seed)
        yield f"{class_count}, after add", model


def measure_rates(model: Recognizer, test_set: TestSet) -> Rates:
    """Returns the rates of `model`. Those of known signs are NaN if the test set has none."""
    stripped_model = model._replace(class_names=(), memory=None, negative_features=None)
    predictions = jax.device_get(_classify_features(stripped_model, test_set.pooled_features, test_set.images))
    is_known = np.isin(test_set.class_names, model.class_names)
    is_correct = np.array(model.class_names)[predictions.labels] == test_set.class_names
    known_count = is_known.sum() or np.nan
    return Rates(
        correct=is_correct.sum() / known_count,
        correct_and_unflagged=(is_correct & ~predictions.unknown).sum() / known_count,
        other_unflagged=float(np.mean(~predictions.unknown[~is_known])),
    )


def _make_test_set(base: Recognizer, dataset: Dataset) -> TestSet:
    test = dataset.test
    pooled_features = jax.device_put(features.extract(base.network, base.variables, test.images).features)
    images = contrast.to_unit_range(jax.device_put(test.images))
    return TestSet(images, pooled_features, np.array(dataset.class_names)[test.labels])


def _load_datasets(
    belgium_dir: str | None, lisa_dir: str | None, image_format: ImageFormat
) -> Iterator[tuple[str, Dataset]]:
    """Yields the name of each dataset's directory of drawings, and the dataset with its classes named like those."""
    if belgium_dir:
        dataset = belgium.load(belgium_dir, image_format)
        yield "belgium", dataset._replace(class_names=tuple(f"{label:05}" for label in range(len(dataset.class_names))))
    if lisa_dir:
        dataset = lisa.load(lisa_dir, image_format)
        split = Split(*map(np.concatenate, zip(dataset.train, dataset.test, strict=True)))
        split = split.take(~np.strings.endswith(dataset.class_names, _UNREADABLE_SUFFIX)[split.labels])
        is_even = split.groups % 2 == 0
        yield "lisa", dataset._replace(train=split.take(is_even), test=split.take(~is_even))
