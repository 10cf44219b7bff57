"""The values that every reader returns."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.errors import InputError

__all__ = ["Dataset", "ImageFormat", "Split"]


@dataclasses.dataclass(frozen=True)
class ImageFormat:
    """How an image file is converted to an array.

    Attributes:
      size: the height and the width that it is resized to, bilinearly.
      colour: keep RGB. Otherwise one channel of 0.299 R + 0.587 G + 0.114 B.
      crop: crop to the annotated box first, with no margin, where there is one.
    """

    size: int = 48
    colour: bool = False
    crop: bool = False

    def __post_init__(self) -> None:
        if self.size < 1:
            raise InputError(f"The image size must be positive, not {self.size}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3 if self.colour else 1


class Split(NamedTuple):
    """Labelled images.

    Attributes:
      images: (n, size, size, channels) uint8.
      labels: (n,) class indices.
      groups: (n,) ids shared by the images of one physical sign, such as the frames of a track.
      sizes: (n,) longer side of the sign in the original image, in pixels.
    """

    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    sizes: np.ndarray

    def take(self, rows: np.ndarray) -> "Split":
        """Returns the samples that the indices or the mask `rows` select."""
        return Split(*(column[rows] for column in self))


class Dataset(NamedTuple):
    """A training and a test split.

    Attributes:
      name: the dataset's name in reports.
      train: the training split.
      test: the test split.
      class_names: the name of each class index.
      synthetic: whether the images are generated.
      notes: caveats to report with any result.
      mirrored: if known, the class of each class's horizontal flip, or -1 if that is not a sign.
    """

    name: str
    train: Split
    test: Split
    class_names: tuple[str, ...]
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    mirrored: tuple[int, ...] | None = None
