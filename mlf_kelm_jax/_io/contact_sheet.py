"""Contact sheets: PNG files that show a grid of images with captions."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from mlf_kelm_jax._io import atomic, captions, images
from mlf_kelm_jax._io.output_paths import OutputKind
from mlf_kelm_jax.errors import InputError

# The commands draw at most this many images, which keeps the captions legible on one screen.
MAX_IMAGE_COUNT = 100

# The PNG text field "Software", which distinguishes a sheet from a user's image.
_SOFTWARE_TAG = "mlf-kelm contact sheet"
# Images per row of the grid.
_MAX_COLUMN_COUNT = 10
# The layout of a cell in pixels: a line for the file name, the image, and the caption.
_CELL_SIZE = (168, 224)
_IMAGE_SIZE = 132
_FONT_SIZE = 11
_LINE_PITCH = 15
_FILE_NAME_TOP = 6
_IMAGE_TOP = 24
_CAPTION_TOP = _IMAGE_TOP + _IMAGE_SIZE + 2
_MAX_LINE_WIDTH = _CELL_SIZE[0] - 8
# In characters.
_MAX_LINE_LENGTH = 28


def _is_contact_sheet(path: Path) -> bool:
    try:
        return images.read_image(path, path).info.get("Software") == _SOFTWARE_TAG
    except InputError:
        return False


OUTPUT_KIND = OutputKind("sheet", _is_contact_sheet, suffix=".png")


def save_image(image: Image.Image, path: Path) -> None:
    """Saves a sheet that is already drawn, with the tag that lets a later sheet replace it."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", _SOFTWARE_TAG)
    with atomic.atomic_write(path) as file:
        image.save(file, "PNG", pnginfo=metadata)


def save_predictions(predictions: Sequence[tuple[np.ndarray, Mapping[str, Any]]], path: Path) -> None:
    """Draws each image between its file name and its predicted class, and saves the sheet.

    Args:
      predictions: pairs of a (size, size, channels) uint8 image and a record with the keys path, label, name,
        confidence and unknown. Unknown images get red captions. If the records also have true_label and true_name,
        misclassified images are red instead, and show their true class.
      path: the PNG file to write.
    """
    column_count = min(len(predictions), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(predictions) / column_count)
    cell_width, cell_height = _CELL_SIZE
    sheet = Image.new("RGB", (cell_width * column_count, cell_height * row_count), "white")
    for index, (image, record) in enumerate(predictions):
        row, column = divmod(index, column_count)
        sheet.paste(_draw_cell(image, record), (column * cell_width, row * cell_height))
    save_image(sheet, path)


def _draw_cell(image: np.ndarray, record: Mapping[str, Any]) -> Image.Image:
    cell = Image.new("RGB", _CELL_SIZE, "white")
    rgb_image = Image.fromarray(np.broadcast_to(image, (*image.shape[:2], 3)).copy())
    cell.paste(rgb_image.resize((_IMAGE_SIZE, _IMAGE_SIZE)), ((cell.width - _IMAGE_SIZE) // 2, _IMAGE_TOP))

    file_name = captions.make_drawable(Path(record["path"]).name)[-_MAX_LINE_LENGTH:]
    while not _fits_line(file_name):
        file_name = file_name[1:]
    lines = {_FILE_NAME_TOP: file_name}
    lines |= {_CAPTION_TOP + index * _LINE_PITCH: line for index, line in enumerate(_format_caption(record))}
    is_highlighted = _is_misclassified(record) if "true_label" in record else record["unknown"]
    for top, line in lines.items():
        mask = captions.render_line(line, _FONT_SIZE)
        cell.paste("red" if is_highlighted else "black", ((cell.width - mask.width) // 2, top), mask)
    return cell


def _is_misclassified(record: Mapping[str, Any]) -> bool:
    return record.get("true_label", record["label"]) != record["label"]


def _format_caption(record: Mapping[str, Any]) -> list[str]:
    prefix = "unknown: " if record["unknown"] else ""
    confidence = "" if record["confidence"] is None else f" {record['confidence']:.0%}"
    prediction = f"{prefix}{record['name']}{confidence}"
    if not _is_misclassified(record):
        return _wrap_text(prediction, 4)
    return _wrap_text(prediction, 2) + _wrap_text(f"labelled {record['true_name']}", 2)


def _wrap_text(text: str, max_line_count: int) -> list[str]:
    """Wraps `text` at the most characters per line that fit a cell, which depends on its script."""
    text = captions.make_drawable(text)
    for length in range(_MAX_LINE_LENGTH, 0, -2):
        lines = textwrap.wrap(text, length, max_lines=max_line_count, placeholder="…")
        if all(map(_fits_line, lines)):
            break
    return lines


def _fits_line(text: str) -> bool:
    return captions.render_line(text, _FONT_SIZE).width <= _MAX_LINE_WIDTH
