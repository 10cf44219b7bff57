"""CSV tables of image paths and classes: from spreadsheets, annotation tools, `predict` and `detect`."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mlf_kelm_jax._io import csv_table, filesystem
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.csv_table import MissingColumnError, Row, Table
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data import _class_names, _grouping
from mlf_kelm_jax.data._boxes import BoxAnnotation
from mlf_kelm_jax.data._formats import box_listing, csv_boxes, paths
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "CSV"
SUFFIXES = (".csv", ".tsv")

# Each list of aliases is in order of precedence.
_PATH_ALIASES = (
    *("path", "filename", "filepath", "file", "image", "image path", "image name", "image file", "img", "img path"),
    *("img name", "picture", "photo", "fname", "image id", "id", "name"),
)
_CLASS_ALIASES = (
    *("label", "class", "class name", "label name", "annotation tag", "classid", "category", "labels", "name"),
    *("category id", "label id", "sign class", "sign", "sign name", "sign type", "category name"),
)
# Beside a class column of integers, one of these has the names of those classes.
_NAME_ALIASES = ("name", "class name", "label name", "sign name", "category name")
_GROUP_ALIASES = ("group", "track", "track id", "origin track")
# Beside `path`, any of these marks a table that `predict` or `detect` wrote.
_PREDICTION_COLUMNS = ("confidence", "unknown", "folder", "guess", "label_2", "name_2")
# What a spreadsheet makes of a class name such as 3-1, 1/2 or -stop.
_DATE_OR_FORMULA_ERROR = re.compile(
    r"#[A-Z/0]+[?!]|\d{1,2}[-/.]\d{1,2}[-/.]20\d\d|20\d\d-\d\d-\d\d|"
    r"\d{1,2}(-|\. ?)(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
)
_ONE_HOT_CELL = re.compile(r"([01]([.,]0+)?([eE][+-]?0+)?)?")
_DECIMAL = re.compile(r"\d+[.,]\d+")
_log = logging.getLogger(__name__)


class LabelTable(NamedTuple):
    """A table with its path and class columns identified.

    Attributes:
      table: the header and the rows.
      path_column: the column of image paths.
      class_column: the column of class names, or None if `one_hot_columns` give the class.
      one_hot_columns: one column per class, with a 1 in each row.
      is_prediction: whether `predict` or `detect` wrote the table.
      index_column: a column that numbers the classes that `class_column` names, if any.
    """

    table: Table
    path_column: str
    class_column: str | None
    one_hot_columns: Sequence[str] = ()
    is_prediction: bool = False
    index_column: str | None = None


def parse_label_table(file: File) -> LabelTable:
    """Reads a table and identifies its columns. Raises `MissingColumnError` if it has no paths or no classes."""
    try:
        table = csv_table.read_table(file, _PATH_ALIASES, _CLASS_ALIASES, rename=False)
    except MissingColumnError:
        if one_hot_table := _parse_one_hot_table(file):
            return one_hot_table
        raise
    path_column = table.find_column(*_PATH_ALIASES)
    assert path_column
    class_column = table.find_column(*(alias for alias in _CLASS_ALIASES if alias != path_column.lower()))
    assert class_column
    name_column = table.find_column(*(alias for alias in _NAME_ALIASES if alias != path_column.lower()))
    has_prediction_columns = bool(table.find_column("path") and table.find_column(*_PREDICTION_COLUMNS))
    # As in predict's table, `label` may number the classes that `name` names.
    is_label_column = class_column == table.find_column("label")
    is_numbered = all(row.is_integer(class_column) for row in table.rows if row.cells[class_column])
    index_column = None
    if name_column not in (None, class_column) and (is_numbered or (is_label_column and has_prediction_columns)):
        index_column, class_column = class_column, name_column
    is_prediction = has_prediction_columns and (
        class_column == table.find_column("name") or (is_label_column and is_numbered)
    )
    return LabelTable(table, path_column, class_column, is_prediction=is_prediction, index_column=index_column)


def find_label_tables(files: Sequence[File], images: Sequence[File]) -> list[LabelTable]:
    """Returns the tables among `files` that have this format's marker: a row that gives one of `images` a class."""
    label_tables = []
    for file in files:
        if filesystem.get_suffix(file.name) in SUFFIXES:
            try:
                label_tables.append(parse_label_table(file))
            except MissingColumnError:
                continue
    stems = {paths.get_image_stem(image.name) for image in images} if label_tables else set()
    return [candidate for candidate in label_tables if _lists_an_image(candidate.table, candidate.path_column, stems)]


