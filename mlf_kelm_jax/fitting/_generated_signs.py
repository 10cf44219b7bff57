"""Generates images of signs with the usual shapes and colours, and with random numbers, words and pictograms."""

import functools
import math
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data.dataset import ImageFormat

_RED, _BLUE, _WHITE, _BLACK, _YELLOW, _GREEN = "#b8282c", "#2050a8", "#e6e6e6", "#202020", "#e0b830", "#207848"
# The width and height at which a sign is drawn, in pixels.
_CANVAS_SIZE = 96
# The outlines of signs, with a half-width of 1: the vertices, and the scale of the face and of the content.
_DISC = [(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, 2 * math.pi, 32, endpoint=False)], 0.78, 0.55
_OCTAGON = [(1.08 * math.cos(angle), 1.08 * math.sin(angle)) for angle in np.arange(1, 16, 2) * math.pi / 8], 0.92, 0.7
_TRIANGLE = [(0, -1.3), (1, 0.65), (-1, 0.65)], 0.68, 0.35
_DIAMOND = [(0, -1), (1, 0), (0, 1), (-1, 0)], 0.92, 0.45
_SQUARE = [(-1, -1), (1, -1), (1, 1), (-1, 1)], 0.92, 0.72
# Each style's outline and its border, face and content colours. Common styles are repeated.
_STYLES = (
    *[(_DISC, _RED, _WHITE, _BLACK)] * 3,
    *[(_TRIANGLE, _RED, _WHITE, _BLACK)] * 3,
    *[(_DISC, _BLUE, _BLUE, _WHITE)] * 2,
    *[(_SQUARE, _WHITE, _BLUE, _WHITE)] * 2,
    *[(_DIAMOND, _BLACK, _YELLOW, _BLACK)] * 2,
    *[(_SQUARE, _BLACK, _WHITE, _BLACK)] * 2,
    (_DISC, _RED, _BLUE, _WHITE),
    (_DISC, _BLACK, _WHITE, _BLACK),
    (_OCTAGON, _WHITE, _RED, _WHITE),
    (_SQUARE, _BLACK, _YELLOW, _BLACK),
    (_SQUARE, _WHITE, _GREEN, _WHITE),
)
# The fraction of the signs that are crossed by a red bar.
_CROSSED_FRACTION = 0.12


@functools.lru_cache(maxsize=1)
def generate_images(image_format: ImageFormat, count: int) -> np.ndarray:
    """Returns (count, size, size, channels) uint8 images, which are the same on every call."""
    rng = np.random.default_rng(0)
    font = ImageFont.load_default(_CANVAS_SIZE // 2)
    signs = (_draw_sign(rng, index % len(_STYLES), font) for index in range(count))
    return np.array([image_io.resize_to_format(sign, image_format) for sign in signs], np.uint8)


def _draw_sign(
    rng: np.random.Generator, style_index: int, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Image.Image:
    (outline, face_scale, content_scale), border_colour, face_colour, content_colour = _STYLES[style_index]
    background = rng.integers(40, 200, (3, 3, 1)) + rng.integers(-20, 20, (3, 3, 3))
    image = Image.fromarray(background.astype(np.uint8)).resize((_CANVAS_SIZE,) * 2, Image.Resampling.BILINEAR)
    canvas = ImageDraw.Draw(image)

    vertices = np.array(outline)
    radius = _CANVAS_SIZE * rng.uniform(0.4, 0.48)
    centre = _CANVAS_SIZE / 2 - radius * (vertices.min(0) + vertices.max(0)) / 2
    for scale, colour in (1, border_colour), (face_scale, face_colour):
        canvas.polygon((centre + scale * radius * vertices).ravel().tolist(), colour)

    content = _draw_text(rng, font) if rng.random() < 0.4 else _draw_pictogram(rng)
    width = round(2 * content_scale * radius)
    height = round(width * np.clip(content.height / content.width, 0.45, 1.1))
    left, top = np.round(centre - (width / 2, height / 2)).astype(int).tolist()
    image.paste(content_colour, (left, top), content.resize((width, height), Image.Resampling.BILINEAR))
    if rng.random() < _CROSSED_FRACTION:
        offset = radius * content_scale * np.array([rng.choice([-1, 1]), 1])
        canvas.line([*(centre - offset), *(centre + offset)], _RED, round(0.16 * radius))
    return image.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1.5)))


def _draw_text(rng: np.random.Generator, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> Image.Image:
    """Returns the mask of a number, of a word, or of a word above a number."""
    number = str(rng.choice([10 * rng.integers(1, 14), 5 * rng.integers(1, 20)]))
    word = "".join(rng.choice(list(string.ascii_uppercase), rng.integers(1, 5)))
    text = (number, number, word, f"{word}\n{number}")[rng.integers(4)]
    mask = Image.new("L", (3 * _CANVAS_SIZE, 2 * _CANVAS_SIZE))
    ImageDraw.Draw(mask).text((4, 4), text, 255, font, align="center", stroke_width=1)
    return mask.crop(mask.getbbox())


def _draw_pictogram(rng: np.random.Generator) -> Image.Image:
    """Returns the mask of one to four random strokes, arrows, discs and polygons."""
    mask = Image.new("L", (_CANVAS_SIZE, _CANVAS_SIZE))
    canvas = ImageDraw.Draw(mask)
    for kind in rng.choice(["stroke", "arrow", "disc", "polygon"], rng.integers(1, 5)):
        points = _CANVAS_SIZE * rng.choice([0.15, 0.3, 0.5, 0.5, 0.7, 0.85], (4, 2))
        if kind == "polygon":
            canvas.polygon(points.ravel().tolist(), 255)
        elif kind == "disc":
            canvas.circle(points[0].tolist(), rng.uniform(8, 20), 255 * int(rng.integers(2)), 255, width=5)
        else:
            canvas.line(points[:3].ravel().tolist(), 255, int(rng.integers(8, 20)), "curve")
        if kind == "arrow":
            x, y = points[2] - points[1]
            rotation = -90 - math.degrees(math.atan2(y, x))
            canvas.regular_polygon((*points[2], 22), 3, rotation, 255)
    return mask
