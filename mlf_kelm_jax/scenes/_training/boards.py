"""Draws random supplementary plates, direction boards and text signs, of which a catalogue has few examples."""

import functools
import itertools
import string
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from mlf_kelm_jax.drawings import _non_signs
from mlf_kelm_jax.drawings._non_signs import Colour

# The width and height of a drawing, in pixels. A board with an aspect ratio of 6 is then 16 pixels high.
DRAWING_SIZE = 96
# A board is drawn with this longer side and then reduced, which smooths its edges.
_CANVAS_SIZE = 2 * DRAWING_SIZE
# The number of distinct words. Rasterising a word costs more than the rest of a board.
_WORD_COUNT = 400
# Bounds the blend of a legend towards the colour of its board.
_MAX_LEGEND_FADING = 0.65

_WHITE, _BLACK = (245, 245, 245), (15, 15, 15)
# The colours of the board and of its legend: white, yellow, orange, blue, green, brown, red and black boards.
_COLOUR_SCHEMES = (
    (_WHITE, _BLACK),
    ((250, 200, 20), _BLACK),
    ((245, 130, 20), _BLACK),
    ((15, 75, 170), _WHITE),
    ((10, 120, 70), _WHITE),
    ((105, 60, 35), _WHITE),
    ((195, 25, 30), _WHITE),
    (_BLACK, _WHITE),
)
# Red, green and blue, for the border of a white board or the field of a route number.
_ACCENT_COLOURS = ((200, 25, 30), (10, 130, 70), (15, 75, 170))

_Region = tuple[float, float, float, float]


class Style(NamedTuple):
    """The distribution of one kind of board.

    Attributes:
      aspect_ratio_range: the bounds of width / height, which is log-uniform.
      scheme_probabilities: the probability of each of `_COLOUR_SCHEMES`.
      tip_probability: the probability that one end is pointed.
      symbol_probability: the probability that a line is only an arrow or a pictogram.
    """

    aspect_ratio_range: tuple[float, float]
    scheme_probabilities: tuple[float, ...]
    tip_probability: float
    symbol_probability: float


PLATE = Style((1.0, 4.5), (0.82, 0.09, 0.01, 0.06, 0.01, 0, 0.01, 0), 0, 0.3)
DIRECTION_BOARD = Style((2.2, 6.0), (0.45, 0.16, 0.02, 0.14, 0.14, 0.06, 0.01, 0.02), 0.45, 0.03)
TEXT_SIGN = Style((0.6, 2.2), (0.5, 0.16, 0.04, 0.14, 0.1, 0.03, 0.03, 0), 0, 0.15)