def check_no_unread_table(directory: Directory, images: Sequence[File]) -> None:
    """Raises if a table in `directory` has only the paths of `images` and a column that could be their classes.

    The subdirectories would otherwise be taken for the classes. That is right only if the column repeats their names.
    """
    for file in directory.list_files(max_depth=0):
        if filesystem.get_suffix(file.name) not in SUFFIXES:
            continue
        try:
            table = csv_table.read_table(file, _PATH_ALIASES, rename=False)
        except MissingColumnError:
            continue
        path_column = table.find_column(*_PATH_ALIASES)
        other_columns = [name for name in table.header if name and name != path_column]
        if len(other_columns) != 1 or table.find_column(*_CLASS_ALIASES, *_GROUP_ALIASES, "split") in other_columns:
            continue
        assert path_column
        values = {row.cells[other_columns[0]] for row in table.rows}
        subdirectory_keys = {_class_names.normalise_name(child.name) for child in directory.list_subdirectories()}
        is_categorical = 1 < len(values) < len(table.rows)
        if (
            is_categorical
            and not set(map(_class_names.normalise_name, values)) <= subdirectory_keys
            and _lists_an_image(table, path_column, {paths.get_image_stem(image.name) for image in images})
        ):
            raise InputError(
                f"{file} lists the images with a column {other_columns[0]!r}. If that is their class, rename it to "
                "`label`. If the subdirectories are the classes, move that file away."
            )


def read_listing(label_table: LabelTable, on_error: OnError, known: Sequence[str] = ()) -> Listing:
    """Reads a table's entries. `known` has the class names of the model that they are for."""
    table, path_column = label_table.table, label_table.path_column
    box_columns = None
    # LISA's crops.csv has the path of each crop, beside the path and the box of the frame that it came from.
    crop_column = table.find_column("crop")
    if crop_column and table.rows and filesystem.get_suffix(table.rows[0].cells[crop_column]) in image_io.SUFFIXES:
        path_column = crop_column
    elif label_table.class_column:
        box_columns = csv_boxes.find_box_columns(table)

    rows, background_rows = _partition_rows(label_table, box_columns, on_error)
    if not rows:
        return Listing([])
    labels = _parse_labels(label_table, rows, known)
    _check_labels_are_not_indices(table, labels, known)
    boxes: Sequence[BoxAnnotation | None] = [None] * len(rows)
    if box_columns:
        boxes = csv_boxes.parse_boxes(rows, box_columns)
    frames = [_parse_video_frame(table, row, path_column) for row in rows]
    images = paths.resolve_image_paths(
        rows + background_rows,
        path_column,
        on_error,
        base_column=table.find_column("folder") if label_table.is_prediction else None,
        # A prediction's paths are exact, and cameras reuse file names.
        allow_search=not label_table.is_prediction,
    )

    group_column = table.find_column(*_GROUP_ALIASES)
    entries: dict[tuple[File, BoxAnnotation | None], Entry[str]] = {}
    for row, label, box, (time, stream), file in zip(rows, labels, boxes, frames, images, strict=False):
        if not file:
            continue
        image = file._replace(time=time, stream=stream)
        group = (group_column and row.cells[group_column]) or _grouping.get_group_name(image, label)
        first_entry = entries.setdefault((image, box), Entry(image, label, group, box))
        if _class_names.normalise_name(first_entry.label) != _class_names.normalise_name(label):
            raise row.make_error(f"{'this box in ' if box else ''}{image} was given another label above")
    background_files = list(filter(None, images[len(rows) :]))
    return Listing(box_listing.sort_entries(entries.values()), background_files, annotation_format=FORMAT)


