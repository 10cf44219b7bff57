"""COCO: one JSON file with lists of images, annotations and categories."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._boxes import BoxAnnotation
from mlf_kelm_jax.data._formats import box_listing, name_tables, paths
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "COCO"

_BBOX_COLUMNS = ("the box's x", "the box's y", "the box's width", "the box's height")
# Any of the three lists may come first, and fill the bytes that are read.
_LIST_START = re.compile(r'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_ITEM_KEY = re.compile(r'"(file_name|category_id|supercategory)"\s*:')
_MARKER_BYTES = 2**17
# COCO's own annotations/ has these beside instances_*.json, for the same images.
_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_")
# A mask covers at least this fraction of its bounding box, unless it is unusually thin.
_MIN_AREA_FRACTION = 0.1
# An area over this multiple of the box's is not due to rounding.
_MAX_AREA_FRACTION = 1.5
_log = logging.getLogger(__name__)


def is_annotation_file(file: File) -> bool:
    """Returns whether a file has this format's marker, and is not one of COCO's files for another task."""
    is_candidate = filesystem.get_suffix(file.path) == ".json" and not file.name.startswith(_OTHER_TASK_PREFIXES)
    return is_candidate and has_lists(file)


def has_lists(file: File) -> bool:
    """Returns whether a JSON file starts with one of COCO's lists and the keys of its items."""
    text = file.read_text(_MARKER_BYTES)
    return bool(_LIST_START.search(text) and _ITEM_KEY.search(text))


def find_external_files(directory: Directory) -> list[File]:
    """Returns the COCO files for a `directory` such as images/ or val2017/ that are beside it or in annotations/."""
    is_image_directory = bool(paths.IMAGE_DIRECTORY.fullmatch(directory.name))
    root = directory.parent
    if paths.IMAGE_DIRECTORY.fullmatch(root.name):
        root = root.parent
    elif not is_image_directory and not paths.parse_split_name(directory.name):
        return []
    siblings = [child for child in root.list_subdirectories() if paths.ANNOTATION_DIRECTORY.fullmatch(child.name)]
    files = [file for parent in (root, *siblings) for file in parent.list_files(max_depth=0)]
    image_root = filesystem.make_absolute((root if is_image_directory else directory).path)
    return [
        file
        for file in filter(is_annotation_file, files)
        if filesystem.make_absolute(paths.find_image_root(file).path) == image_root
    ]


def read_listing(annotation_files: Sequence[File], on_error: OnError) -> Listing:
    """Reads the boxes of files in different directories. Boxes marked `iscrowd` become ignored regions."""
    if len({file.directory for file in annotation_files}) < len(annotation_files):
        examples = _class_names.format_examples([file.path for file in annotation_files])
        raise InputError(f"There are several COCO files in one directory: {examples}. Name one of them.")
    builder = box_listing.ListingBuilder(FORMAT, on_error)
    all_images: list[File] = []
    ignored_regions = []
    for file in annotation_files:
        content = box_listing.parse_json(file)
        image_rows = _index_by_id(_make_rows(file, content, "images", "image", ("file_name", "width", "height")))
        annotation_rows = _parse_annotations(file, content)
        category_rows = _parse_categories(file, content, annotation_rows)
        # Label Studio states each image's size before its EXIF rotation, and the boxes after it.
        is_oriented = _get_nested_value(content, "info", "contributor") == "Label Studio"
        resolved_images = paths.resolve_image_paths(list(image_rows.values()), "file_name", on_error)
        images = dict(zip(image_rows, resolved_images, strict=True))
        all_images += filter(None, resolved_images)
        for row in _select_consistent_boxes(annotation_rows, on_error):
            image_row = _get_referenced_row(row, "image_id", image_rows, "images")
            image, image_size = images[row.cells["image_id"]], box_listing.parse_image_size(image_row)
            if not _is_crowd(row):
                label = _get_referenced_row(row, "category_id", category_rows, "categories").get_text("name")
                if image:
                    builder.add_box(image, label, _parse_corners(row), image_size, row, is_oriented=is_oriented)
            elif image and row.cells[_BBOX_COLUMNS[0]]:
                ignored_regions.append((image, BoxAnnotation(_parse_corners(row), image_size, origin=row.location)))
    if ignored_regions:
        _log.info("Note: skipped the boxes that are marked as crowds: %s.", f"{len(ignored_regions):,}")
    return builder.build(all_images, ignored_regions)


