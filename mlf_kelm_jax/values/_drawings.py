"""Finds the number in a drawing of a sign, and draws the same sign with other numbers."""

import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.values import _erasing, _network, _reader

# A drawing is read with each of these left, top, right and bottom margins, in pixels of the reader's input.
_MARGINS: tuple[image_io.Box, ...] = (
    *((margin, margin, margin, margin) for margin in range(4)),
    *((0, 0, 2, 2), (2, 2, 0, 0), (1, 2, 0, 1), (0, 1, 3, 0)),
)
# The lowest confidence in the number of a drawing. Lowering it takes more letters and pictograms for numbers.
_MIN_DRAWN_CONFIDENCE = 0.4
# The same for digits that touch other shapes or each other, as the parts of a pictogram do.
_MIN_TOUCHING_CONFIDENCE = 0.75
# The same for a second number, once the first is erased. It is higher, since the reader then looks for one in words.
_MIN_SECOND_NUMBER_CONFIDENCE = 0.9
# The fraction of a drawing's variants that the reader must read correctly.
_MIN_VARIANT_ACCURACY = 0.25
# Matplotlib bundles these fonts, so variants are the same on every machine. Each has a stroke width in pixels.
_TYPEFACES = (("DejaVuSans-Bold", 0), ("DejaVuSans", 2), ("cmss10", 2), ("DejaVuSans", 1), ("cmss10", 3))
_FONT_SIZE = 64
# A longer number is at most this much wider than the drawn one, and is condensed beyond that.
_MAX_WIDENING = 1.3
_SPEEDS = (*range(10, 140, 10), *range(5, 80, 10))
_DISTANCES = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 800, 900)
_MEASURES = (*range(2, 13), 15, 16, 18, 20, 26, 1.5, 1.8, 2.1, 2.2, 2.3, 2.5, 2.8, 3.2, 3.5, 3.8, 4.2, 4.5, 5.5, 7.5)
# Two drawings are one sign if at most this fraction of their blanks differs by over the tolerance. A unit is more.
_MAX_DIFFERENT_FRACTION = 0.003
_COLOUR_TOLERANCE = 80


class DrawnNumber(NamedTuple):
    """The number in a drawing.

    Attributes:
      value: the number, without its unit.
      box: x1, y1, x2 and y2 of its digits in the drawing, with x2 and y2 exclusive.
      blank: the (size, size, 4) drawing without the digits.
      colour: the RGBA of the digits.
    """

    value: float
    box: image_io.Box
    blank: np.ndarray
    colour: tuple[int, ...]


def find_number(drawing: np.ndarray) -> DrawnNumber | None:
    """Finds the number that a drawing shows.

    A number counts only if none is left once it is erased, and if other numbers in its position are legible.

    Args:
      drawing: (size, size, 4) uint8 RGBA, as `drawings.load` returns one.

    Returns:
      The number, or None for a drawing with none or several, or with times, fractions or feet and inches.
    """
    if drawing.ndim != 3 or drawing.shape[1:] != (len(drawing), 4) or drawing.dtype != np.uint8:
        raise InputError(f"drawing must be (size, size, 4) uint8, got {drawing.shape} {drawing.dtype}.")
    bounds = Image.fromarray(drawing).getbbox()
    if bounds is None:
        return None
    value, confidence, mask = _read_drawing(drawing, bounds)
    if confidence < _MIN_DRAWN_CONFIDENCE or not mask.any():
        return None
    blank, box, is_isolated = _erasing.erase_digits(drawing, _convert_mask_to_box(mask), len(f"{value:g}"))
    if not is_isolated and confidence < _MIN_TOUCHING_CONFIDENCE:
        return None
    _, ink = _erasing.estimate_colours(drawing, box)
    number = DrawnNumber(value, box, blank, tuple(map(int, ink)))
    if _read_drawing(blank, bounds)[1] >= _MIN_SECOND_NUMBER_CONFIDENCE:
        return None

    variants, variant_values = make_variants(number, len(_MARGINS), exclude=[value])
    crops = [_crop_drawing(variant, bounds, margins) for variant, margins in zip(variants, _MARGINS, strict=True)]
    readings, _ = _reader.run_network(np.stack(crops))
    return number if np.mean(readings.values == variant_values) >= _MIN_VARIANT_ACCURACY else None


