"""Builds a `Listing` from the boxes of a detection dataset, and parses what its formats have in common."""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

from mlf_kelm_jax._io import csv_table
from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import File, OnError
from mlf_kelm_jax.data import _class_names, _grouping
from mlf_kelm_jax.data._boxes import BoxAnnotation
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.errors import InputError

# x1, y1, x2 and y2.
Corners = tuple[float, float, float, float]
_log = logging.getLogger(__name__)


class ListingBuilder:
    """Collects labelled boxes. A repeated box counts once, and a box with two labels is skipped with a note."""

    def __init__(self, annotation_format: str, on_error: OnError) -> None:
        self._annotation_format = annotation_format
        self._on_error = on_error
        self._labels: dict[tuple[File, BoxAnnotation], str] = {}
        self._label_conflicts: dict[tuple[File, BoxAnnotation], str] = {}

    def add_box(
        self,
        image: File,
        label: str,
        corners: Corners,
        image_size: tuple[float, float] | None,
        row: Row,
        *,
        is_oriented: bool = False,
    ) -> None:
        """Adds the box that `row` states, or reports it if it has no area. The rest is as in `BoxAnnotation`."""
        if not all(map(math.isfinite, corners)):
            raise row.make_error("a coordinate is not a finite number")
        try:
            annotation = BoxAnnotation(corners, image_size, is_oriented=is_oriented, origin=row.location)
        except InputError as error:
            self._on_error(error)
            return
        first_label = self._labels.setdefault((image, annotation), label)
        if _class_names.normalise_name(first_label) != _class_names.normalise_name(label):
            self._label_conflicts[image, annotation] = f"{row.location} is both {first_label!r} and {label!r}"

    def build(self, images: Iterable[File], ignored_regions: Sequence[tuple[File, BoxAnnotation]] = ()) -> Listing:
        """Returns the boxes in order of path and position. Those of `images` that have none are backgrounds."""
        if self._label_conflicts:  # Published datasets have a few, so they are not an error.
            examples = _class_names.format_examples(list(self._label_conflicts.values()), 2)
            _log.warning("Note: skipped the boxes that have two labels: %s.", examples)
        entries = [
            Entry(image, label, _grouping.get_group_name(image, ""), annotation)
            for (image, annotation), label in self._labels.items()
            if (image, annotation) not in self._label_conflicts
        ]
        annotated_images = {entry.file for entry in entries}
        background_files = [image for image in images if image not in annotated_images]
        return Listing(sort_entries(entries), background_files, ignored_regions, self._annotation_format)


def sort_entries(entries: Iterable[Entry[str]]) -> list[Entry[str]]:
    """Sorts by path and box, so that the order of a file's rows does not change a fitted model."""
    return sorted(entries, key=lambda entry: (str(entry.file).split("/"), entry.box.corners if entry.box else ()))


def parse_image_size(
    row: Row, width_column: str = "width", height_column: str = "height"
) -> tuple[float, float] | None:
    """Returns the image size that `row` states. Some tools write 0, 1 or nothing for an unknown size."""
    if not row.cells[width_column] or not row.cells[height_column]:
        return None
    [width], [height] = (csv_table.parse_coordinates([row], column) for column in (width_column, height_column))
    return (width, height) if min(width, height) > 1 else None


def compute_bounds(coordinates: Sequence[float]) -> Corners:
    """Returns the bounding box of points whose x and y alternate in `coordinates`."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def compute_rotated_bounds(corners: Corners, degrees: float, *, is_ellipse: bool = False) -> Corners:
    """Returns the bounding box of a box, or of the ellipse in it, after a rotation about its centre."""
    if not degrees:
        return corners
    x1, y1, x2, y2 = corners
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = (
        math.hypot(first * cosine, second * sine) if is_ellipse else first * cosine + second * sine
        for first, second in ((x2 - x1, y2 - y1), (y2 - y1, x2 - x1))
    )
    return (x1 + x2 - width) / 2, (y1 + y2 - height) / 2, (x1 + x2 + width) / 2, (y1 + y2 + height) / 2


def parse_json(file: File) -> Any:
    try:
        return json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON ({error}).") from error


def format_json_value(value: object) -> str:
    """Returns a JSON value as the text of a `Row`'s cell, since some tools write numbers as strings."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()
