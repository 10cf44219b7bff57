"""YOLO: one text file per image with one line per box, and the class names in data.yaml or classes.txt."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlf_kelm_jax._io.csv_table import MissingColumnError, Row
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._boxes import NORMALISED
from mlf_kelm_jax.data._formats import box_listing, name_tables, sidecars, yolo_geometry
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "YOLO"

# A class index and at least four numbers, of which one has decimals.
_BOX_LINE = re.compile(r"^[ \t]*\d+(\.0*)?(?=.*[.,]\d)([ \t,;]+-?\d*\.?\d++([eE][+-]?\d+)?+){4,}+,?\s*$")
# A box line must be within this many bytes, which hold a long polygon.
_MARKER_BYTES = 2**15
_NAMES_FILE = re.compile(r"(classes|labels)\.txt|.+\.(names|labels|ya?ml)", re.IGNORECASE)
# The class names are looked for this many levels above the boxes, as from train/labels/camera/ to the dataset's root.
_MAX_NAMES_FILE_DEPTH = 3
_KEYPOINT_SHAPE = re.compile(r"^kpt_shape\s*:", re.MULTILINE)
_CLASS_COLUMN = "the class"
_log = logging.getLogger(__name__)


def is_annotation_file(file: File) -> bool:
    """Returns whether a text file has this format's marker: a line that is a box."""
    return any(map(_BOX_LINE.match, file.read_text(_MARKER_BYTES).splitlines()))


def is_names_file(file: File) -> bool:
    return bool(_NAMES_FILE.fullmatch(file.name))


def read_listing(
    annotation_files: Sequence[File],
    images: Sequence[File],
    on_error: OnError,
    *,
    keep_class_indices: bool,
    names_file: File | None = None,
) -> Listing:
    """Reads the boxes. Unless `keep_class_indices`, `names_file` or else the nearest such file names the classes."""
    pairs, dataset_images = sidecars.pair_files(annotation_files, images, on_error)
    names_files: dict[Directory, File | None] = dict.fromkeys(file.directory for file in pairs)
    if not keep_class_indices:
        names_files = {directory: names_file or _find_names_file(directory) for directory in names_files}
        _log_names_files(names_files)
    read_names = functools.cache(name_tables.read_class_names)

    rows_by_directory: dict[Directory, list[Row]] = defaultdict(list)
    for file in pairs:
        rows_by_directory[file.directory] += _read_rows(file)
    builder = box_listing.ListingBuilder(FORMAT, on_error)
    for directory, rows in rows_by_directory.items():
        boxes = yolo_geometry.parse_boxes(rows, has_keypoints=_states_keypoints(directory))
        for row, corners in zip(rows, boxes, strict=True):
            label = str(class_index := row.parse_integer(_CLASS_COLUMN))
            if class_index < 0:
                raise row.make_error(f"the class is {label}, but classes count from 0")
            if table := names_files[directory]:
                names = read_names(table)
                if label not in names:
                    raise row.make_error(
                        f"the class {label} is not among the {len(names)} of {table}, which count from 0"
                    )
                label = names[label]
            builder.add_box(pairs[row.file], label, corners, NORMALISED, row)
    return builder.build(dataset_images)


def _read_rows(file: File) -> Iterator[Row]:
    for line_number, raw_line in enumerate(file.read_text().splitlines(), 1):
        line = raw_line.partition("#")[0].strip().rstrip(",")
        # If a line has another delimiter, a comma within a number is a decimal comma.
        delimiter = r",?\s+|;" if re.search(r"[\s;]", line) else ","
        if cells := [cell for cell in re.split(delimiter, line) if cell]:
            coordinates = {f"number {position}": cell for position, cell in enumerate(cells[1:], 2)}
            yield Row({_CLASS_COLUMN: cells[0], **coordinates}, file, line_number)


def _list_names_files(directory: Directory) -> Iterator[list[File]]:
    """Yields the files that could name classes in `directory`, and then in each directory above it."""
    for _ in range(_MAX_NAMES_FILE_DEPTH + 1):
        yield list(filter(is_names_file, directory.list_files(max_depth=0)))
        directory = directory.parent


def _states_keypoints(directory: Directory) -> bool:
    """Returns whether a YAML file in the nearest directory that has one has Ultralytics' key `kpt_shape`."""
    for files in _list_names_files(directory):
        if yaml_files := [file for file in files if file.name.lower().endswith((".yaml", ".yml"))]:
            return any(_KEYPOINT_SHAPE.search(file.read_text()) for file in yaml_files)
    return False


def _find_names_file(directory: Directory) -> File | None:
    """Returns the file of class names in `directory`, or else in the nearest directory above that has one."""
    for files in _list_names_files(directory):
        names_by_file, index_files = {}, []
        for file in files:
            try:
                names = name_tables.read_class_names(file)
            except MissingColumnError:
                if Path(file.name.lower()).stem == "data":
                    raise
                continue  # Any other YAML file may hold a program's settings.
            if all(index == name for index, name in names.items()):
                index_files.append(file)  # It states only the number of classes, so a file with names has precedence.
            else:
                names_by_file[file] = {index: _class_names.normalise_name(name) for index, name in names.items()}
        if names_by_file:
            first_file, *other_files = names_by_file
            for other_file in other_files:
                if names_by_file[other_file] != names_by_file[first_file]:
                    raise InputError(
                        f"{first_file} and {other_file} name the classes differently. Choose one with --class_names."
                    )
            return first_file
        if index_files:
            return index_files[0]
    return None


def _log_names_files(names_files: dict[Directory, File | None]) -> None:
    for file, directory in {file: directory for directory, file in names_files.items()}.items():
        if file:
            _log.info("Note: the class names are read from %s.", file)
        else:
            _log.warning("Note: no data.yaml or classes.txt is in or above %s to name the classes.", directory)
