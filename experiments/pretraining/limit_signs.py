"""Draws speed limits with random proportions and typefaces: painted, LED, cancelled and end-of-limit signs.

Each function returns a sprite in the layout of `_non_signs`, and the sign's name, which is GTSRB's where GTSRB has it.
"""

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from experiments.pretraining import number_templates
from mlf_kelm_jax.drawings import _non_signs
from mlf_kelm_jax.drawings._non_signs import OBJECT_BOX, SPRITE_SIZE, Colour, Typeface

# GTSRB's limits are sampled three times as often as the others.
_LIMITS = (*number_templates.SPEED_LIMITS, *2 * (20, 30, 50, 60, 70, 80, 100, 120))
# The limit 80, the only one whose end GTSRB has, is about a quarter of the end-of-limit signs.
_END_LIMITS = (*range(20, 140, 10), 30, 50, 60, 70, 80, 80, 80, 80)
_CENTRE = SPRITE_SIZE // 2
_DIAMETER = OBJECT_BOX[2] - OBJECT_BOX[0]


def draw_painted_limit(rng: np.random.Generator, typeface: Typeface) -> tuple[Image.Image, str]:
    """Draws black digits in a red ring."""
    limit = rng.choice(_LIMITS)
    sprite = _draw_disc(_sample_white(rng), _sample_red(rng), round(_DIAMETER * rng.uniform(0.07, 0.14)))
    sprite.paste(_sample_black(rng), mask=_draw_digits(rng, limit, typeface))
    return sprite, f"Speed limit {limit}"


def draw_led_limit(rng: np.random.Generator, typeface: Typeface) -> tuple[Image.Image, str]:
    """Draws glowing white or amber digits in a glowing red ring, on a black panel."""
    limit = rng.choice(_LIMITS)
    ring = Image.new("L", (SPRITE_SIZE, SPRITE_SIZE))
    ImageDraw.Draw(ring).ellipse(OBJECT_BOX, None, 255, int(rng.integers(3, 11)))
    digits = _draw_digits(rng, limit, typeface, max_stroke_width=0)
    digit_colour = _non_signs.sample_colour(rng, (0.09, 0.16), (0, 0.2 if rng.random() < 0.7 else 0.9), (0.85, 1))
    is_lit = np.arange(SPRITE_SIZE) % rng.integers(3, 6) >= rng.integers(2)
    diodes = Image.fromarray(np.outer(is_lit, is_lit)).convert("L")

    sprite = Image.new("RGBA", ring.size)
    padding = int(rng.integers(3, 25))
    panel_box = [corner + side * padding for corner, side in zip(OBJECT_BOX, (-1, -1, 1, 1), strict=True)]
    ImageDraw.Draw(sprite).rectangle(panel_box, _sample_black(rng))
    for mask, colour in (
        (ring, _non_signs.sample_colour(rng, (-0.03, 0.04), (0.6, 1), (0.8, 1))),
        (digits, digit_colour),
    ):
        lit_mask = ImageChops.multiply(mask, diodes)
        glow = lit_mask.filter(ImageFilter.BoxBlur(rng.uniform(0.5, 2.5)))
        sprite.paste(colour, mask=ImageChops.lighter(lit_mask, glow))
    return sprite, f"Speed limit {limit}"


def draw_cancelled_limit(rng: np.random.Generator, typeface: Typeface) -> tuple[Image.Image, str]:
    """Draws a painted limit that is crossed out with one or two strips of red, orange or black tape."""
    sprite, _ = draw_painted_limit(rng, typeface)
    colour = _non_signs.sample_colour(rng, (-0.03, 0.08), (0.7, 1), (0.45, 0.85))
    colour = colour if rng.random() < 0.6 else _sample_black(rng)
    width = int(rng.integers(4, 12))
    for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
        angle = side * rng.uniform(0.6, 1)
        offset = _DIAMETER * rng.uniform(0.46, 0.56) * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(sprite).line([*(_CENTRE - offset), *(_CENTRE + offset)], colour, width)
    return sprite, "Cancelled limit"


def draw_end_of_limit(rng: np.random.Generator, typeface: Typeface) -> tuple[Image.Image, str]:
    """Draws grey digits behind a diagonal band, which is solid or has five stripes."""
    limit = rng.choice(_END_LIMITS)
    black = _sample_black(rng)
    sprite = _draw_disc(_sample_white(rng), black, int(rng.integers(3)))
    sprite.paste(_non_signs.sample_colour(rng, (0, 1), (0, 0.05), (0.1, 0.6)), mask=_draw_digits(rng, limit, typeface))
    is_solid = rng.random() < 0.4
    half_width = rng.uniform(3, 7) if is_solid else rng.uniform(6, 9)
    for distance in [0] if is_solid else np.linspace(-half_width, half_width, 5):
        midpoint = _CENTRE + distance * np.sqrt(0.5)
        offset = np.sqrt(((_DIAMETER / 2) ** 2 - distance**2) / 2) * np.array([1, -1])
        width = round(2 * half_width) if is_solid else 2
        ImageDraw.Draw(sprite).line([*(midpoint - offset), *(midpoint + offset)], black, width)
    return sprite, f"End of speed limit {limit}"


def _draw_disc(fill_colour: Colour, ring_colour: Colour, ring_width: int) -> Image.Image:
    sprite = Image.new("RGBA", (SPRITE_SIZE, SPRITE_SIZE))
    ImageDraw.Draw(sprite).ellipse(OBJECT_BOX, fill_colour, ring_colour, ring_width)
    return sprite


def _draw_digits(rng: np.random.Generator, limit: int, typeface: Typeface, max_stroke_width: int = 2) -> Image.Image:
    """Returns a sprite-sized mask with the digits of `limit` at its centre, in a random size, width and weight."""
    text = _non_signs.draw_text_mask(str(limit), typeface, int(rng.integers(max_stroke_width + 1)))
    height = _DIAMETER * rng.uniform(0.33, 0.48) * (1 if limit < 100 else 0.88)
    max_width = _DIAMETER * rng.uniform(0.52, 0.62) * (1 if limit < 100 else 1.1)
    width = min(height * text.width / text.height * rng.uniform(0.8, 1.1), max_width)
    mask = Image.new("L", (SPRITE_SIZE, SPRITE_SIZE))
    mask.paste(text.resize((round(width), round(height))), (round(_CENTRE - width / 2), round(_CENTRE - height / 2)))
    return mask


def _sample_red(rng: np.random.Generator) -> Colour:
    return _non_signs.sample_colour(rng, (-0.04, 0.03), (0.55, 1), (0.55, 0.95))


def _sample_white(rng: np.random.Generator) -> Colour:
    return _non_signs.sample_colour(rng, (0, 1), (0, 0.08), (0.8, 1))


def _sample_black(rng: np.random.Generator) -> Colour:
    return _non_signs.sample_colour(rng, (0, 1), (0, 0.2), (0, 0.22))
