"""GTSDB: one gt.txt, with one line per box and no header."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Sequence

from mlf_kelm_jax._io import csv_table
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data._formats import box_listing, paths
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "GTSDB"
FILE_NAME = "gt.txt"

_IMAGE_COLUMN = "the image"
_CORNER_COLUMNS = ("left", "top", "right", "bottom")
_CLASS_COLUMN = "the class"
_COLUMNS = (_IMAGE_COLUMN, *_CORNER_COLUMNS, _CLASS_COLUMN)
_GTSRB_CLASS_COUNT = 43
# TestIJCNN2013.zip has the scenes that gt.txt numbers from 00600, under these names.
_TEST_ARCHIVE_STEMS = frozenset(f"{number:05d}" for number in range(300))
# A file extension, then five numbers. The group is the delimiter.
_BOX_LINE = re.compile(r'\.[A-Za-z]{3,4}"? *([;,|\t ])\1*+(?: *+"?-?\d[\d.Ee+]*+"? *\1++){4} *"?\d')
# A box line must be within this many bytes.
_MARKER_BYTES = 2**15
_log = logging.getLogger(__name__)


def is_annotation_file(file: File) -> bool:
    """Returns whether a text file has a line of an image name and five numbers."""
    return bool(_BOX_LINE.search(file.read_text(_MARKER_BYTES)))


def read_listing(annotation_files: Sequence[File], on_error: OnError, *, has_custom_classes: bool) -> Listing:
    """Reads the boxes of the images that are present. Unless `has_custom_classes`, the classes are GTSRB's."""
    builder = box_listing.ListingBuilder(FORMAT, on_error)
    all_images = []
    for file in annotation_files:
        rows = _read_rows(file)
        stems = [paths.get_image_stem(re.split(r"[/\\]", row.get_text(_IMAGE_COLUMN))[-1]) for row in rows]
        images = _list_images(file, set(stems))
        images_by_stem = _index_by_stem(file, images, set(stems))
        all_images += images
        coordinates = zip(*(csv_table.parse_coordinates(rows, column) for column in _CORNER_COLUMNS), strict=True)
        for row, stem, (left, top, right, bottom) in zip(rows, stems, coordinates, strict=True):
            if has_custom_classes:
                class_index = row.parse_integer(_CLASS_COLUMN)
            else:
                class_index = row.parse_class_index(_CLASS_COLUMN, _GTSRB_CLASS_COUNT)
            if image := images_by_stem.get(stem):
                corners = left, top, right + 1, bottom + 1  # GTSDB includes both corners.
                builder.add_box(image, str(class_index), corners, None, row)
        # One gt.txt covers the training and the test images, which users keep in separate directories.
        if absent_count := len(set(stems) - images_by_stem.keys()):
            _log.warning("Note: skipped %s of the scenes that %s lists, which are absent.", f"{absent_count:,}", file)
    return builder.build(all_images)


def _list_images(file: File, stems: set[str]) -> list[File]:
    """Returns the images beside `file` if it lists any of them, or else those of the subdirectories that it lists."""
    for max_depth in 0, float("inf"):
        images = list(filter(paths.is_image, file.directory.list_files(max_depth)))
        directories = {image.directory for image in images if paths.get_image_stem(image.name) in stems}
        # The numbered subdirectories hold crops, which have the same file names as the scenes.
        directories = {directory for directory in directories if not (max_depth and directory.name.isdigit())}
        stems_by_directory = defaultdict(set)
        for image in images:
            stems_by_directory[image.directory].add(paths.get_image_stem(image.name))
        for directory in sorted(directories, key=str):
            if _is_test_archive(directory, stems_by_directory[directory], stems):
                directories.remove(directory)
                message = (
                    f"{directory} is GTSDB's test archive, which numbers its scenes from 00000, so the boxes of {file} "
                    "are for other scenes"
                )
                if not directories:
                    raise InputError(f"{message}. Use the scenes 00600 to 00899 of FullIJCNN2013.zip.")
                _log.warning("Note: %s. It is skipped.", message)
        if directories:
            return [image for image in images if image.directory in directories]
    raise InputError(
        f"None of the scenes that {file} lists is beside it or below it. To read the subdirectories as classes, "
        "move that file away."
    )


def _is_test_archive(directory: Directory, stems: set[str], listed_stems: set[str]) -> bool:
    """Returns whether the `stems` in `directory` are TestIJCNN2013.zip's, although gt.txt lists later scenes too.

    Under another name than a split's, it must have all 300 scenes, since a few could be from the training archive.
    """
    name = directory.name.lower()
    if not stems <= _TEST_ARCHIVE_STEMS or listed_stems <= _TEST_ARCHIVE_STEMS or name.startswith("train"):
        return False
    return name.startswith("test") or stems == _TEST_ARCHIVE_STEMS


def _index_by_stem(file: File, images: Sequence[File], stems: set[str]) -> dict[str, File]:
    images_by_stem: dict[str, File] = {}
    for image in images:
        stem = paths.get_image_stem(image.name)
        if stem in stems and (other := images_by_stem.setdefault(stem, image)) != image:
            raise InputError(f"{file} could be for {other} or {image}. Put it in a directory with only its scenes.")
    return images_by_stem


def _read_rows(file: File) -> list[Row]:
    text = file.read_text()
    first_box_line = _BOX_LINE.search(text)
    assert first_box_line
    rows: list[Row] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        raw_cells = next(csv.reader([line.strip()], delimiter=first_box_line[1], skipinitialspace=True))
        cells = [cell.strip() for cell in raw_cells if cell.strip()]
        is_title = not rows and not any(suffix in line.lower() for suffix in image_io.SUFFIXES)
        if not cells or is_title or cells[0].startswith("#"):
            continue
        row = Row(dict(zip(_COLUMNS, cells, strict=False)), file, line_number)
        if len(cells) != len(_COLUMNS):
            raise row.make_error("expected an image, the box's left, top, right and bottom, and a class index")
        rows.append(row)
    return rows
