"""A synthetic dataset in GTSDB's format, and synthetic drawings, for runs that need no download."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from experiments.detection.data import TRAIN_IMAGE_COUNT
from mlf_kelm_jax._io import atomic
from mlf_kelm_jax.data import gtsrb, synthetic
from mlf_kelm_jax.drawings import _segmentation

# Width and height, in pixels.
_IMAGE_SIZE = (352, 208)
# An image is divided into this many columns, each with at most one sign, so that signs do not overlap.
_COLUMN_COUNT = 3
# A column has a sign.
_SIGN_PROBABILITY = 0.6


def make_drawings() -> np.ndarray:
    """Returns the (n, 64, 64, 4) drawings of the classes of `data.synthetic`."""
    class_names = synthetic.CLASS_NAMES
    return np.array([_segmentation.segment_sign(synthetic.draw(label), name) for label, name in enumerate(class_names)])


def write_dataset(cache_dir: Path, train_count: int = 40) -> Path:
    """Writes `train_count` training images, half as many test images and gt.txt, and returns their directory."""
    directory = cache_dir / f"synthetic-scenes-{train_count}"
    rng = np.random.default_rng(0)
    lines = []
    for number in [*range(train_count), *range(TRAIN_IMAGE_COUNT, TRAIN_IMAGE_COUNT + train_count // 2)]:
        image, annotations = _draw_image(rng)
        with atomic.atomic_write(directory / f"{number:05}.ppm") as file:
            image.save(file, "PPM")
        # GTSDB's corners are inclusive.
        lines += [f"{number:05}.ppm;{x1};{y1};{x2 - 1};{y2 - 1};{label}\n" for x1, y1, x2, y2, label in annotations]
    atomic.write_text(directory / "gt.txt", "".join(lines))
    return directory


def _draw_image(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, ...]]]:
    """Returns signs on a background of rectangles, and the x1, y1, x2, y2 and GTSRB label of each."""
    width, height = _IMAGE_SIZE
    image = Image.fromarray(rng.integers(40, 220, (3, 5, 3), np.uint8)).resize(_IMAGE_SIZE)
    for x, y, rectangle_width, rectangle_height in rng.uniform(0, (width, height, 70, 70), (12, 4)).tolist():
        colour = tuple(rng.integers(20, 200, 3).tolist())
        ImageDraw.Draw(image).rectangle((x, y, x + rectangle_width, y + rectangle_height), colour)

    class_names = [name for name in synthetic.CLASS_NAMES if name in gtsrb.CLASS_NAMES]
    column_width = width // _COLUMN_COUNT
    annotations: list[tuple[int, ...]] = []
    for column in np.flatnonzero(rng.random(_COLUMN_COUNT) < _SIGN_PROBABILITY).tolist():
        class_name = rng.choice(class_names)
        sign = synthetic.draw(synthetic.CLASS_NAMES.index(class_name))
        sign = sign.crop(sign.getbbox())
        size = int(rng.integers(20, 90))
        sign.thumbnail((size, size))
        x, y = rng.integers(0, (column_width - sign.width, height - sign.height)).tolist()
        x += column * column_width
        image.paste(sign, (x, y), sign)
        annotations.append((x, y, x + sign.width, y + sign.height, gtsrb.CLASS_NAMES.index(class_name)))
    return image.filter(ImageFilter.GaussianBlur(0.5)), annotations