def draw_board(rng: np.random.Generator, style: Style) -> np.ndarray:
    """Returns a (DRAWING_SIZE, DRAWING_SIZE, 4) RGBA drawing, centred and with its aspect ratio as in a catalogue."""
    aspect_ratio = np.exp(rng.uniform(*np.log(style.aspect_ratio_range)))
    width, height = round(_CANVAS_SIZE * min(aspect_ratio, 1)), round(_CANVAS_SIZE / max(aspect_ratio, 1))
    board_colour, legend_colour = _COLOUR_SCHEMES[rng.choice(len(_COLOUR_SCHEMES), p=style.scheme_probabilities)]
    # Transparent pixels have the board's colour too, so that reducing the image does not darken its outline.
    image = Image.new("RGBA", (_CANVAS_SIZE, _CANVAS_SIZE), (*board_colour, 0))
    left, top = (_CANVAS_SIZE - width) // 2, (_CANVAS_SIZE - height) // 2
    region: _Region = left, top, left + width - 1, top + height - 1

    has_accent_border = board_colour == _WHITE and rng.random() < 0.1
    border_colour = _sample_accent_colour(rng) if has_accent_border else legend_colour
    if rng.random() < style.tip_probability:
        region = _draw_pointed_board(rng, image, region, board_colour, border_colour)
    else:
        _draw_rectangular_board(rng, image, region, board_colour, border_colour)

    # Thin strokes, fading and distance all lower the contrast of a real legend.
    fading = _MAX_LEGEND_FADING * rng.random() ** 1.5
    red, green, blue = np.rint(legend_colour + fading * np.subtract(board_colour, legend_colour)).astype(int).tolist()
    margin = min(width, height) * rng.uniform(0.1, 0.22)
    left_edge, top_edge, right_edge, bottom_edge = _inset_region(region, margin)
    line_count = int(np.clip(round(rng.uniform(2, 6) / aspect_ratio), 1, 5))
    line_edges = np.cumsum([0, *rng.choice((1, 1, 1, 1.3, 2.2), line_count)])
    line_edges = top_edge + (bottom_edge - top_edge) * line_edges / line_edges[-1]
    for line_top, line_bottom in itertools.pairwise(line_edges):
        spacing = (line_bottom - line_top) * rng.uniform(0.03, 0.16)
        line = left_edge, line_top + spacing, right_edge, line_bottom - spacing
        _draw_line(rng, image, line, (red, green, blue), style.symbol_probability)
    return np.asarray(image.reduce(_CANVAS_SIZE // DRAWING_SIZE))


def _sample_accent_colour(rng: np.random.Generator) -> Colour:
    return _ACCENT_COLOURS[rng.integers(len(_ACCENT_COLOURS))]


def _inset_region(region: _Region, margin: float) -> _Region:
    left, top, right, bottom = region
    return left + margin, top + margin, right - margin, bottom - margin


def _draw_rectangular_board(
    rng: np.random.Generator, image: Image.Image, region: _Region, board_colour: Colour, border_colour: Colour
) -> None:
    """Draws a rounded rectangle, with or without a border."""
    canvas = ImageDraw.Draw(image)
    corner_radius = int(rng.integers(12))
    canvas.rounded_rectangle(region, corner_radius, board_colour)
    if rng.random() < 0.55:
        border_region = _inset_region(region, int(rng.integers(4)))
        canvas.rounded_rectangle(border_region, corner_radius, None, border_colour, int(rng.integers(1, 6)))


def _draw_pointed_board(
    rng: np.random.Generator, image: Image.Image, region: _Region, board_colour: Colour, border_colour: Colour
) -> _Region:
    """Draws a board that points left or right, and returns its region without the tip."""
    left, top, right, bottom = region
    tip_length, middle = (bottom - top) * rng.uniform(0.25, 0.6), (top + bottom) / 2
    points_right = rng.random() < 0.5
    tail, shoulder, tip = (left, right - tip_length, right) if points_right else (right, left + tip_length, left)
    outline = [(tail, top), (shoulder, top), (tip, middle), (shoulder, bottom), (tail, bottom)]
    canvas = ImageDraw.Draw(image)
    canvas.polygon(outline, board_colour, border_colour if rng.random() < 0.5 else None, int(rng.integers(1, 4)))
    if rng.random() < 0.6:
        canvas.polygon(outline[1:4], border_colour)
    return min(tail, shoulder), top, max(tail, shoulder), bottom


def _draw_line(
    rng: np.random.Generator, image: Image.Image, line: _Region, colour: Colour, symbol_probability: float
) -> None:
    """Draws one line of a legend: a symbol, a word, or a word beside a symbol."""
    left, top, right, bottom = line
    height = bottom - top
    if rng.random() < symbol_probability:
        half_width = min(height * rng.uniform(0.5, 1.5), (right - left) / 2)
        centre = (left + right) / 2
        _draw_symbol(rng, image, (centre - half_width, top, centre + half_width, bottom), colour)
        return
    if right - left > 3.5 * height and rng.random() < 0.4:
        if rng.random() < 0.5:
            _draw_symbol(rng, image, (left, top, left + height, bottom), colour)
            left += 1.3 * height
        else:
            _draw_symbol(rng, image, (right - height, top, right, bottom), colour)
            right -= 1.3 * height

    word_masks, aspect_ratios = _draw_words()
    width = (right - left) * rng.uniform(0.6, 1)
    mask = word_masks[np.abs(aspect_ratios * rng.uniform(0.7, 1.1, _WORD_COUNT) - width / height).argmin()]
    x = left + (right - left - width) * rng.choice((0, 0.5, 0.5))
    size = max(round(width), 1), max(round(height), 1)
    image.paste((*colour, 255), (round(x), round(top)), mask.resize(size, Image.Resampling.BILINEAR))


def _draw_symbol(rng: np.random.Generator, image: Image.Image, region: _Region, colour: Colour) -> None:
    """Fills `region` with an arrow, the silhouette of a vehicle, or a coloured field."""
    canvas, symbol_sample = ImageDraw.Draw(image), rng.random()
    origin, size = np.array(region[:2]), np.subtract(region[2:], region[:2])
    if symbol_sample < 0.55:
        shaft, neck = rng.uniform(0.08, 0.2), rng.uniform(0, 0.3)
        half_outline = np.array([(-0.5, shaft), (neck, shaft), (neck, 0.45), (0.5, 0)])
        outline = np.vstack([half_outline, half_outline[::-1] * (1, -1)]) * rng.choice((-1, 1))
        outline = outline[:, ::-1] if rng.random() < 0.4 else outline
        canvas.polygon((origin + size * (outline + 0.5)).ravel().tolist(), colour)
    elif symbol_sample < 0.85:
        for corners in np.sort(rng.uniform(0, (1, 0.8), (3, 2, 2)), axis=1):
            canvas.rectangle((origin + size * corners).ravel().tolist(), colour)
        canvas.rectangle((origin + size * [(0, 0.55), (1, 0.8)]).ravel().tolist(), colour)
        for wheel_x in (0.2, 0.8):
            canvas.circle((origin + size * (wheel_x, 0.82)).tolist(), 0.16 * size.min(), colour)
    else:
        canvas.rectangle(region, _sample_accent_colour(rng))


@functools.cache
def _draw_words() -> tuple[list[Image.Image], np.ndarray]:
    """Returns the masks of a fixed set of random words, numbers and pairs of words, and their aspect ratios."""
    rng = np.random.default_rng(0)
    masks = []
    for _ in range(_WORD_COUNT):
        length = round(18 ** rng.random())
        alphabet = string.digits if length <= 3 and rng.random() < 0.7 else string.ascii_lowercase + "aeo0 "
        text = "".join(rng.choice(list(alphabet), length)).strip() or "P"
        text = text.upper() if rng.random() < 0.55 else text.title()
        masks.append(_non_signs.draw_text_mask(text, None, int(rng.integers(3))).reduce(2))
    return masks, np.array([mask.width / mask.height for mask in masks])
