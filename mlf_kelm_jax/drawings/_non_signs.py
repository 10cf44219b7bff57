"""Draws random objects that resemble signs, as hard negatives for the recogniser and the detector.

A sprite is a square RGBA image with straight alpha. The object fills about `OBJECT_BOX`, and the rest holds its
context, such as a lamp's glow or the neighbours of a letter.
"""

import colorsys
import functools
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

# The width and height of a sprite, in pixels.
SPRITE_SIZE = 128
_CENTRE = SPRITE_SIZE // 2
_RADIUS = 40
# The left, top, right and bottom of the object in a sprite.
OBJECT_BOX = (_CENTRE - _RADIUS, _CENTRE - _RADIUS, _CENTRE + _RADIUS, _CENTRE + _RADIUS)

# The path of a font file, or None for Pillow's built-in font.
Typeface = Path | None
Colour = tuple[int, int, int]

_FONT_SIZE = 72
# The ranges of hue of red, amber and green lights, and how often each is sampled.
_LIGHT_HUES = ((-0.03, 0.03), (0.04, 0.13), (0.35, 0.5))
_LIGHT_PROBABILITIES = (0.45, 0.45, 0.1)
# The ranges of hue of the red, blue and yellow paints of signs, then all hues, and how often each is sampled.
_PAINT_HUES = ((-0.04, 0.03), (0.55, 0.68), (0.08, 0.16), (0, 1))
_PAINT_PROBABILITIES = (0.5, 0.2, 0.1, 0.2)
# Characters with a closed or nearly closed outline. O is the most similar to a sign, so it is the most frequent.
_ROUND_CHARACTERS = "OOOOOOooo00DQCGAe986"


def draw_non_sign(rng: np.random.Generator, kind: str, typefaces: Sequence[Typeface] = (None,)) -> Image.Image:
    """Returns a random sprite of `kind`, which is one of `KINDS`. Any text is in one of `typefaces`."""
    return _DRAW_FUNCTIONS[kind](rng, typefaces[int(rng.integers(len(typefaces)))])


@functools.cache
def load_font(typeface: Typeface) -> ImageFont.FreeTypeFont:
    """Returns `typeface` at the one size in which text is drawn before it is resized."""
    font = ImageFont.truetype(typeface, _FONT_SIZE) if typeface else ImageFont.load_default(_FONT_SIZE)
    assert isinstance(font, ImageFont.FreeTypeFont)  # Pillow's wheels include FreeType.
    return font


def draw_text_mask(text: str, typeface: Typeface, stroke_width: int = 0) -> Image.Image:
    """Returns the mode "L" coverage of `text`, cropped to its bounding box."""
    mask = Image.new("L", ((len(text) + 1) * _FONT_SIZE, 2 * _FONT_SIZE))
    origin = _FONT_SIZE // 4, _FONT_SIZE
    ImageDraw.Draw(mask).text(origin, text, 255, load_font(typeface), anchor="lm", stroke_width=stroke_width)
    return mask.crop(mask.getbbox())


def sample_colour(
    rng: np.random.Generator, hue: tuple[float, float], saturation: tuple[float, float], value: tuple[float, float]
) -> Colour:
    """Returns an 8-bit RGB colour whose HSV components are uniform in the given ranges. Hues wrap around at 1."""
    red, green, blue = colorsys.hsv_to_rgb(rng.uniform(*hue) % 1, rng.uniform(*saturation), rng.uniform(*value))
    return round(255 * red), round(255 * green), round(255 * blue)


def _sample_paint(rng: np.random.Generator) -> Colour:
    return sample_colour(rng, _PAINT_HUES[rng.choice(len(_PAINT_HUES), p=_PAINT_PROBABILITIES)], (0.6, 1), (0.5, 1))


def _sample_grey(rng: np.random.Generator, min_value: float, max_value: float) -> Colour:
    return sample_colour(rng, (0, 1), (0, 0.15), (min_value, max_value))


