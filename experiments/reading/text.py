"""Random text for synthetic signs, and its rendering in many typefaces."""

import functools
import random
import string
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from mlf_kelm_jax.errors import InputError

# The sampling weight of each font file, by its stem. Typefaces that are made for road signs have the highest.
FONT_WEIGHTS = {
    **{"RG2014B": 1, "RG2014C": 3, "RG2014D": 5, "RG2014E": 6, "RG2014EM": 3},
    **{"OSP-DIN": 2, "routed-gothic": 3, "routed-gothic-narrow": 1, "allerta_medium": 1, "B612-Bold": 2},
    **{"LiberationSans-Bold": 2, "LiberationSans-Regular": 1, "LiberationSansNarrow-Bold": 1},
    **{"NimbusSans-Bold": 2, "NimbusSansNarrow-Bold": 1, "URWGothic-Demi": 2, "C059-Bold": 0.5},
    **{"Roboto-Medium": 2, "Roboto-Black": 1, "RobotoCondensed-Bold": 2, "ClearSans-Bold": 2, "ClearSans-Medium": 1},
    **{"LeagueSpartan-SemiBold": 1, "BebasNeue-Bold": 1, "Cabin-SemiBold": 1, "NationalPark-Heavy": 1},
    **{"DotGothic16-Regular": 1},
}
# Glyphs are rendered with this font size, in pixels, and then scaled.
_FONT_SIZE = 56
_WORDS = (
    "SPEED LIMIT MAXIMUM MINIMUM ZONE Zone ZONA SCHOOL TRUCKS RAMP EXIT AHEAD END NIGHT WEIGHT AREA STOP SLOW ROAD "
    "BUS TAXI SOS TOLL ONLY NO DO NOT PASS LOW frei RAPPEL DOUANE ZOLL POLICE ONE WAY YIELD BIS GOOD Ende"
)
_UNIT_WEIGHTS = {"t": 8, "m": 10, "": 3, "T": 1, "M": 0.5, "km": 1, "%": 1, "km/h": 0.5, "kg": 0.3, "ft": 0.3}


class Typeface(NamedTuple):
    """A font file, and the pixels by which its strokes are widened on each side."""

    path: Path
    stroke_width: int


class Number(NamedTuple):
    """A number as it is written, such as "3,5", and its unit, which may be empty."""

    text: str
    unit: str


def find_fonts(directory: Path) -> dict[Path, float]:
    """Returns the sampling weight of each of the recipe's fonts, which must all be below `directory`."""
    paths_by_stem = {path.stem: path for path in sorted(directory.rglob("*.[ot]tf"))}
    if missing_stems := sorted(FONT_WEIGHTS.keys() - paths_by_stem.keys()):
        raise InputError(f"--font_dir={directory} lacks the fonts {', '.join(missing_stems)}.")
    return {paths_by_stem[stem]: weight for stem, weight in FONT_WEIGHTS.items()}


def sample_typeface(rng: random.Random, fonts: dict[Path, float]) -> Typeface:
    [path] = rng.choices(list(fonts), list(fonts.values()))
    return Typeface(path, rng.choice((0, 0, 0, 1)))


def sample_speed(rng: random.Random) -> Number:
    """Returns a multiple of 5 or of 10, or now and then any integer, so that no digit is implied by the others."""
    speed = rng.choices((10 * rng.randint(1, 13), 5 * rng.randint(1, 19), rng.randint(1, 150)), (4, 5, 0.6))[0]
    return Number(str(speed), "")


def sample_measure(rng: random.Random) -> Number:
    """Returns a weight, a size, a distance or a gradient."""
    separator = rng.choice(".,")
    texts = (
        f"{rng.randint(1, 9)}{separator}{rng.randint(0, 9)}",
        f"{rng.randint(1, 6)}{separator}{5 * rng.randint(0, 19):02}",
        f"{rng.randint(0, 40)}{separator}{rng.randint(1, 9)}",
        str(rng.randint(1, 19)),
        str(rng.randint(1, 99)),
        str(50 * rng.randint(1, 19)),
        str(100 * rng.randint(10, 50)),
    )
    [unit] = rng.choices(list(_UNIT_WEIGHTS), list(_UNIT_WEIGHTS.values()))
    return Number(rng.choices(texts, (10, 2.5, 0.7, 5, 1, 2.5, 0.4))[0], unit)


def sample_word(rng: random.Random) -> str:
    """Returns a word that is common on signs, or random letters."""
    if rng.random() < 0.6:
        return rng.choice(_WORDS.split())
    word = "".join(rng.choices(string.ascii_uppercase, k=rng.choice((1, 2, 3, 4, 5, 6, 8))))
    if not word.strip("OIL"):  # Some typefaces draw these letters like digits.
        return "P"
    return rng.choice((word, word, word.capitalize()))


def sample_incidental_digits(rng: random.Random) -> str:
    """Returns text with digits that are not one value: times, feet and inches, fractions or a road's number."""
    first, second, minutes = rng.randint(1, 14), rng.randint(1, 23), rng.choice(("00", "30", "15"))
    return rng.choice(
        (
            f"{first}-{second}",
            f"{first} - {second} h",
            f"{first}:{minutes}",
            f"{first}h{minutes}",
            f"{first}AM-{second % 12 + 1}PM",
            f"{first + 5}'-{second % 12}\"",
            f"{first + 5}' {second % 12}\"",
            f"{rng.randint(1, 3)}/{rng.randint(2, 4)}",
            f"{first},{rng.choice(('000', '500'))}",
            f"{rng.choice('AENDMR')}{rng.choice(('', ' '))}{rng.randint(1, 130)}",
        )
    )


def draw_text(text: str, typeface: Typeface, spacing: int, fraction_scale: float = 1) -> Image.Image:
    """Returns the mask of `text`, cropped to its ink.

    Args:
      text: one line.
      typeface: its font.
      spacing: the pixels between glyphs, where a digit is about 40 high.
      fraction_scale: the relative size of the digits after a decimal separator.
    """
    line = Image.new("L", (_FONT_SIZE * (len(text) + 1), 2 * _FONT_SIZE))
    x, scale = 0, 1.0
    for character in text:
        if character == " ":
            x += _FONT_SIZE // 4
            continue
        glyph, top = _draw_glyph(character, typeface, round(scale * _FONT_SIZE))
        line.paste(glyph, (x, _FONT_SIZE + top))
        x += glyph.width + spacing
        if character in ".,":
            scale = fraction_scale
    return line.crop(line.getbbox())


@functools.cache
def _draw_glyph(character: str, typeface: Typeface, font_size: int) -> tuple[Image.Image, int]:
    """Returns a glyph's mask, and the y of its top relative to the baseline."""
    canvas = Image.new("L", (3 * font_size, 3 * font_size))
    # Roadgeek has no percent sign.
    font = ImageFont.load_default(font_size) if character == "%" else ImageFont.truetype(typeface.path, font_size)
    origin = font_size // 2, 2 * font_size
    ImageDraw.Draw(canvas).text(origin, character, 255, font, "ls", stroke_width=typeface.stroke_width)
    box = canvas.getbbox()
    if box is None:
        raise InputError(f"{typeface.path} has no glyph for {character!r}.")
    return canvas.crop(box), box[1] - origin[1]
