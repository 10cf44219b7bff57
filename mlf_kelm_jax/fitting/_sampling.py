"""A fit's training samples, which are every image once and then augmented images: their index and their features."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import augment, features
from mlf_kelm_jax._base import batching, device, flax_adapters, progress
from mlf_kelm_jax._pixels import contrast

# The label of a sample that belongs to no class. Its targets are all zero.
NO_CLASS = -1
# The samples whose pixels are in memory at one time.
_CHUNK_SIZE = 8192
# The strength of `augment.distort`. It is higher than in training, because least squares gains little from samples
# that the CNN already separates.
_DISTORTION_STRENGTH = 1.6

# A scaler, and the (d, r) projection that follows it or None.
Embedding = tuple[features.Scaler, Any]


class SampleIndex(NamedTuple):
    """One entry per training sample.

    Attributes:
      image_indices: the index of its source image.
      labels: its class, which for a flipped sample is that of the mirror image.
      augmented: whether it is a random augmentation of the image.
      flipped: whether it is flipped horizontally before that.
      synthetic: whether its image was rendered from a drawing.
    """

    image_indices: np.ndarray
    labels: np.ndarray
    augmented: np.ndarray
    flipped: np.ndarray
    synthetic: np.ndarray

    @property
    def real_mask(self) -> np.ndarray:
        """The real images without augmentation."""
        return ~self.augmented & ~self.synthetic

    def take(self, selector: np.ndarray | slice) -> "SampleIndex":
        """Returns the samples that an index array, a mask or a slice selects."""
        return SampleIndex(*(column[selector] for column in self))


def make_sample_index(
    labels: np.ndarray,
    *,
    views: float = 0,
    min_samples_per_class: int | np.ndarray = 0,
    mirrored: Sequence[int] | None = None,
    synthetic: np.ndarray | None = None,
    seed: int = 0,
) -> SampleIndex:
    """Returns an index whose first n samples are the n images, and whose other samples are augmented.

    Args:
      labels: (n,) the class of each image.
      views: the mean number of augmented samples per image. They are divided between the classes in proportion to the
        square root of each one's size, which favours rare classes.
      min_samples_per_class: a scalar, or one value per class. A smaller class gets more augmented samples.
      mirrored: as in `augment.mirror`. With it, half of the augmented samples that have a mirrored class are flipped.
      synthetic: an (n,) mask of the images that were rendered from drawings. They are already randomised, so they
        count as samples but are not augmented.
      seed: for the choice of the images to augment and to flip.
    """
    rng = np.random.default_rng(seed)
    if synthetic is None:
        synthetic = np.zeros(len(labels), bool)
    image_counts = np.bincount(labels)
    real_counts = np.bincount(labels[~synthetic], minlength=len(image_counts))
    if isinstance(min_samples_per_class, np.ndarray):
        min_samples_per_class = min_samples_per_class[: len(image_counts)]

    class_weights = np.sqrt(real_counts)
    proportional_counts = np.round(views * real_counts.sum() * class_weights / max(class_weights.sum(), 1)).astype(int)
    augmentation_counts = np.maximum(proportional_counts, min_samples_per_class - image_counts)
    index_parts = [np.arange(len(labels))]
    for label in np.flatnonzero(real_counts):
        class_indices = rng.permutation(np.flatnonzero((labels == label) & ~synthetic))
        index_parts.append(np.resize(class_indices, augmentation_counts[label]))
    image_indices = np.concatenate(index_parts)

    augmented = np.arange(len(image_indices)) >= len(labels)
    sample_labels = labels[image_indices].astype(np.int32)
    if mirrored is None:
        mirrored_labels = np.full_like(sample_labels, NO_CLASS)
    else:
        mirrored_labels = np.asarray(mirrored, np.int32)[sample_labels]
    flipped = augmented & (mirrored_labels >= 0) & (rng.random(len(sample_labels)) < 0.5)
    sample_labels = np.where(flipped, mirrored_labels, sample_labels)
    return SampleIndex(image_indices, sample_labels, augmented, flipped, synthetic[image_indices])


def extract_features(
    network: nn.Module,
    variables: features.Variables,
    images: np.ndarray,
    samples: SampleIndex,
    *,
    seed: int,
    embedding: Embedding | None = None,
) -> np.ndarray:
    """Returns the pooled features of `samples`, which are scaled and projected if there is an `embedding`."""
    rng = np.random.default_rng(seed)
    sample_count = len(samples.labels)
    sample_features = np.empty(0)
    with progress.make_bar(label="Features", total=sample_count, unit="image") as bar:
        for start in range(0, sample_count, _CHUNK_SIZE):
            chunk = samples.take(slice(start, start + _CHUNK_SIZE))
            pixels = images[chunk.image_indices]
            pixels[chunk.flipped] = pixels[chunk.flipped, :, ::-1]
            if chunk.augmented.any():
                # `_augment_batch` alternates between two augmentations, so the order must be random.
                indices = rng.permutation(np.flatnonzero(chunk.augmented))
                key_data = rng.integers(2**32, size=(len(indices), 2), dtype=np.uint32)
                pixels[indices] = _map_batches(_augment_batch, None, (pixels[indices], key_data), fast_compile=True)
            chunk_features = embed_images(network, variables, pixels, embedding)
            if start == 0:
                sample_features = np.empty((sample_count, chunk_features.shape[1]), chunk_features.dtype)
            sample_features[start : start + len(pixels)] = chunk_features
            bar.update(len(pixels))
    return sample_features


def embed_images(
    network: nn.Module, variables: features.Variables, images: np.ndarray, embedding: Embedding | None
) -> np.ndarray:
    """Returns the features of `images`. An `embedding` is applied on the device, so only its result is transferred."""
    if embedding is None:
        return features.extract(network, variables, images, progress=False).features
    module, arrays = flax_adapters.split_module(network, variables)
    return _map_batches(_embed_batch, (flax_adapters.Static(module), arrays, embedding), images)


def _map_batches(function: Callable[[Any, Any], Any], shared: Any, rows: Any, fast_compile: bool = False) -> np.ndarray:
    """`batching.map_rows` with one batch size for any number of rows, so other inputs hit the compilation cache."""
    batch_size = device.get_profile().batch_size
    return batching.map_rows(function, shared, rows, batch_size=batch_size, fast_compile=fast_compile)


def _embed_batch(shared: tuple[flax_adapters.Static, features.Variables, Embedding], images: jax.Array) -> jax.Array:
    module, variables, embedding = shared
    return features.embed(*embedding, features.forward(module.value, variables, images).features)


def _augment_batch(shared: None, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Applies `augment.distort` to the images at even positions, and `augment.spoil` to the others.

    The batch also has (b, 2) random bits, whose first two rows are the keys. Deriving keys here would add to tracing.
    """
    images, key_data = batch
    distortion_key, corruption_key = (jax.random.wrap_key_data(key_data[row], impl="threefry2x32") for row in (0, 1))
    distorted = augment.distort(distortion_key, contrast.to_unit_range(images[0::2]), _DISTORTION_STRENGTH)
    corrupted = augment.spoil(corruption_key, contrast.to_unit_range(images[1::2]))
    augmented = jnp.stack([distorted, corrupted], axis=1).reshape(images.shape)
    return jnp.round(255 * augmented).astype(jnp.uint8) if images.dtype == jnp.uint8 else augmented