def _make_sprite(colour: Colour | None = None) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    """Returns a sprite that is filled with `colour`, or transparent, and its drawing context."""
    sprite = Image.new("RGBA", (SPRITE_SIZE, SPRITE_SIZE), colour or 0)
    return sprite, ImageDraw.Draw(sprite)


def _draw_light(rng: np.random.Generator, radius: float, centre_y: float = _CENTRE) -> Image.Image:
    """Returns a coloured light with a glow. Overexposure saturates its core, which leaves a ring of colour."""
    hue = _LIGHT_HUES[rng.choice(len(_LIGHT_HUES), p=_LIGHT_PROBABILITIES)]
    colour = np.array(sample_colour(rng, hue, (0.75, 1), (0.65, 1)), np.float32)
    y, x = np.ogrid[:SPRITE_SIZE, :SPRITE_SIZE]
    distances = (np.hypot((x - _CENTRE) * rng.uniform(0.9, 1.15), y - centre_y) / radius).astype(np.float32)[..., None]

    def compute_disc(disc_radius: float, edge_width: float) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh((disc_radius - distances) / edge_width)

    core = compute_disc(rng.uniform(0.3, 0.85), rng.uniform(0.03, 0.25)) * min(rng.uniform(0, 4), 1)
    core_colour = np.array([255, rng.uniform(225, 255), rng.uniform(150, 255)], np.float32)
    glow = rng.uniform(0, 0.7) * np.exp(-rng.uniform(0.3, 1.2) * distances**2)
    alpha = np.maximum(compute_disc(rng.uniform(0.85, 1.05), rng.uniform(0.03, 0.3)), glow)
    return Image.fromarray(np.dstack([colour + core * (core_colour - colour), 255 * alpha]).astype(np.uint8))


