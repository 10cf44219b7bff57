"""LISA Traffic Signs (Møgelmose, Trivedi and Moeslund, 2012), as published frames or as crops."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mlf_kelm_jax._io import csv_table
from mlf_kelm_jax.data import _benchmark_files, _records, splits
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat
from mlf_kelm_jax.errors import InputError

__all__ = ["TO_GTSRB", "load"]

# Model-labelled, from images of each class.
TO_GTSRB = {"stop": 14, "yield": 13, "doNotEnter": 17}

_TAG_COLUMN = "Annotation tag"
_TRACK_COLUMN = "Origin track"
_CORNER_COLUMNS = ("Upper left corner X", "Upper left corner Y", "Lower right corner X", "Lower right corner Y")
# The fraction of each class's tracks that is the test split.
_TEST_FRACTION = 0.25


def load(data_dir: str | Path, image_format: ImageFormat, *, cache_dir: Path | None = None) -> Dataset:
    """Reads the crops that `crops.csv` lists or, without it, the boxes of `allAnnotations.csv`.

    Either way an image is its box with no margin. LISA publishes no split, so a fixed quarter of
    each class's tracks is the test split. Classes are numbered by tag, alphabetically.
    """
    with open_entries(Path(data_dir)) as (entries, class_names):
        samples = _records.decode_entries(entries, image_format, cache_dir)
    test_mask = splits.hold_out(samples.labels, samples.groups, fraction=_TEST_FRACTION, seed=0)
    return Dataset("LISA", samples.take(~test_mask), samples.take(test_mask), class_names)


@contextlib.contextmanager
def open_entries(data_dir: Path) -> Iterator[tuple[list[_records.Entry[int]], tuple[str, ...]]]:
    """Lists the entries and the class names. The files can be read until the context ends."""
    with _benchmark_files.open_tree(data_dir, archive_pattern=r"signdatabase[^/]*\.zip") as tree:
        crop_table = tree.find_file(r"crops\.csv")
        table = crop_table or tree.find_file(r"allannotations\.csv")
        if table is None:
            raise InputError(f"{data_dir} has neither allAnnotations.csv nor crops.csv.")
        path_column, corner_columns = ("Crop", ()) if crop_table else ("Filename", _CORNER_COLUMNS)
        rows = csv_table.read_table(table, path_column, _TAG_COLUMN, _TRACK_COLUMN, *corner_columns).rows
        if not rows:
            raise InputError(f"{table} lists no images.")
        names_by_tag = {row.get_text(_TAG_COLUMN).lower(): row.get_text(_TAG_COLUMN) for row in rows}
        labels_by_tag = {tag: label for label, tag in enumerate(sorted(names_by_tag))}
        entries = [
            _records.Entry(
                tree.get_file(table.directory.path, row.get_text(path_column), listed_in=table),
                labels_by_tag[row.get_text(_TAG_COLUMN).lower()],
                row.get_text(_TRACK_COLUMN).lower(),
                _benchmark_files.parse_box(row, corner_columns, margin=0) if corner_columns else None,
            )
            for row in rows
        ]
        yield _benchmark_files.drop_duplicates(entries), tuple(names_by_tag[tag] for tag in labels_by_tag)
