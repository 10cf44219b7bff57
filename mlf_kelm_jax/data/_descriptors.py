"""Hand-crafted image descriptors, for finding near-duplicates without a network."""

import math

import numpy as np

# The weight of the 8 × 8 pattern against that of the 4 × 4 brightness. Tuned with the distances in `_grouping`.
_PATTERN_WEIGHT = 0.3
# The weight of colour against that of brightness.
_CHROMA_WEIGHT = 4
# Added to pixel values before the logarithm, so that noise in dark cells does not dominate.
_LOG_OFFSET = 8
# Images that are converted to float32 at once.
_CHUNK_SIZE = 256
# A flatter image is not scaled up to unit norm.
_MIN_NORM = 1e-2


def compute_descriptors(images: np.ndarray) -> np.ndarray:
    """Returns (n, d) vectors that are close for the frames of one sign: its pattern, lighting and background colour."""
    pattern = _average_pool(images, 8)
    log_colour = np.log(_average_pool(pattern, 4) + _LOG_OFFSET)
    brightness = log_colour.mean(3, keepdims=True)
    lighting = (brightness + _CHROMA_WEIGHT * (log_colour - brightness)).reshape(len(images), -1)
    return np.hstack([_PATTERN_WEIGHT * standardise_images(pattern), lighting / math.sqrt(lighting.shape[1])])


def standardise_images(images: np.ndarray) -> np.ndarray:
    """Returns flat, zero-mean unit vectors, whose dot products are the images' correlations."""
    vectors = images.reshape(len(images), -1).astype(np.float32)
    vectors -= vectors.mean(1, keepdims=True)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _MIN_NORM)


def _average_pool(images: np.ndarray, grid_size: int) -> np.ndarray:
    """Returns the float32 means of square images over `grid_size` × `grid_size` cells."""
    image_count, size, _, channels = images.shape
    weights = np.repeat(np.eye(size, dtype=np.float32), grid_size, 0).reshape(grid_size, size, size).mean(1)
    chunks = []
    for start in range(0, image_count, _CHUNK_SIZE):
        pooled_rows = weights @ images[start : start + _CHUNK_SIZE].reshape(-1, size, size * channels)
        chunks.append(weights @ pooled_rows.reshape(-1, grid_size, size, channels))
    return np.concatenate(chunks)