def _lists_an_image(table: Table, path_column: str, image_stems: set[str]) -> bool:
    names = (re.split(r"[/\\]", row.cells[path_column])[-1] for row in table.rows)
    return any(paths.get_image_stem(name) in image_stems for name in names)


def _partition_rows(
    label_table: LabelTable, box_columns: csv_boxes.BoxColumns | None, on_error: OnError
) -> tuple[list[Row], list[Row]]:
    """Returns the rows that have a class, and those that are an image with no sign. The rest are reported."""
    table, class_column = label_table.table, label_table.class_column
    if not class_column:
        return table.rows, []
    labelled_rows, background_rows, unlabelled_rows = [], [], []
    for row in table.rows:
        has_no_box = box_columns and not any(row.cells[column] for column in box_columns.coordinates)
        if row.cells[class_column]:
            labelled_rows.append(row)
        elif has_no_box and row.cells[label_table.path_column]:
            background_rows.append(row)
        else:
            unlabelled_rows.append(row)
    if unlabelled_rows:
        others = f", as in {len(unlabelled_rows) - 1:,} more rows" if len(unlabelled_rows) > 1 else ""
        error = unlabelled_rows[0].make_error(f"{class_column} is empty{others}")
        if not labelled_rows:
            raise error
        on_error(error)
    return labelled_rows, background_rows


def _parse_labels(label_table: LabelTable, rows: Sequence[Row], known: Sequence[str]) -> list[str]:
    """Returns the class name of each row."""
    table, class_column = label_table.table, label_table.class_column
    if not class_column:
        return [_parse_one_hot_label(row, label_table.one_hot_columns) for row in rows]
    label_column = table.find_column("label")
    if label_table.is_prediction and class_column == label_column:
        raise InputError(
            f"{table.file} comes from predict, but its column `name` is gone, and `label` has only one model's "
            "class indices. Keep `name`. If the numbers are the class names, rename their column to `name`."
        )
    labels = [csv_table.unescape_formula(row.get_text(class_column)) for row in rows]
    unknown_column = table.find_column("unknown") if label_table.is_prediction else None
    for row, label in zip(rows, labels, strict=True):
        # A spreadsheet that converts dates also rewrites a prediction's true and false in capitals.
        is_unconverted = unknown_column and row.cells[unknown_column] in ("true", "false")
        if _DATE_OR_FORMULA_ERROR.fullmatch(label) and label not in known and not is_unconverted:
            raise row.make_error(f"a spreadsheet has turned {class_column} into {label!r}; import that column as text")
        if label.startswith('[{"'):
            raise row.make_error(
                f"{class_column} is JSON, as in Label Studio's CSV format; export as COCO or YOLO, with the images"
            )
    if label_table.index_column:
        _compare_labels_with_names(label_table, rows, label_table.index_column, labels)

    # detect copies an unknown sign's name to `guess`. Until someone edits either cell, the row has no class.
    if label_table.is_prediction and (guess_column := table.find_column("guess")):
        guesses = [_class_names.normalise_name(csv_table.unescape_formula(row.cells[guess_column])) for row in rows]
        return [
            _class_names.UNNAMED if _class_names.normalise_name(label) == guess else label
            for label, guess in zip(labels, guesses, strict=True)
        ]
    return labels


def _compare_labels_with_names(
    label_table: LabelTable, rows: Sequence[Row], label_column: str, names: Sequence[str]
) -> None:
    """Checks that `label` and `name` match one to one. In a prediction, a mismatch is a correction and gets a note."""
    name_counts: dict[int, Counter[str]] = defaultdict(Counter)
    first_indices: dict[str, int] = {}
    mismatched_rows = []
    for row, name in zip(rows, map(_class_names.normalise_name, names), strict=True):
        cell = row.cells[label_column]
        if row.is_integer(label_column):
            class_index = row.parse_integer(label_column)
            name_counts[class_index][name] += 1
            if len(name_counts[class_index]) > 1 or first_indices.setdefault(name, class_index) != class_index:
                mismatched_rows.append(row)
        elif cell and _class_names.normalise_name(cell) != name:
            raise row.make_error(f"{label_column} is {cell!r}, but the class is read from `name`; correct that column")
    if not mismatched_rows:
        return

    uncorrected_names = Counter(
        next(iter(counts)) for counts in name_counts.values() if len(counts) == 1 and counts.total() > 1
    )
    for name, class_count in uncorrected_names.items():
        if class_count > 1 and _DECIMAL.fullmatch(name):
            raise InputError(
                f"In {label_table.table.file}, {class_count} labels are all named {name}. A spreadsheet drops the "
                f"zero of {name}0; import that column as text. If they are one class, delete the column {label_column}."
            )
    if not label_table.is_prediction:
        raise mismatched_rows[0].make_error(
            f"{label_column} and {label_table.class_column} do not match one to one, so either could be the class; "
            "delete the other column"
        )
    _log.info(
        "Note: the classes are read from the column `name`, which disagrees with `label`, first at %s.",
        mismatched_rows[0].location,
    )


