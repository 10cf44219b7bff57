"""Labels a catalogue of drawings as the dataset's classes or as out-of-distribution (OOD) signs, and renders it."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from experiments.pretraining import number_templates
from mlf_kelm_jax import __version__, drawings
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.fitting._features import Catalogue

# The drawings that show each of GTSRB's classes, model-labelled. The row without a class lists excluded drawings,
# which are too similar to a class to be OOD and too different to belong to it.
_CLASS_TABLE_PATH = Path(__file__).with_name("shared.csv")
# The fraction of the renders that show one of the dataset's classes.
_IN_DISTRIBUTION_WEIGHT = 0.15
# The fraction that is reserved for near-OOD templates, which sharpens the boundaries of the dataset's classes.
_NEAR_OOD_WEIGHT = 0.4
# This fraction of the OOD templates, those nearest in pixels to one of the dataset's classes, are near-OOD.
_NEAR_OOD_QUANTILE = 0.2
# The fraction of the kernel ELM's renders that is allocated by how confidently the CNN misclassifies an OOD template.
_HARD_NEGATIVE_WEIGHT = 0.3
# Renders of each OOD template from which that confidence is estimated.
_PROBE_RENDER_COUNT = 4


class Templates(NamedTuple):
    """(n, size, size, 4) drawings and their (n,) labels. Labels from the dataset's `class_count` upwards are OOD.

    `names` has the name of each label.
    """

    images: np.ndarray
    labels: np.ndarray
    class_count: int
    names: tuple[str, ...]


def load_templates(directory: Path, class_names: Sequence[str], cache_dir: Path) -> Templates:
    """Reads every drawing below `directory`, through a cache in `cache_dir`, and labels them."""

    def read_drawings() -> npz.Arrays:
        loaded = drawings.load(directory)
        return {"images": loaded.images, "stems": np.array([path.stem for path in loaded.paths])}

    cache_key = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(directory.rglob("*"))]
    cache_path = cache_dir / f"drawings-{npz.compute_fingerprint(__version__, cache_key)}.npz"
    arrays = npz.load_or_compute(cache_path, read_drawings)
    return label_templates(arrays["images"], arrays["stems"].tolist(), class_names)


def label_templates(images: np.ndarray, stems: Sequence[str], class_names: Sequence[str]) -> Templates:
    """Labels drawings by their file stems, and appends the number templates. Each OOD name gets a separate label."""
    with _CLASS_TABLE_PATH.open(encoding="utf-8") as file:
        names_by_stem = {stem: row["class"] for row in csv.DictReader(file) for stem in row["drawings"].split()}
    names = [names_by_stem.get(stem, stem) for stem in stems]
    named_images = [(name, image) for name, image in zip(names, images, strict=True) if name]
    named_images += number_templates.generate_templates(images.shape[1])
    labels_by_name = {name: label for label, name in enumerate(class_names)}
    labels = [labels_by_name.setdefault(name, len(labels_by_name)) for name, _ in named_images]
    template_images = np.stack([image for _, image in named_images])
    return Templates(template_images, np.array(labels, np.int32), len(class_names), tuple(labels_by_name))


def render_templates(templates: Templates, indices: np.ndarray, image_format: ImageFormat, seed: int) -> np.ndarray:
    """Returns one synthetic photograph of each of the templates at `indices`."""
    # As drawings of a single class, each is rendered once and in order.
    selection = drawings.Drawings(templates.images[indices], np.zeros(len(indices), int), ("",), ())
    return drawings.photographs(selection, image_format, count=len(indices), seed=seed).images


def render_catalogue(
    templates: Templates,
    image_format: ImageFormat,
    compute_logits: Callable[[np.ndarray], np.ndarray],
    *,
    count: int,
    seed: int,
) -> Catalogue:
    """Renders `count` images, oversampling the OOD templates that `compute_logits` confidently assigns to a class."""
    ood_indices = np.flatnonzero(templates.labels >= templates.class_count)
    probe_images = render_templates(templates, np.repeat(ood_indices, _PROBE_RENDER_COUNT), image_format, 2 * seed + 1)
    max_probabilities = special.softmax(compute_logits(probe_images), axis=1).max(1)
    hardness = max_probabilities.reshape(-1, _PROBE_RENDER_COUNT).mean(1) ** 2
    weights = (1 - _HARD_NEGATIVE_WEIGHT) * compute_sampling_weights(templates)
    weights[ood_indices] += _HARD_NEGATIVE_WEIGHT * hardness / hardness.sum()

    # Systematic sampling gives each template its expected number of renders, to within one.
    cumulative_weights = np.cumsum(weights)
    indices = np.searchsorted(cumulative_weights, (np.arange(count) + 0.5) * cumulative_weights[-1] / count)
    images = render_templates(templates, indices, image_format, 2 * seed)
    return Catalogue(images, templates.labels[indices], templates.class_count)


def compute_sampling_weights(templates: Templates) -> np.ndarray:
    """Returns each template's weight among the renders. The dataset's classes get equal totals."""
    is_ood = templates.labels >= templates.class_count
    weights = (1 - _IN_DISTRIBUTION_WEIGHT - _NEAR_OOD_WEIGHT) * is_ood / max(is_ood.sum(), 1)
    if is_ood.all():
        return weights
    class_balanced_weights = ~is_ood / np.bincount(templates.labels)[templates.labels]
    weights += _IN_DISTRIBUTION_WEIGHT * class_balanced_weights / class_balanced_weights.sum()

    thumbnails = templates.images[:, 2::4, 2::4] / np.float32(255)
    descriptors = (thumbnails * thumbnails[..., 3:]).reshape(len(thumbnails), -1)
    squared_norms = np.square(descriptors).sum(1)
    squared_distances = squared_norms[:, None] + squared_norms[~is_ood] - 2 * descriptors @ descriptors[~is_ood].T
    nearest_distances = squared_distances.min(1)
    is_near_ood = is_ood & (nearest_distances <= np.quantile(nearest_distances[is_ood], _NEAR_OOD_QUANTILE))
    return weights + _NEAR_OOD_WEIGHT * is_near_ood / is_near_ood.sum()