def make_variants(
    number: DrawnNumber, count: int, *, exclude: Collection[float] = (), seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Draws the sign of `number` with other plausible numbers, in several typefaces.

    Args:
      number: the result of `find_number`.
      count: the number of drawings.
      exclude: numbers that are not drawn.
      seed: selects the numbers.

    Returns:
      (count, size, size, 4) uint8 drawings, and the (count,) number of each.
    """
    if count < 0:
        raise InputError(f"count must not be negative, got {count}.")
    candidates = [value for value in _list_plausible_values(number.value) if value not in exclude]
    # Any other integer serves if a catalogue draws every plausible value.
    candidates = candidates or [value for value in range(1, len(exclude) + 2) if value not in exclude]
    rng = np.random.default_rng(seed)
    values = np.resize(rng.permutation(np.array(candidates, float)), count)
    images = np.empty((count, *number.blank.shape), np.uint8)
    for index, value in enumerate(values):
        text = f"{value:g}".replace(".", rng.choice([".", ","]))
        images[index] = _draw_number(number, _draw_text(text, *_TYPEFACES[index % len(_TYPEFACES)]), text)
    return images, values


def group_numbers(numbers: Sequence[DrawnNumber | None]) -> np.ndarray:
    """Returns (n,) ids that are equal for drawings that differ only in their number, and -1 for each None."""
    group_ids = np.full(len(numbers), -1)
    first_members: list[DrawnNumber] = []
    for index, number in enumerate(numbers):
        if number is None:
            continue
        matches = (group_id for group_id, member in enumerate(first_members) if _is_same_sign(number, member))
        group_ids[index] = next(matches, len(first_members))
        if group_ids[index] == len(first_members):
            first_members.append(number)
    return group_ids


def _crop_drawing(drawing: np.ndarray, bounds: image_io.Box, margins: image_io.Box) -> np.ndarray:
    """Stretches the `bounds` of a drawing to the reader's input, less the left, top, right and bottom `margins`."""
    left, top, right, bottom = margins
    size = _network.IMAGE_SIZE - left - right, _network.IMAGE_SIZE - top - bottom
    crop = image_io.remove_alpha(Image.fromarray(drawing).crop(bounds), "L").resize(size, Image.Resampling.BILINEAR)
    return np.pad(np.asarray(crop), ((top, bottom), (left, right)), constant_values=128)


def _read_drawing(drawing: np.ndarray, bounds: image_io.Box) -> tuple[float, float, np.ndarray]:
    """Returns a drawing's number, its confidence and the mask of its box, each averaged over `_MARGINS`."""
    readings, mask_logits = _reader.run_network(np.stack([_crop_drawing(drawing, bounds, view) for view in _MARGINS]))
    x1, y1, x2, y2 = bounds
    logit_sum = np.zeros(drawing.shape[:2])
    for logits, (left, top, right, bottom) in zip(mask_logits, np.divide(_MARGINS, _network.MASK_STRIDE), strict=True):
        window = left, top, len(logits) - right, len(logits) - bottom
        logit_sum[y1:y2, x1:x2] += np.asarray(
            Image.fromarray(logits).resize((x2 - x1, y2 - y1), Image.Resampling.BILINEAR, window)
        )
    return *_reader.average_readings(readings, len(_MARGINS)), logit_sum > 0


def _convert_mask_to_box(mask: np.ndarray) -> image_io.Box:
    """Returns the bounds of the rows and the columns that have at least half as many true pixels as the fullest."""
    columns, rows = (np.flatnonzero(counts >= counts.max() / 2).tolist() for counts in (mask.sum(0), mask.sum(1)))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _list_plausible_values(drawn_value: float) -> tuple[float, ...]:
    if drawn_value > max(_SPEEDS):
        return _DISTANCES
    return _MEASURES if drawn_value % 5 else _SPEEDS


@functools.cache
def _draw_text(text: str, typeface: str, stroke_width: int) -> Image.Image:
    """Returns the mask of `text`, cropped to its ink."""
    import matplotlib  # It is slow to import, and only its data directory is needed.

    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{typeface}.ttf"), _FONT_SIZE)
    mask = Image.new("L", (_FONT_SIZE * (len(text) + 1), 2 * _FONT_SIZE))
    ImageDraw.Draw(mask).text((_FONT_SIZE // 4, _FONT_SIZE // 4), text, 255, font, stroke_width=stroke_width)
    return mask.crop(mask.getbbox())


def _draw_number(number: DrawnNumber, text_mask: Image.Image, text: str) -> np.ndarray:
    """Draws `text_mask` on the blank sign, with digits as wide as the drawn ones where there is space."""
    x1, y1, x2, y2 = number.box
    natural_width = (x2 - x1) * _count_digit_widths(text) / _count_digit_widths(f"{number.value:g}")
    natural_width = np.clip(natural_width, 0.7 * (y2 - y1) * text_mask.width / text_mask.height, None)
    left, right = _find_free_span(number)
    width = max(round(min(natural_width, right - left)), 1)
    height = max(round((y2 - y1) * min(width / natural_width, 1) ** 0.35), 1)
    origin = int(np.clip((x1 + x2 - width) // 2, left, right - width)), (y1 + y2 - height) // 2
    image = Image.fromarray(number.blank).copy()
    image.paste(number.colour, origin, text_mask.resize((width, height), Image.Resampling.HAMMING))
    return np.asarray(image)


def _count_digit_widths(text: str) -> float:
    return sum(1 if character.isdigit() else 0.4 for character in text)


def _find_free_span(number: DrawnNumber) -> tuple[int, int]:
    """Returns the range of x that a number can take without touching the sign's border or its unit."""
    x1, y1, x2, y2 = number.box
    background, _ = _erasing.estimate_colours(number.blank, number.box)
    rows = number.blank[y1 + (y2 - y1) // 5 : y2 - (y2 - y1) // 5]
    is_occupied = np.pad(
        _erasing.compute_ink_mask(rows, background, np.array(number.colour)).any(0), 1, constant_values=1
    )
    max_extension = max(round((_MAX_WIDENING - 1) * (x2 - x1) / 2), (y2 - y1) - (x2 - x1) // 2)
    left_space, right_space = int(is_occupied[x1::-1].argmax()), int(is_occupied[x2 + 1 :].argmax())
    return x1 - int(np.clip(left_space - 1, 0, max_extension)), x2 + int(np.clip(right_space - 1, 0, max_extension))


def _is_same_sign(first: DrawnNumber, second: DrawnNumber) -> bool:
    """Compares the blank signs after halving their size, which tolerates a shift of one pixel."""
    thumbnails = [
        np.asarray(Image.fromarray(number.blank).convert("RGBa").reduce(2), int) for number in (first, second)
    ]
    differs = np.abs(thumbnails[0] - thumbnails[1]).max(2) > _COLOUR_TOLERANCE
    has_same_ink = np.abs(np.subtract(first.colour, second.colour)).max() <= _COLOUR_TOLERANCE
    return bool(has_same_ink and differs.mean() <= _MAX_DIFFERENT_FRACTION)