def _check_labels_are_not_indices(table: Table, labels: Sequence[str], known: Sequence[str]) -> None:
    """Raises if `path,label` could be what is left of predict's table, for a model whose class names are numbers."""
    if [csv_table.normalise_column_name(name) for name in table.header if name] != ["path", "label"]:
        return
    label_keys = set(map(_class_names.normalise_name, labels))
    known_keys = set(map(_class_names.normalise_name, known))
    could_be_indices = label_keys <= set(map(str, range(len(known))))
    if could_be_indices and label_keys & known_keys and label_keys - known_keys:
        raise InputError(
            f"In {table.file}, `label` may hold the model's class indices, as predict writes them, or its class names, "
            "which are numbers too. Keep predict's column `name`. If they are names, rename the column to `name`."
        )


def _parse_video_frame(table: Table, row: Row, path_column: str) -> tuple[float | None, int | None]:
    """Returns the `time` and `stream` of the row's frame, as in `File`. Both are None if its file is not a video."""
    if not video_io.is_video(row.get_text(path_column)):
        return None, None
    if not (time_column := table.find_column("time")):
        raise row.make_error("it names a video, so the table needs detect's column `time` to identify the frame")
    stream_column = table.find_column("stream")
    stream = row.parse_integer(stream_column) if stream_column and row.cells[stream_column] else None
    return row.parse_number(time_column), stream


def _parse_one_hot_table(file: File) -> LabelTable | None:
    """Reads a table such as Roboflow's _classes.csv, in which each column of only 0 and 1 is a class."""
    try:
        table = csv_table.read_table(file, _PATH_ALIASES, rename=False)
    except MissingColumnError:
        return None
    path_column = table.find_column(*_PATH_ALIASES)
    assert path_column

    def is_one_hot(column: str) -> bool:
        cells = {row.cells[column] for row in table.rows}
        return any(cells) and all(map(_ONE_HOT_CELL.fullmatch, cells))

    columns = [name for name in table.header if name and name != path_column and is_one_hot(name)]
    if len(columns) < 2:
        return None
    for name in columns:
        table.find_column(name)  # This raises if the column is repeated.
        if "\ufffd" in name:
            raise InputError(f"The header of {file} is not UTF-8 text; save the file as CSV UTF-8.")
    unlabeled_column = table.find_column("unlabeled")
    rows = [row for row in table.rows if _list_hot_columns(row, columns) != [unlabeled_column]]
    if skipped_count := len(table.rows) - len(rows):
        _log.info("Note: skipped %d rows of %s that are marked as unlabeled.", skipped_count, file)
    class_columns = [name for name in columns if name != unlabeled_column]
    return LabelTable(table._replace(rows=rows), path_column, None, class_columns)


def _list_hot_columns(row: Row, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if row.cells[name].startswith("1")]


def _parse_one_hot_label(row: Row, class_columns: Sequence[str]) -> str:
    hot_columns = _list_hot_columns(row, class_columns)
    if len(hot_columns) != 1:
        raise row.make_error(
            f"expected a 1 in one of the columns that have only 0 and 1 ({_class_names.format_examples(class_columns)})"
            f", but it has a 1 for {_class_names.format_examples(hot_columns) or 'none'}"
        )
    return hot_columns[0]