def _draw_lamp(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """A street lamp or a rear light at night, sometimes with the streaks of lens flare."""
    sprite, canvas = _make_sprite(sample_colour(rng, (-0.1, 0.15), (0, 0.8), (0, 0.25)))
    if rng.random() < 0.25:
        colour = sample_colour(rng, (0, 0.12), (0.4, 1), (0.4, 0.9))
        for angle in rng.uniform(0, np.pi, rng.integers(1, 5)):
            offset = _CENTRE * np.array([np.cos(angle), np.sin(angle)])
            canvas.line([*(_CENTRE - offset), *(_CENTRE + offset)], colour, int(rng.integers(1, 5)))
        sprite = sprite.filter(ImageFilter.BoxBlur(2))
    sprite.alpha_composite(_draw_light(rng, _RADIUS))
    # The darkness fades out towards the border, so that a pasted sprite has no square outline.
    fade = Image.radial_gradient("L").resize(sprite.size).point(lambda distance: min(max(8 * (180 - distance), 0), 255))
    sprite.putalpha(fade)
    return sprite


def _draw_traffic_light(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """A housing with three lenses, of which one is lit. The object is that lens or the whole housing."""
    sprite, canvas = _make_sprite()
    shows_housing = rng.random() < 0.35
    radius = _RADIUS * (rng.uniform(0.27, 0.4) if shows_housing else rng.uniform(0.65, 1))
    lit_index = int(rng.integers(3))
    centres_y = _CENTRE + 2.3 * radius * (np.arange(3) - (1 if shows_housing else lit_index))
    padding = radius * rng.uniform(1.15, 1.9)
    housing = _CENTRE - padding, centres_y[0] - padding, _CENTRE + padding, centres_y[2] + padding
    border_width = int(rng.integers(2) * radius * 0.25)
    canvas.rounded_rectangle(
        housing, int(padding * rng.uniform(0, 0.9)), _sample_grey(rng, 0, 0.3), _sample_grey(rng, 0.5, 1), border_width
    )
    for centre_y in centres_y:
        canvas.circle((_CENTRE, centre_y), radius, _sample_grey(rng, 0.05, 0.3))
    sprite.alpha_composite(_draw_light(rng, radius, centres_y[lit_index]))
    return sprite


def _draw_lettering(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """A round character between its neighbours in a word, on a shop's board."""
    paint, light, dark = _sample_paint(rng), _sample_grey(rng, 0.6, 1), _sample_grey(rng, 0, 0.3)
    colour_pairs = [*[(paint, light)] * 4, (light, paint), (paint, dark), (dark, light), (light, dark)]
    text_colour, board_colour = colour_pairs[rng.integers(len(colour_pairs))]
    stroke_width = int(rng.integers(4))
    return _draw_word(rng, typeface, rng.choice(list(_ROUND_CHARACTERS)), stroke_width, text_colour, board_colour)


def draw_red_letter(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """Returns the lettering that is most similar to a sign: a red O on a pale board."""
    red = sample_colour(rng, _PAINT_HUES[0], (0.6, 1), (0.5, 1))
    return _draw_word(rng, typeface, "O", int(rng.integers(3)), red, _sample_grey(rng, 0.6, 1))


def _draw_word(
    rng: np.random.Generator,
    typeface: Typeface,
    character: str,
    stroke_width: int,
    text_colour: Colour,
    board_colour: Colour,
) -> Image.Image:
    """Returns an opaque sprite of `character`, usually with a random capital letter on each side."""
    sprite, _ = _make_sprite(board_colour)
    mask = draw_text_mask(character, typeface, stroke_width)
    height = round(2 * _RADIUS * rng.uniform(0.7, 1))
    # A detector's box can be square, or follow the outline of a narrow character.
    width = round(height * (mask.width / mask.height) ** rng.random())
    top, spacing = _CENTRE - height // 2, round(height * rng.uniform(0.02, 0.2))
    sprite.paste(text_colour, (_CENTRE - width // 2, top), mask.resize((width, height)))
    for side in (-1, 1):
        if rng.random() < 0.8:
            neighbour = draw_text_mask(
                rng.choice(list(string.ascii_uppercase.replace("I", ""))), typeface, stroke_width
            )
            left = _CENTRE - width // 2 + side * (width + spacing)
            sprite.paste(text_colour, (left, top), neighbour.resize((width, height)))
    return sprite


def _draw_sky_gap(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """The sky between two roofs, which is an inverted triangle, or a gable against the sky."""
    sprite, canvas = _make_sprite(sample_colour(rng, (0.52, 0.65), (0, 0.4), (0.75, 1)))
    is_gable = rng.random() < 0.25
    apex = np.array([_CENTRE, _CENTRE + _RADIUS * (-1 if is_gable else 1)]) + rng.uniform(-10, 10, 2)
    for side in (-1, 1):
        end = apex + SPRITE_SIZE * np.array([side * rng.uniform(0.35, 0.9), 1 if is_gable else -1])
        base = [] if is_gable else [(end[0] + side * SPRITE_SIZE, end[1]), (end[0] + side * SPRITE_SIZE, SPRITE_SIZE)]
        roof_colour = sample_colour(rng, (-0.03, 0.1), (0, 0.8), (0.1, 0.7))
        canvas.polygon([tuple(apex), tuple(end), *base, (apex[0], 2 * SPRITE_SIZE)], roof_colour)
        canvas.line([*apex, *end], sample_colour(rng, (-0.03, 0.08), (0, 0.8), (0.1, 0.8)), int(rng.integers(1, 12)))
    if rng.random() < 0.4:  # A cable or a third roof closes the triangle.
        left_y, right_y = _CENTRE - _RADIUS + rng.uniform(-12, 12, 2)
        canvas.line([0, left_y, SPRITE_SIZE, right_y], _sample_grey(rng, 0, 0.5), int(rng.integers(1, 8)))
    return sprite


def _draw_wheel(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """A tyre with a rim, spokes and a hub, sometimes below the body of a car."""
    sprite, canvas = _make_sprite()
    centre = _CENTRE, _CENTRE
    if rng.random() < 0.6:
        canvas.rectangle((0, 0, SPRITE_SIZE, _CENTRE + rng.uniform(0, 25)), _sample_paint(rng))
    rim_radius = _RADIUS * rng.uniform(0.55, 0.9)
    light, dark = _sample_grey(rng, 0.5, 1), _sample_grey(rng, 0, 0.3)
    rim_colour, spoke_colour = (light, dark) if rng.random() < 0.5 else (dark, light)
    canvas.circle(centre, _RADIUS, _sample_paint(rng) if rng.random() < 0.2 else _sample_grey(rng, 0, 0.25))
    canvas.circle(centre, rim_radius, rim_colour, light, 3)
    spoke_count = int(rng.integers(5, 17))
    spoke_width = int(rng.integers(1, 2 + 45 // spoke_count))
    for angle in 2 * np.pi * (rng.random() + np.arange(spoke_count) / spoke_count):
        end = _CENTRE + 0.9 * rim_radius * np.array([np.cos(angle), np.sin(angle)])
        canvas.line([*centre, *end], spoke_colour, spoke_width)
    canvas.circle(centre, rim_radius * rng.uniform(0.1, 0.5), _sample_grey(rng, 0.1, 0.9))
    return sprite


def _draw_clock(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """A pale dial with hour marks and two hands."""
    sprite, canvas = _make_sprite()
    centre, dark = (_CENTRE, _CENTRE), _sample_grey(rng, 0, 0.3)
    frame_colour = _sample_paint(rng) if rng.random() < 0.5 else dark
    canvas.circle(centre, _RADIUS, _sample_grey(rng, 0.7, 1), frame_colour, int(rng.integers(2, 9)))
    mark_start, mark_width = rng.uniform(0.5, 0.68), int(rng.integers(1, 5))
    segments = [(float(angle), mark_start, 0.76) for angle in np.arange(12) * np.pi / 6]
    segments += [(rng.uniform(0, 2 * np.pi), -0.1, length) for length in (0.45, 0.7)]
    for angle, start, end in segments:
        direction = _RADIUS * np.array([np.cos(angle), np.sin(angle)])
        canvas.line([*(_CENTRE + start * direction), *(_CENTRE + end * direction)], dark, mark_width)
    return sprite


def _draw_logo(rng: np.random.Generator, typeface: Typeface) -> Image.Image:
    """A coloured disc or rounded square with concentric rings, sectors or letters."""
    sprite, canvas = _make_sprite()
    colours = [_sample_paint(rng), _sample_grey(rng, 0.8, 1), _sample_paint(rng)]
    corner_radius = _RADIUS if rng.random() < 0.7 else int(rng.integers(20))
    canvas.rounded_rectangle(OBJECT_BOX, corner_radius, colours[0])
    style = rng.integers(4)
    if style == 0:
        for index, fraction in enumerate((rng.uniform(0.6, 0.85), rng.uniform(0.25, 0.5)), 1):
            canvas.circle((_CENTRE, _CENTRE), fraction * _RADIUS, colours[index])
    elif style == 1:
        for index, angle in enumerate(rng.uniform(0, 360, rng.integers(2, 5))):
            canvas.pieslice(OBJECT_BOX, angle, angle + rng.uniform(40, 120), colours[1 + index % 2])
    else:
        text = "".join(rng.choice(list("ACDFGJKMNRUVWXYZacefgkmnrsuvwxyz"), rng.integers(1, 4)))
        width, height = (round(_RADIUS * rng.uniform(0.8, 1.5)) for _ in range(2))
        mask = draw_text_mask(text, typeface, int(rng.integers(3))).resize((width, height))
        sprite.paste(colours[1], (_CENTRE - width // 2, _CENTRE - height // 2), mask)
    return sprite


_DRAW_FUNCTIONS: dict[str, Callable[[np.random.Generator, Typeface], Image.Image]] = {
    "lamp": _draw_lamp,
    "traffic light": _draw_traffic_light,
    "lettering": _draw_lettering,
    "sky gap": _draw_sky_gap,
    "wheel": _draw_wheel,
    "clock": _draw_clock,
    "logo": _draw_logo,
}
KINDS = tuple(_DRAW_FUNCTIONS)
