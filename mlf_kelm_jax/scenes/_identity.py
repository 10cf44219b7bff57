"""Decides whether a detection at a track's predicted position shows another sign than the track's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.recognizer import Verdicts

# A class is trusted if the sign is not unknown and has this confidence.
_MIN_TRUSTED_CONFIDENCE = 0.8
# A sign of fewer pixels is misclassified too often to be told from another.
_MIN_SIZE = 20
# The same where the sign's size changes, so that its closer views may overrule the distant ones.
_MIN_CHANGING_SIZE = 32
# Two sizes differ if their logarithms differ by more than this.
_MAX_LOG_SIZE_NOISE = 0.2
# A track is continuous if its last detection is at most this many seconds old.
_MAX_CONTINUOUS_SECONDS = 0.25
# Crops are compared at this width and height.
_PATTERN_SIZE = 8
# Two patterns with a lower correlation show different signs.
_MIN_SAME_SIGN_CORRELATION = 0.3


class Crop(NamedTuple):
    """The RGB `image` of a detection with the margin of `crop_box`, and its `box` in that image."""

    image: Image.Image
    box: Box


class View(NamedTuple):
    """What one detection shows.

    Attributes:
      size: its size in pixels.
      is_truncated: whether it touches the frame's edge.
      trusted_label: its class if that is trusted, or None.
      pattern: its downsampled pixels as a centred unit vector, or None without a crop.
    """

    size: float
    is_truncated: bool
    trusted_label: int | None
    pattern: np.ndarray | None


def make_views(predictions: Verdicts, sizes: np.ndarray, is_truncated: np.ndarray, crops: Sequence[Crop]) -> list[View]:
    """Returns the view of each detection of one frame. `crops` may be empty."""
    is_trusted = np.zeros(len(sizes), bool)
    if predictions.probabilities is not None and len(sizes):
        is_confident = np.asarray(predictions.probabilities).max(1) >= _MIN_TRUSTED_CONFIDENCE
        is_trusted = is_confident & ~np.asarray(predictions.unknown)
    return [
        View(
            float(size),
            bool(is_truncated[index]),
            trusted_label=int(predictions.labels[index]) if is_trusted[index] else None,
            pattern=_compute_pattern(crops[index]) if crops else None,
        )
        for index, size in enumerate(sizes)
    ]


class Identity:
    """The views of one track with which a new detection is compared."""

    def __init__(self, first_view: View) -> None:
        self._first_view = self._last_view = first_view
        self._last_trusted_view: View | None = None

    def add_view(self, view: View) -> None:
        self._last_view = view
        if view.trusted_label is not None:
            self._last_trusted_view = view

    def is_other_sign(self, view: View, elapsed_seconds: float) -> bool:
        """Compares classes if both are trusted, and otherwise pixels. In doubt, it is the same sign."""
        has_changed_size = _differ_in_size(self._first_view, self._last_view)
        if has_changed_size and elapsed_seconds <= _MAX_CONTINUOUS_SECONDS:
            return False  # No other sign can take over the trajectory of one that is approaching or receding.
        trusted_view = None if view.trusted_label is None else self._last_trusted_view
        reference = trusted_view or self._last_view
        min_size = _MIN_CHANGING_SIZE if has_changed_size or _differ_in_size(reference, view) else _MIN_SIZE
        if min(view.size, reference.size) < min_size or view.is_truncated or reference.is_truncated:
            return False
        if trusted_view:
            return view.trusted_label != trusted_view.trusted_label
        if view.pattern is None or reference.pattern is None:
            return False
        return bool(view.pattern @ reference.pattern < _MIN_SAME_SIGN_CORRELATION)


def _differ_in_size(first: View, second: View) -> bool:
    return abs(math.log(first.size / second.size)) > _MAX_LOG_SIZE_NOISE


def _compute_pattern(crop: Crop) -> np.ndarray:
    pixels = np.asarray(crop.image.resize((_PATTERN_SIZE, _PATTERN_SIZE), Image.Resampling.BILINEAR, crop.box), float)
    centred_pixels = (pixels - pixels.mean()).ravel()
    return centred_pixels / max(np.linalg.norm(centred_pixels), 1e-6)
