"""The feature matrix that a kernel ELM is fitted on, and the scaler and projection that produce it."""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import numpy as np

from mlf_kelm_jax import features, metric
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _generated_signs, _negatives, _projection, _sampling
from mlf_kelm_jax.fitting._options import ProjectionKind
from mlf_kelm_jax.fitting._recipe import Recipe
from mlf_kelm_jax.fitting._sampling import NO_CLASS, Embedding, SampleIndex

# The entry of `Memory.sources` for a row that comes from no real image.
NO_IMAGE = -1
# Every fit gets the same negatives.
_NEGATIVES_SEED = 1


class TrainingFeatures(NamedTuple):
    """The kernel ELM's training rows: those of the samples, followed by the extra ones.

    Attributes:
      features: (samples, r), scaled and projected.
      samples: the index of those rows.
      scaler: the scaler of the pooled features.
      projection: the (d, r) projection that follows it, or None.
      extra_features: (extra, r) synthetic rows that are never used for validation, or None. They are a catalogue's
        rendered images and the negatives.
      extra_labels: (extra,), with `NO_CLASS` for the negatives and for the templates of no class.
    """

    features: np.ndarray
    samples: SampleIndex
    scaler: features.Scaler
    projection: np.ndarray | None
    extra_features: np.ndarray | None = None
    extra_labels: np.ndarray = np.zeros(0, np.int32)

    def get_rows(self, sample_mask: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns the features of the selected samples, followed by the extra ones."""
        selected = self.features[sample_mask]
        return selected if self.extra_features is None else np.concatenate([selected, self.extra_features])

    def get_labels(self, sample_mask: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns the label of each row of `get_rows(sample_mask)`."""
        return np.concatenate([self.samples.labels[sample_mask], self.extra_labels])

    def get_source_images(self) -> np.ndarray:
        """Returns the index of the real image behind each row of `get_rows()`, or `NO_IMAGE`."""
        image_indices = np.where(self.samples.synthetic, NO_IMAGE, self.samples.image_indices).astype(np.int32)
        return np.pad(image_indices, (0, len(self.extra_labels)), constant_values=NO_IMAGE)

    def to_arrays(self) -> npz.Arrays:
        """Returns everything but `samples`, for a stage cache."""
        arrays = {
            "features": self.features,
            "mean": self.scaler.mean,
            "factor": self.scaler.factor,
            "projection": self.projection,
            "extra": self.extra_features,
            "extra_labels": self.extra_labels,
        }
        return {key: np.asarray(array) for key, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: npz.Arrays, samples: SampleIndex) -> "TrainingFeatures":
        """The inverse of `to_arrays`."""
        return cls(
            features=arrays["features"],
            samples=samples,
            scaler=features.Scaler(arrays["mean"], arrays["factor"]),
            projection=arrays.get("projection"),
            extra_features=arrays.get("extra"),
            extra_labels=arrays["extra_labels"],
        )


class Catalogue(NamedTuple):
    """Rendered images of many templates.

    Attributes:
      images: (m, size, size, channels).
      labels: (m,). A label of `classes` or more identifies a template that belongs to no class.
      classes: the number of the model's classes.
      hard_example_count: the number of images at the end that show no template. The transferable columns are learnt
        without them, since their variance within a label would suppress the directions that separate templates.
    """

    images: np.ndarray
    labels: np.ndarray
    classes: int
    hard_example_count: int = 0


def one_hot(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Returns the (n, class_count) float32 targets of (n,) labels. Those of `NO_CLASS` are all zero."""
    return np.eye(class_count + 1, class_count, dtype=np.float32)[labels]


def find_image_rows(sources: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the labelled real images in `Memory.sources`, and of their rows without augmentation."""
    # An image's first row is the one without augmentation.
    image_indices, row_indices = np.unique(sources, return_index=True)
    is_labelled_image = (image_indices != NO_IMAGE) & (labels[row_indices] != NO_CLASS)
    return image_indices[is_labelled_image], row_indices[is_labelled_image]


def fit_training_features(
    network: nn.Module,
    variables: features.Variables,
    split: Split,
    samples: SampleIndex,
    recipe: Recipe,
    projection_kind: ProjectionKind,
    validation_mask: np.ndarray,
    catalogue: Catalogue | None = None,
) -> TrainingFeatures:
    """Fits a scaler and any projection, and returns the features of `samples` under them.

    A projection is supervised, so it is learnt without the images in the (n,) `validation_mask`.
    """
    # The samples whose unprojected features are needed. The others are projected on the device, batch by batch.
    fit_mask = np.ones(len(samples.labels), bool)
    if projection_kind.is_learnt:
        max_count = _projection.MAX_SAMPLE_COUNT // 2 if catalogue else _projection.MAX_SAMPLE_COUNT
        candidates = np.flatnonzero(~validation_mask[samples.image_indices])
        selected = np.random.default_rng(recipe.seed).permutation(candidates)[:max_count]
        fit_mask = np.isin(np.arange(len(fit_mask)), selected)

    extract_features = functools.partial(_sampling.extract_features, network, variables, split.images)
    fit_features = extract_features(samples.take(fit_mask), seed=2 * recipe.seed)
    scaler = features.fit_scaler(fit_features, recipe.scaling)
    fit_features = features.scale(scaler, fit_features)
    fit_labels = samples.labels[fit_mask]
    extra_images, extra_labels = _make_extra_images(split, samples, catalogue)

    if projection_kind is ProjectionKind.NONE:
        extra_features = None
        if len(extra_images):
            extra_features = features.scale(scaler, features.extract(network, variables, extra_images).features)
        return TrainingFeatures(fit_features, samples, scaler, None, extra_features, extra_labels)

    # The indices of the extra rows whose unprojected features are computed for the projection, and those features.
    reused_indices, reused_features = np.zeros(0, int), fit_features[:0]
    if projection_kind is ProjectionKind.CATALOGUE:
        assert catalogue is not None
        render_count = len(catalogue.labels) - catalogue.hard_example_count
        stride = math.ceil(render_count / _projection.MAX_SAMPLE_COUNT)
        outputs = features.extract(network, variables, catalogue.images[::stride])
        outputs = outputs._replace(features=features.scale(scaler, outputs.features))
        render_labels = catalogue.labels[:render_count:stride]
        projection = _projection.fit_catalogue_projection(fit_features, fit_labels, outputs, render_labels)
        reused_indices, reused_features = np.arange(0, len(catalogue.labels), stride), outputs.features
    elif projection_kind is ProjectionKind.LDA_PCA:
        has_validation = bool(validation_mask.any())
        projection = _projection.fit_lda_pca_projection(fit_features, fit_labels, has_validation=has_validation)
    else:
        projection = metric.fit(fit_features, fit_labels)

    embedding = scaler, projection
    projected = np.empty((len(fit_mask), projection.shape[1]), np.float32)
    projected[fit_mask] = fit_features @ projection
    if not fit_mask.all():
        projected[~fit_mask] = extract_features(samples.take(~fit_mask), seed=2 * recipe.seed + 1, embedding=embedding)
    if not len(extra_images):
        return TrainingFeatures(projected, samples, scaler, projection, None, extra_labels)
    extra_features = np.empty((len(extra_images), projection.shape[1]), np.float32)
    extra_features[reused_indices] = reused_features @ projection
    if len(indices := np.delete(np.arange(len(extra_images)), reused_indices)):
        extra_features[indices] = _sampling.embed_images(network, variables, extra_images[indices], embedding)
    return TrainingFeatures(projected, samples, scaler, projection, extra_features, extra_labels)


def extract_pretrained_features(
    network: nn.Module,
    variables: features.Variables,
    split: Split,
    samples: SampleIndex,
    embedding: Embedding,
    *,
    seed: int,
) -> TrainingFeatures:
    """Returns the features of `samples` under a pretrained `embedding`, rescaled to a total variance of 1."""
    scaler, projection = embedding
    projected = _sampling.extract_features(
        network, variables, split.images, samples, seed=2 * seed, embedding=embedding
    )
    variance = projected.var(0, np.float64).sum()
    if not 0 < variance < np.inf:
        raise InputError(f"The features are the same for every image, or are not finite: their variance is {variance}.")
    gain = np.float32(variance**-0.5)
    scaler = scaler._replace(factor=gain * np.asarray(scaler.factor))

    extra_images, extra_labels = _make_extra_images(split, samples)
    extra_features = None
    if len(extra_images):
        extra_features = _sampling.embed_images(network, variables, extra_images, (scaler, projection))
    return TrainingFeatures(gain * projected, samples, scaler, projection, extra_features, extra_labels)


def add_generated_negatives(
    training: TrainingFeatures, network: nn.Module, variables: features.Variables, image_format: ImageFormat
) -> TrainingFeatures:
    """Returns `training` with generated signs as more negatives, unless it has no negatives at all."""
    if training.extra_features is None:
        return training
    images = _generated_signs.generate_images(image_format, _negatives.GENERATED_SIGN_COUNT)
    rows = _sampling.embed_images(network, variables, images, (training.scaler, training.projection))
    rows = rows[~_negatives.is_inside_class(rows, training.features, training.samples.labels)]
    return training._replace(
        extra_features=np.concatenate([training.extra_features, rows]),
        extra_labels=np.pad(training.extra_labels, (0, len(rows)), constant_values=NO_CLASS),
    )


def _make_extra_images(
    split: Split, samples: SampleIndex, catalogue: Catalogue | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images and labels of the extra rows: the catalogue's, and then the negatives."""
    negative_count = _negatives.count_negatives(samples)
    images = _negatives.make_noise_images(split.images.shape[1:], count=negative_count, seed=_NEGATIVES_SEED)
    labels = np.full(negative_count, NO_CLASS, np.int32)
    if catalogue is None:
        return images, labels
    catalogue_labels = np.where(catalogue.labels < catalogue.classes, catalogue.labels, NO_CLASS)
    return np.concatenate([catalogue.images, images]), np.concatenate([catalogue_labels, labels])
