"""The second stage of detection: a small CNN that classifies a crop of each proposal as sign or background."""

from typing import Any

import jax
import numpy as np
from PIL import Image

from mlf_kelm_jax import cnn

CROP_SIZE = 32
NETWORK = cnn.ModernCNN(classes=2, widths=(16, 32, 64), dense_width=64)
# Every batch is padded to this shape. A larger batch is faster per crop, but wastes more on a single image.
BATCH_SHAPE = (16, CROP_SIZE, CROP_SIZE, 3)
# The context on each side of a box, as a fraction of its size.
_CROP_MARGIN = 0.2
# Pillow first shrinks a large box by an integer factor, down to this multiple of the crop's size.
_REDUCING_GAP = 2

compute_class_logits = jax.jit(NETWORK.apply)


def crop_boxes(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """Returns the (n, 32, 32, 3) crops of an RGB image around (n, 4) `boxes`. Margins stop at the image's edges."""
    margins = _CROP_MARGIN * (boxes[:, 2:] - boxes[:, :2])
    regions = (boxes + np.hstack([-margins, margins])).clip(0, image.size * 2)
    size = CROP_SIZE, CROP_SIZE
    resized = [image.resize(size, Image.Resampling.BILINEAR, region, _REDUCING_GAP) for region in regions.tolist()]
    return np.frombuffer(b"".join(crop.tobytes() for crop in resized), np.uint8).reshape(-1, *size, 3)


def compute_sign_logits(variables: Any, images: np.ndarray) -> np.ndarray:
    """Returns the (n,) log-odds that each of the (n, 32, 32, 3) `images` shows a sign."""
    batch_count = -(-len(images) // BATCH_SHAPE[0])
    batches = np.resize(images, (batch_count, *BATCH_SHAPE))
    class_logits = np.array([compute_class_logits(variables, batch) for batch in batches]).reshape(-1, 2)[: len(images)]
    return class_logits[:, 1] - class_logits[:, 0]
