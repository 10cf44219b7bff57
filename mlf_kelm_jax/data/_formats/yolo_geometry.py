"""Converts the numbers of YOLO's lines to boxes.

A line does not state whether it has a polygon, or a box that is followed by keypoints, a score or a track id. The lines
of one directory have one layout, so it is determined from all of them.
"""

from collections.abc import Sequence

from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax.data._formats import box_listing

# A coordinate this large is in pixels. One slightly over 1 is a box that crosses the image's edge.
_MAX_COORDINATE = 2
# A keypoint is within this fraction of its box's size from that box's centre.
_MAX_KEYPOINT_OFFSET = 0.75


def parse_boxes(rows: Sequence[Row], *, has_keypoints: bool) -> list[box_listing.Corners]:
    """Returns the box of each row, whose first cell is its class. `has_keypoints` is what data.yaml states."""
    lines = [[row.parse_number(column) for column in list(row.cells)[1:]] for row in rows]
    # A track id is a positive integer. A polygon's last y is one only at the image's bottom edge.
    if all(line[-1] >= 1 and line[-1].is_integer() for line in lines if _ends_with_pair(line)):
        lines_without_ids = [line[:-2] if _ends_with_pair(line) else line for line in lines]
    else:
        lines_without_ids = lines
    if has_keypoints or _have_keypoints(lines):
        lines_without_ids = [line[:4] for line in lines]
    return [_convert_to_corners(row, line) for row, line in zip(rows, lines_without_ids, strict=True)]


def _ends_with_pair(numbers: Sequence[float]) -> bool:
    return len(numbers) > 4 and len(numbers) % 2 == 0


def _have_keypoints(lines: Sequence[Sequence[float]]) -> bool:
    """Returns whether all `lines` have one length, and most are a box with keypoints of 2 or 3 numbers."""
    return len(set(map(len, lines))) == 1 and any(
        2 * sum(_is_box_with_keypoints(line, stride) for line in lines) > len(lines) for stride in (2, 3)
    )


def _is_box_with_keypoints(numbers: Sequence[float], stride: int) -> bool:
    """Returns whether the keypoints lie in the box, but its width and height, read as a polygon's vertex, do not."""
    if len(numbers) < 4 + stride:
        return False
    x, y, width, height = numbers[:4]

    def is_in_box(point_x: float, point_y: float) -> bool:
        return abs(point_x - x) <= _MAX_KEYPOINT_OFFSET * width and abs(point_y - y) <= _MAX_KEYPOINT_OFFSET * height

    keypoints = [numbers[start : start + 2] for start in range(4, len(numbers) - stride + 1, stride)]
    visible_keypoints = [keypoint for keypoint in keypoints if any(keypoint)]
    return not is_in_box(width, height) and all(is_in_box(*keypoint) for keypoint in visible_keypoints)


def _convert_to_corners(row: Row, numbers: Sequence[float]) -> box_listing.Corners:
    """Returns the corners of a centre and a size, or the bounds of a polygon. An odd last number is ignored."""
    if len(numbers) < 4:
        raise row.make_error("expected a class index, then the box's centre x and y, its width and its height")
    coordinates = numbers[: len(numbers) // 2 * 2]
    if max(coordinates) >= _MAX_COORDINATE:
        raise row.make_error(f"YOLO's coordinates are fractions of the image, but one is {max(coordinates):g}")
    if len(coordinates) > 4:
        return box_listing.compute_bounds(coordinates)
    x, y, width, height = coordinates
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
