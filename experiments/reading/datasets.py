"""The real crops on which the reader is validated and tested, with the number that each shows."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax.data import _records, gtsrb, lisa, splits

# The fraction of GTSRB's training tracks that is held out, as for the pretrained recogniser.
_VALIDATION_FRACTION = 0.1
# LISA's classes of signs whose number its annotators could not read. They have no label to compare with.
_UNREADABLE_SUFFIX = "Urdbl"


class Crops(NamedTuple):
    """The `images` of a split at their original sizes, and their (n,) `values`, with NaN for a sign without one."""

    split_name: str
    images: list[Image.Image]
    values: np.ndarray


def parse_class_values(class_names: Sequence[str]) -> np.ndarray:
    """Returns the number that ends each name, or NaN."""
    return np.array([float(match[0]) if (match := re.search(r"\d+$", name)) else np.nan for name in class_names])


def select_validation_tracks(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the validation mask of GTSRB's training split."""
    return splits.hold_out(labels, groups, fraction=_VALIDATION_FRACTION, seed=0)


def read_gtsrb(data_dir: Path) -> Iterator[Crops]:
    """Yields the validation tracks, and then the test split."""
    with gtsrb.open_entries(data_dir) as (train_entries, test_entries):
        labels = np.array([entry.label for entry in train_entries])
        mask = select_validation_tracks(labels, _number_tracks(train_entries))
        yield _decode_entries("GTSRB, validation", list(itertools.compress(train_entries, mask)), gtsrb.CLASS_NAMES)
        yield _decode_entries("GTSRB, test", test_entries, gtsrb.CLASS_NAMES)


def read_lisa(data_dir: Path) -> Iterator[Crops]:
    """Yields the even-numbered tracks for validation, and then the odd-numbered ones for testing."""
    with lisa.open_entries(data_dir) as (entries, class_names):
        is_readable = np.array([not class_names[entry.label].endswith(_UNREADABLE_SUFFIX) for entry in entries])
        parities = _number_tracks(entries) % 2
        for parity, name in enumerate(("LISA, even tracks", "LISA, odd tracks")):
            yield _decode_entries(
                name, list(itertools.compress(entries, is_readable & (parities == parity))), class_names
            )


def _number_tracks(entries: Sequence[_records.Entry[int]]) -> np.ndarray:
    return np.unique([entry.group for entry in entries], return_inverse=True)[1]


def _decode_entries(split_name: str, entries: Sequence[_records.Entry[int]], class_names: Sequence[str]) -> Crops:
    images = [_records.decode_entry(entry).image for entry in entries]
    return Crops(split_name, images, parse_class_values(class_names)[[entry.label for entry in entries]])
