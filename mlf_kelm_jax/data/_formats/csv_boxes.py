"""The box columns of a CSV table: two corners, a centre and a size, or a corner and a size."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mlf_kelm_jax._io import csv_table
from mlf_kelm_jax._io.csv_table import Row, Table
from mlf_kelm_jax.data._boxes import NORMALISED, BoxAnnotation
from mlf_kelm_jax.data._formats import box_listing
from mlf_kelm_jax.errors import InputError

# The aliases are spelt as `_normalise_box_column` returns them.
_TWO_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("ulx", "uly", "lrx", "lry"),
    ("upperleftcornerx", "upperleftcornery", "lowerrightcornerx", "lowerrightcornery"),
)
_CENTRE = (
    ("xc", "yc"),
    ("xcenter", "ycenter"),
    ("xcentre", "ycentre"),
    ("centerx", "centery"),
    ("centrex", "centrey"),
    ("cx", "cy"),
)
_TOP_LEFT_CORNER = (("left", "top"), ("xmin", "ymin"), ("x", "y"))
_SIZE = (("w", "h"), ("width", "height"))
_IMAGE_SIZE = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height"))
_PREFIX = re.compile(r"^(boundingbox|bndbox|bbox|box|roi)")
_UNIT = re.compile(r"[(\[].*|px$|norm(ali[sz]ed)?$")

# A table with no complete box is an error if one column has a word of the first kind, or three have one of the
# second. Otherwise full scenes would be read as crops.
_BOX_WORD = re.compile(r"b?box(es)?|bndbox|roi|region shape|[xy] ?(min|max)|(min|max) ?[xy]")
_COORDINATE_WORD = re.compile(r"c?[xy](c|tl|br)?|w|h|width|height|left|top|right|bottom|col|row")
_MIN_COORDINATE_COLUMNS = 3
# If every coordinate is below this, they are fractions of the image.
_MAX_NORMALISED_COORDINATE = 1.5


class BoxColumns(NamedTuple):
    """The box columns of a table, as its header spells them.

    Attributes:
      layout: "corners" (x1, y1, x2, y2), "centre" (x, y, width, height) or "corner" (x1, y1, width, height).
      coordinates: the four columns, in that order.
      image_size: the columns of the image's width and height, if any.
    """

    layout: str
    coordinates: Sequence[str]
    image_size: Sequence[str] | None


def find_box_columns(table: Table) -> BoxColumns | None:
    """Returns the first complete set of box columns, or None if the table has no boxes.

    Raises:
      InputError: the table has part of a box, or a box under other names.
    """
    columns: dict[str, str] = {}
    # bbox_width takes precedence over width, which is then the image's.
    for name in sorted(table.header, key=lambda name: not _PREFIX.match(csv_table.normalise_column_name(name))):
        columns.setdefault(_normalise_box_column(name), name)

    def find_aliases(alias_sets: Sequence[Sequence[str]], available: dict[str, str]) -> list[str] | None:
        aliases = next((aliases for aliases in alias_sets if set(aliases) <= available.keys()), None)
        return [available[alias] for alias in aliases if table.find_column(available[alias])] if aliases else None

    size = find_aliases(_SIZE, columns)
    # Beside half of a second corner, width and height are the image's and the box is incomplete.
    has_second_corner = any(alias in columns for aliases in _TWO_CORNERS for alias in aliases[2:])
    if corners := find_aliases(_TWO_CORNERS, columns):
        layout, coordinates = "corners", corners
    elif size and (centre := find_aliases(_CENTRE, columns)):
        layout, coordinates = "centre", centre + size
    elif size and not has_second_corner and (corner := find_aliases(_TOP_LEFT_CORNER, columns)):
        layout, coordinates = "corner", corner + size
    else:
        _check_no_unread_box(table)
        return None
    other_columns = {csv_table.normalise_column_name(name): name for name in table.header if name not in coordinates}
    return BoxColumns(layout, coordinates, find_aliases(_IMAGE_SIZE, other_columns))


def parse_boxes(rows: Sequence[Row], columns: BoxColumns) -> list[BoxAnnotation]:
    """Returns the box of each row."""
    coordinates = list(zip(*(csv_table.parse_coordinates(rows, name) for name in columns.coordinates), strict=True))
    is_normalised = all(abs(number) < _MAX_NORMALISED_COORDINATE for numbers in coordinates for number in numbers)
    if is_normalised and _normalise_box_column(columns.coordinates[0]) == "x":
        raise InputError(
            f"In {rows[0].file}, x and y are fractions, so they may be a box's centre or its corner. "
            "Name them x_center and y_center, or left and top."
        )
    annotations = []
    for row, numbers in zip(rows, coordinates, strict=True):
        image_size = None
        if is_normalised:
            image_size = NORMALISED
        elif columns.image_size:
            image_size = box_listing.parse_image_size(row, *columns.image_size)
        annotations.append(BoxAnnotation(_convert_to_corners(numbers, columns.layout), image_size, origin=row.location))
    return annotations


def _normalise_box_column(name: str) -> str:
    """Returns "xmin" for names such as XMin, bbox_x_min and "xmin (px)"."""
    return _PREFIX.sub("", _UNIT.sub("", csv_table.normalise_column_name(name)))


def _convert_to_corners(numbers: Sequence[float], layout: str) -> tuple[float, float, float, float]:
    if layout == "corners":
        x1, y1, x2, y2 = numbers
        return x1, y1, x2, y2
    x, y, width, height = numbers
    if layout == "centre":
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return x, y, x + width, y + height


def _check_no_unread_box(table: Table) -> None:
    def find_columns_with(word: re.Pattern[str]) -> list[str]:
        return [name for name in table.header if re.search(rf"\b({word.pattern})\b", _split_words(name))]

    box_columns, coordinate_columns = find_columns_with(_BOX_WORD), find_columns_with(_COORDINATE_WORD)
    # Four short headers that end in x or y, two of each, are coordinates in an unknown spelling.
    axis_columns = [name for name in table.header if re.fullmatch("[a-z]{1,3}[xy]", name.lower())]
    if sorted(name[-1].lower() for name in axis_columns) == list("xxyy"):
        box_columns += axis_columns
    if box_columns or len(coordinate_columns) >= _MIN_COORDINATE_COLUMNS:
        names = ", ".join(dict.fromkeys(box_columns + coordinate_columns))
        raise InputError(
            f"{table.file} has the columns {names}, which are not a complete box. Give boxes as four columns named "
            "xmin, ymin, xmax and ymax; or x_center, y_center, width and height; or left, top, width and height. "
            "Or delete those columns if the images are already cropped."
        )


def _split_words(name: str) -> str:
    """Returns "start x" for startX or start_x1."""
    return " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
