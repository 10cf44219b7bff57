"""Seeded random arrays, and a reference implementation of pooling that shares no code with the package."""

import math

import numpy as np


def sample_normal(*shape):
    """Returns float32 standard normal samples, seeded by `shape`."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def pool_with_loops(feature_maps, scales=(1, 2, 3)):
    """Returns the concatenated maxima of (n, h, w, c) `feature_maps` over a grid of cells at each scale."""
    _, height, width, _ = feature_maps.shape
    cell_maxima = []
    for scale in scales:
        for row in range(scale):
            for column in range(scale):
                y_range = slice(math.floor(row * height / scale), math.ceil((row + 1) * height / scale))
                x_range = slice(math.floor(column * width / scale), math.ceil((column + 1) * width / scale))
                cell_maxima.append(feature_maps[:, y_range, x_range].max(axis=(1, 2)))
    return np.concatenate(cell_maxima, axis=1)
