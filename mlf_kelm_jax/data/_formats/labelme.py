"""LabelMe: one JSON file per image, with a list of labelled shapes."""

import math
import re
from collections.abc import Sequence
from typing import Any

from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import File, OnError
from mlf_kelm_jax.data._formats import box_listing, sidecars
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "LabelMe"

_AREA_SHAPES = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle")
# With sorted keys, the encoded image precedes the shapes and fills the bytes that are read.
_MARKER = re.compile(r'"shapes"\s*:\s*\[\s*(\]|\{[^\[]*"(label|points)")|"imageData"\s*:')
_MARKER_BYTES = 2**15


def is_annotation_file(file: File) -> bool:
    """Returns whether a JSON file has this format's marker: the list `shapes`."""
    return bool(_MARKER.search(file.read_text(_MARKER_BYTES)))


def read_listing(annotation_files: Sequence[File], images: Sequence[File], on_error: OnError) -> Listing:
    """Reads the bounds of each shape. A file's name identifies its image, since `imagePath` is stale after renaming."""
    pairs, dataset_images = sidecars.pair_files(annotation_files, images, on_error)
    builder = box_listing.ListingBuilder(FORMAT, on_error)
    for file, image in pairs.items():
        content = box_listing.parse_json(file)
        shapes = content.get("shapes") if isinstance(content, dict) else None
        if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
            raise InputError(f"{file} is JSON, but not in LabelMe format: it has no list of shapes.")
        for number, shape in enumerate(shapes, 1):
            values = {"label": shape.get("label")} | {key: content.get(key) for key in ("imageWidth", "imageHeight")}
            row = Row(
                {key: box_listing.format_json_value(value) for key, value in values.items()}, file, number, "shape"
            )
            shape_type = shape.get("shape_type") or "polygon"
            if shape_type not in _AREA_SHAPES:
                on_error(row.make_error(f"shape_type is {shape_type!r}, which does not outline a sign"))
                continue
            corners = _parse_corners(row, shape_type, shape.get("points"))
            image_size = box_listing.parse_image_size(row, "imageWidth", "imageHeight")
            builder.add_box(image, row.get_text("label"), corners, image_size, row)
    return builder.build(dataset_images)


def _parse_corners(row: Row, shape_type: str, raw_points: Any) -> box_listing.Corners:
    try:
        points = [(float(x), float(y)) for x, y in raw_points]
        if shape_type == "circle":
            (x, y), radius = points[0], math.dist(*points)
            return x - radius, y - radius, x + radius, y + radius
        return box_listing.compute_bounds([coordinate for point in points for coordinate in point])
    except (TypeError, ValueError, IndexError) as error:
        raise row.make_error(f"points is not a list of the x and y of a {shape_type}") from error
