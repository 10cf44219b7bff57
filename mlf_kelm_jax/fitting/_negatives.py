"""Synthetic negatives, which are fitted with all-zero targets: blank and noise images, and generated signs.

Augmentation can erase a sign. Without negatives, a fit on augmented samples would learn to assign a class to an
image that shows nothing. The generated signs keep a class from extending to every sign of its shape and colour.
"""

import numpy as np
from PIL import Image

from mlf_kelm_jax._base import distances
from mlf_kelm_jax.fitting._sampling import NO_CLASS, SampleIndex

# The generated signs of a fit that has no negative features. Its time is linear in this.
GENERATED_SIGN_COUNT = 384
# A fit gets at least this many blank and noise images.
_MIN_NEGATIVE_COUNT = 512
# The negatives per training sample, which keeps their weight constant in a large fit.
_NEGATIVES_PER_SAMPLE = 0.02
# The first images are uniform, with no noise.
_BLANK_COUNT = 64
# The side of the coarsest noise grid, in cells. The finest has one cell per pixel.
_MIN_GRID_SIZE = 2.5
# A third of the noise images have hard edges between their cells.
_RESAMPLING_METHODS = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BILINEAR)


def count_negatives(samples: SampleIndex) -> int:
    """Returns the number of negatives to fit with `samples`, which is 0 if all of them are unmodified real images."""
    if not np.any(samples.augmented | samples.synthetic):
        return 0
    return max(_MIN_NEGATIVE_COUNT, round(_NEGATIVES_PER_SAMPLE * len(samples.labels)))


def is_inside_class(negatives: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns whether each of the (m, r) `negatives` is nearer to a class's mean than half of that class's `rows`.

    Such a negative probably shows the class itself.
    """
    class_rows = [rows[labels == label] for label in np.unique(labels[labels != NO_CLASS])]
    means = np.stack([members.mean(0) for members in class_rows])
    squared_radii = [np.median(np.square(members - members.mean(0)).sum(1)) for members in class_rows]
    return (distances.compute_expanded_distances(negatives, means) < squared_radii).any(1)


def make_noise_images(image_shape: tuple[int, ...], *, count: int, seed: int) -> np.ndarray:
    """Returns (count, *image_shape) uint8 images of one colour or grey, plus noise of a random amplitude and scale."""
    rng = np.random.default_rng(seed)
    height, width, channel_count = image_shape
    images = np.empty((count, *image_shape), np.uint8)
    for index in range(count):
        base_channel_count = channel_count if index % 2 else 1
        # The range is wider than 0 to 255, so that some images saturate to black or white.
        base_colour = rng.uniform(-25, 280, base_channel_count) if index % 8 < 4 else np.full(base_channel_count, 128)
        grid_size = round(_MIN_GRID_SIZE * (height / _MIN_GRID_SIZE) ** rng.random())
        grids = rng.integers(256, size=(rng.choice([1, channel_count]), grid_size, grid_size), dtype=np.uint8)
        resampling = _RESAMPLING_METHODS[rng.integers(len(_RESAMPLING_METHODS))]
        noise = np.dstack([np.asarray(Image.fromarray(grid).resize((width, height), resampling)) for grid in grids])
        amplitude = 0 if index < _BLANK_COUNT else min(2 ** rng.uniform(1, 11), 128)
        images[index] = np.clip(base_colour + amplitude * (noise / 128 - 1), 0, 255)
    return images
