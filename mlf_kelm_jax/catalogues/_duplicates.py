"""Keeps signs that look the same from being rival classes."""

import re
from collections.abc import Sequence

import numpy as np
import scipy  # It imports its submodules on first use.
from PIL import Image

from mlf_kelm_jax.catalogues._sign import Sign
from mlf_kelm_jax.data import _class_names

_THUMBNAIL_SIZE = 32
# Drawings are identical if no mean over a window of thumbnail pixels differs by more than this, from 0 to 1. At
# 0.08, signs that differ in one small digit or letter would be identical.
_MAX_LOCAL_DIFFERENCE = 0.03
_WINDOW_SIZE = 3
# The stride of the windows that index the drawings. The others are compared only for the candidates.
_INDEX_STRIDE = 4
# The standard deviation, in thumbnail pixels, of the blur that hides how two artists drew one sign.
_BLUR_SIGMA = 4 / 3


def sort_plainest_first(signs: Sequence[Sign]) -> list[Sign]:
    """Sorts known classes first, then codes before words, short before long, and otherwise in natural order."""

    def get_sort_key(sign: Sign) -> tuple[object, ...]:
        identifier = re.sub(r"\[.*\]$", "", sign.identifier)
        is_word = sign.metadata.code is not None and not re.search(r"\d", identifier)
        return not sign.is_known, is_word, len(identifier), _class_names.get_natural_sort_key(identifier)

    return sorted(signs, key=get_sort_key)


def merge_identical_drawings(signs: Sequence[Sign]) -> list[Sign]:
    """Leaves each drawing only to the plainest sign that has it, and returns the signs that still have a drawing."""
    owned_templates = [(sign, template) for sign in sort_plainest_first(signs) for template in sign.templates]
    thumbnails = np.stack([_make_thumbnail(template.image) for _, template in owned_templates])
    window_means = scipy.ndimage.uniform_filter(thumbnails, _WINDOW_SIZE, axes=(1, 2))
    keys = window_means[:, 1::_INDEX_STRIDE, 1::_INDEX_STRIDE].reshape(len(thumbnails), -1)
    tree = scipy.spatial.KDTree(keys)

    for sign in signs:
        sign.templates = []
    is_duplicate = np.zeros(len(keys), bool)
    for index, (sign, template) in enumerate(owned_templates):
        if is_duplicate[index]:
            continue
        sign.templates.append(template)
        for candidate in sorted(tree.query_ball_point(keys[index], _MAX_LOCAL_DIFFERENCE, p=np.inf)):
            other_sign = owned_templates[candidate][0]
            if candidate <= index or other_sign is sign or is_duplicate[candidate]:
                continue
            if np.abs(window_means[candidate] - window_means[index]).max() <= _MAX_LOCAL_DIFFERENCE:
                is_duplicate[candidate] = True
                sign.add_alternative(other_sign)
    return [sign for sign in signs if sign.templates]


def compute_descriptor(drawing: np.ndarray) -> np.ndarray:
    """Returns a vector whose Euclidean distances are RMS differences between blurred signs, from 0 to 1."""
    blurred = scipy.ndimage.gaussian_filter(_make_thumbnail(drawing), _BLUR_SIGMA, axes=(0, 1))[::2, ::2]
    return blurred.ravel() / np.float32(np.sqrt(blurred.size))


def _make_thumbnail(drawing: np.ndarray) -> np.ndarray:
    """Returns the sign on grey, stretched to a square as a crop is, as RGB from 0 to 1."""
    sign = Image.fromarray(drawing)
    on_grey = Image.alpha_composite(Image.new("RGBA", sign.size, "grey"), sign).convert("RGB")
    thumbnail = on_grey.resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.BOX, sign.getbbox())
    return np.asarray(thumbnail, np.float32) / 255