def _parse_annotations(file: File, content: Any) -> list[Row]:
    rows = _make_rows(file, content, "annotations", "annotation", ("image_id", "category_id", "iscrowd", "area"))
    # CVAT and Datumaro set `iscrowd` on every run-length encoded mask. Only CVAT's have the attribute `occluded`.
    has_only_crowds = all(map(_is_crowd, rows))
    for row, item in zip(rows, content["annotations"], strict=True):
        bbox = item.get("bbox")
        if not isinstance(bbox, list) or len(bbox) != len(_BBOX_COLUMNS):
            bbox = [None] * len(_BBOX_COLUMNS)
        row.cells.update(zip(_BBOX_COLUMNS, map(box_listing.format_json_value, bbox), strict=True))
        row.cells["segmentation"] = "present" if item.get("segmentation") else ""
        rotation = _get_nested_value(item, "attributes", "rotation")
        row.cells["rotation"] = f"{rotation:f}" if isinstance(rotation, float) else ""
        if has_only_crowds or (
            row.cells["segmentation"] and _get_nested_value(item, "attributes", "occluded") is not None
        ):
            row.cells["iscrowd"] = ""
    return rows


def _parse_categories(file: File, content: Any, annotation_rows: Sequence[Row]) -> dict[str, Row]:
    """Returns the categories by id. Those that share a name get their id after it."""
    used_ids = {row.cells["category_id"] for row in annotation_rows}
    rows_by_id = _index_by_id(_make_rows(file, content, "categories", "category", ("name", "supercategory")))
    # Roboflow's parent category has no box, and often has the name of a class.
    names = {
        category_id: row.cells["name"]
        for category_id, row in rows_by_id.items()
        if row.cells["name"] and (category_id in used_ids or row.cells["supercategory"] != "none")
    }
    for category_id, name in name_tables.make_names_unique(names).items():
        rows_by_id[category_id].cells["name"] = name
    return rows_by_id


def _get_nested_value(item: dict[str, Any], key: str, nested_key: str) -> Any:
    return item[key].get(nested_key) if isinstance(item.get(key), dict) else None


def _is_crowd(row: Row) -> bool:
    return row.cells["iscrowd"].lower() in ("1", "true")


def _select_consistent_boxes(rows: Sequence[Row], on_error: OnError) -> list[Row]:
    """Returns the annotations whose `bbox` agrees with their `area`. Raises `InputError` if most do not."""
    selected_rows, errors, skipped_errors = [], [], []
    for row in rows:
        if _is_crowd(row) or not _contradicts_area(row):
            selected_rows.append(row)
            continue
        bbox = ", ".join(row.cells[column] for column in _BBOX_COLUMNS)
        errors.append(
            row.make_error(
                f"the bbox [{bbox}] contradicts the area {row.cells['area']}; a bbox must be x, y, width and height "
                "in pixels, not two corners"
            )
        )
        if row.cells["segmentation"]:  # A single mask can have any area.
            selected_rows.append(row)
        else:
            skipped_errors.append(errors[-1])
    if 2 * len(errors) > len(rows):
        raise errors[0]
    for error in skipped_errors:
        on_error(error)
    return selected_rows


def _contradicts_area(row: Row) -> bool:
    # Tools that compute no area write 0, 1 or -1.
    if not row.cells["area"] or not row.cells[_BBOX_COLUMNS[0]] or (area := row.parse_number("area")) <= 1:
        return False
    x, y, width, height = map(row.parse_number, _BBOX_COLUMNS)
    if math.isclose(area, width * height, abs_tol=1):
        return False
    is_area_of_corners = width > x and math.isclose(area, (width - x) * (height - y), abs_tol=1)
    is_in_range = _MIN_AREA_FRACTION * width * height <= area <= _MAX_AREA_FRACTION * (width + 1) * (height + 1)
    return is_area_of_corners or not is_in_range


def _make_rows(file: File, content: Any, list_key: str, unit: str, keys: Sequence[str]) -> list[Row]:
    """Returns the items of one list, with their values as text."""
    items = content.get(list_key) if isinstance(content, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{file} is JSON, but not in COCO format: it has no list of {list_key}.")
    rows = []
    for number, item in enumerate(items, 1):
        cells = {key: box_listing.format_json_value(item.get(key)) for key in ("id", *keys)}
        rows.append(Row(cells, file, cells["id"] or number, f"{unit} id" if cells["id"] else f"{unit} number"))
    return rows


def _index_by_id(rows: list[Row]) -> dict[str, Row]:
    rows_by_id: dict[str, Row] = {}
    for row in rows:
        if rows_by_id.setdefault(row.get_text("id"), row).cells != row.cells:
            raise row.make_error("this id is used twice")
    return rows_by_id


def _get_referenced_row(row: Row, column: str, rows_by_id: dict[str, Row], list_key: str) -> Row:
    if (referenced_id := row.get_text(column)) not in rows_by_id:
        raise row.make_error(f"{column} is {referenced_id}, which is not the id of any of the {list_key}")
    return rows_by_id[referenced_id]


def _parse_corners(row: Row) -> box_listing.Corners:
    if not row.cells[_BBOX_COLUMNS[0]]:
        raise row.make_error("expected a bbox of x, y, width and height")
    x, y, width, height = map(row.parse_number, _BBOX_COLUMNS)
    rotation = row.parse_number("rotation") if row.cells["rotation"] else 0  # CVAT states the box before it.
    return box_listing.compute_rotated_bounds((x, y, x + width, y + height), rotation)
