"""Synthetic features and images with GTSRB's structure: 43 unbalanced classes, in tracks of 30 similar frames."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from mlf_kelm_jax.data import gtsrb, synthetic
from mlf_kelm_jax.data.dataset import ImageFormat

CLASS_COUNT = len(gtsrb.CLASS_NAMES)

_FRAMES_PER_TRACK = 30
# The size of the largest class over that of the smallest, about as in GTSRB.
_CLASS_IMBALANCE = 10
# The dimension of the latent vectors. A larger one gives the kernel matrix a higher effective rank.
_LATENT_DIMENSION = 512
# The standard deviations of a latent vector's three terms. A smaller frame term makes a track's rows more similar.
_CLASS_STD = 0.6
_TRACK_STD = 0.65
_FRAME_STD = 0.45
# The standard deviation of the independent noise before the ReLU, which gives the features full rank.
_FEATURE_NOISE_STD = 0.2
# Rows generated at a time, which bounds the temporary memory.
_CHUNK_ROWS = 4096

# The size of the image files, which is about GTSRB's mean.
_IMAGE_SIZE = 50
# A frame is a window of its track's image, offset by up to this many pixels.
_MAX_FRAME_OFFSET = 4
# The amplitude of the uniform noise in a frame, in grey levels.
_PIXEL_NOISE = 8
# The channel orders that derive further classes from each synthetic design.
_CHANNEL_ORDERS = ((0, 1, 2), (1, 2, 0), (2, 0, 1), (0, 0, 0))


def make_features(row_count: int, query_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns float32 training features, their labels, and query features from other tracks.

    A row is a random ReLU layer applied to a latent vector, which is the sum of a class, a track and a frame term.
    The latent variances decay as 1 / index, so the kernel matrix has a slowly decaying spectrum, as for CNN features.
    """
    rng = np.random.default_rng(0)

    def sample_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    variances = 1 / np.arange(1, _LATENT_DIMENSION + 1, dtype=np.float32)
    weights = np.sqrt(variances / variances.sum())[:, None] * sample_normal(_LATENT_DIMENSION, column_count)
    class_terms = _CLASS_STD * sample_normal(CLASS_COUNT, _LATENT_DIMENSION)

    def sample_features(labels: np.ndarray, tracks: np.ndarray) -> np.ndarray:
        track_terms = _TRACK_STD * sample_normal(tracks.max() + 1, _LATENT_DIMENSION)
        frame_terms = _FRAME_STD * sample_normal(len(labels), _LATENT_DIMENSION)
        activations = (class_terms[labels] + track_terms[tracks] + frame_terms) @ weights
        for start in range(0, len(activations), _CHUNK_ROWS):
            chunk = activations[start : start + _CHUNK_ROWS]
            chunk += _FEATURE_NOISE_STD * sample_normal(*chunk.shape)
        return np.maximum(activations, 0, out=activations)

    labels, tracks = assign_tracks(row_count)
    query_labels = rng.choice(labels, query_count)
    return sample_features(labels, tracks), labels, sample_features(query_labels, np.arange(query_count))


def assign_tracks(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the label and the track index of each of `row_count` rows, sorted by label."""
    tracks = np.arange(row_count) // _FRAMES_PER_TRACK
    track_count = tracks[-1] + 1
    class_sizes = np.geomspace(_CLASS_IMBALANCE, 1, CLASS_COUNT)
    class_ends = np.cumsum(class_sizes) / class_sizes.sum()
    track_labels = np.searchsorted(class_ends, (np.arange(track_count) + 0.5) / track_count)
    return track_labels[tracks], tracks


def write_image_dataset(directory: Path, train_count: int) -> None:
    """Writes synthetic signs in Kaggle's GTSRB layout, with GTSRB's ratio of test to training images."""
    rng = np.random.default_rng(0)
    source = synthetic.load(ImageFormat(_IMAGE_SIZE + _MAX_FRAME_OFFSET, colour=True))
    test_count = -(-train_count * gtsrb.TEST_IMAGES // gtsrb.TRAIN_IMAGES)
    for split_name, split, image_count in ("Train", source.train, train_count), ("Test", source.test, test_count):
        (directory / split_name).mkdir(parents=True)
        records: list[tuple[object, ...]] = [
            ("Width", "Height", "Roi.X1", "Roi.Y1", "Roi.X2", "Roi.Y2", "ClassId", "Path")
        ]
        for index, (label, track) in enumerate(zip(*assign_tracks(image_count), strict=True)):
            frame_index = index % _FRAMES_PER_TRACK
            if frame_index == 0:
                order_index, design_index = divmod(label, len(source.class_names))
                design_image = split.images[rng.choice(np.flatnonzero(split.labels == design_index))]
                track_image = design_image[..., _CHANNEL_ORDERS[order_index]]
            path = f"{split_name}/{label:05}_{track:05}_{frame_index:05}.ppm"
            _sample_frame(track_image, rng).save(directory / path)
            records.append((_IMAGE_SIZE, _IMAGE_SIZE, 0, 0, _IMAGE_SIZE - 1, _IMAGE_SIZE - 1, label, path))
        with (directory / f"{split_name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(records)


def _sample_frame(track_image: np.ndarray, rng: np.random.Generator) -> Image.Image:
    top, left = rng.integers(_MAX_FRAME_OFFSET + 1, size=2)
    window = track_image[top : top + _IMAGE_SIZE, left : left + _IMAGE_SIZE]
    noise = rng.integers(-_PIXEL_NOISE, _PIXEL_NOISE + 1, window.shape, np.int16)
    return Image.fromarray((window + noise).clip(0, 255).astype(np.uint8))
