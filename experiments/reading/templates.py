"""Random drawings of signs with one number or none: discs, plates with words, triangles, diamonds and zone signs."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from experiments.reading import text

# The width and height of a template, in pixels.
SIZE = 64
# Templates are drawn at this size and then downscaled.
_CANVAS_SIZE = 2 * SIZE
_WHITE, _BLACK, _GREY = (255, 255, 255), (10, 10, 10), (125, 125, 125)
_RED, _BLUE, _GREEN, _YELLOW = (205, 20, 30), (10, 75, 160), (0, 110, 70), (250, 200, 20)
# A sign's base colour and text colour, and the sampling weights of those pairs.
_COLOUR_PAIRS = (_WHITE, _BLACK), (_YELLOW, _BLACK), (_BLUE, _WHITE), (_BLACK, _WHITE), (_GREEN, _WHITE), (_WHITE, _RED)
_COLOUR_WEIGHTS = 68, 12, 9, 6, 2, 3
# The probability of a speed, a measure, a word, a pictogram and incidental digits as a sign's main content.
_CONTENT_WEIGHTS = {"speed": 58, "measure": 33, "word": 3, "pictogram": 1, "incidental": 5}
# The probability that a plate has a second number, which leaves it without a value.
_SECOND_NUMBER_PROBABILITY = 0.05
# The probability that a decimal number with a one-letter unit is written as in `_draw_stacked_number`.
_STACKED_UNIT_PROBABILITY = 0.2

# x1, y1, x2 and y2, as fractions of the sign's width and height.
Region = tuple[float, float, float, float]


class Template(NamedTuple):
    """An RGBA drawing that fills its image, its number with a decimal point or "", and the region of its digits."""

    image: Image.Image
    number: str
    region: Region


def draw_template(rng: random.Random, fonts: dict[Path, float], pictograms: Sequence[Image.Image]) -> Template:
    """Returns a random sign, stretched to a square as a crop is. `pictograms` are masks."""
    painter = _Painter(rng, text.sample_typeface(rng, fonts), pictograms)
    layouts = painter.draw_disc, painter.draw_plate, painter.draw_zone, painter.draw_warning, painter.draw_strip
    rng.choices(layouts, (42, 38, 8, 7, 5))[0]()
    if rng.random() < 0.09:
        painter.draw_strike()
    return Template(painter.image.reduce(_CANVAS_SIZE // SIZE), painter.number, painter.number_region)


class _Painter:
    """Draws one sign. All coordinates are fractions of its width and height."""

    def __init__(self, rng: random.Random, typeface: text.Typeface, pictograms: Sequence[Image.Image]) -> None:
        self.image = Image.new("RGBA", (_CANVAS_SIZE, _CANVAS_SIZE))
        self.number = ""
        self.number_region: Region = 0, 0, 0, 0
        self._draw = ImageDraw.Draw(self.image)
        self._rng, self._typeface, self._pictograms = rng, typeface, pictograms
        [(self._base_colour, self._text_colour)] = rng.choices(_COLOUR_PAIRS, _COLOUR_WEIGHTS)
        [self._content] = rng.choices(list(_CONTENT_WEIGHTS), list(_CONTENT_WEIGHTS.values()))
        self._spacing = rng.randint(2, 9)
        # The horizontal scale of all text.
        self._stretch = rng.uniform(0.8, 1.15)

    def draw_disc(self) -> None:
        uniform = self._rng.uniform
        inner_diameter = self._draw_ring(0.5, 0.5, 1, 1)
        style = self._rng.random()
        if style < (0.75 if self._content == "speed" else 0.35):
            self._draw_content(0.5, uniform(0.48, 0.52), uniform(0.28, 0.46), inner_diameter * uniform(0.75, 0.9))
        elif style < 0.8 and self._content != "speed":
            self._draw_content(0.5, 0.5, uniform(0.2, 0.33), inner_diameter * uniform(0.6, 0.75))
            self._draw_arrowheads(inner_diameter / 2, is_vertical=self._rng.random() < 0.5)
        else:
            direction = self._rng.choice((-1, -1, 1))
            height = uniform(0.17, 0.34)
            self._draw_content(0.5, 0.5 + direction * uniform(0.2 - height / 2, 0.23 - height / 2), height, 0.55)
            self._draw_caption(0.5 - direction * uniform(0.16, 0.2), uniform(0.11, 0.2), 0.45)

    def draw_plate(self) -> None:
        """Draws a rectangle with lines of words above and below the number."""
        uniform = self._rng.uniform
        self._draw_rectangle()
        self._stretch *= uniform(1, 1.4)
        lines_above, lines_below = self._rng.choices(
            ((2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (3, 0), (2, 1), (3, 2), (0, 0)), (9, 2, 2, 2, 2, 2, 1, 1, 1)
        )[0]
        caption_height = uniform(0.3, 0.55)
        heights = [caption_height] * lines_above + [1.0] + [caption_height] * lines_below
        margin, gap = uniform(0.08, 0.15), uniform(0.15, 0.3)
        scale = min((1 - 2 * margin) / (sum(heights) + gap * (len(heights) - 1)), 0.5)
        top = (1 - scale * (sum(heights) + gap * (len(heights) - 1))) / 2
        for index, height in enumerate(heights):
            centre_y = top + scale * height / 2
            if index == lines_above:
                self._draw_content(uniform(0.48, 0.52), centre_y, scale, uniform(0.66, 0.82))
            else:
                self._draw_mask(self._draw_text(text.sample_word(self._rng)), 0.5, centre_y, scale * height, 0.76)
            top += scale * (height + gap)
        if self._rng.random() < _SECOND_NUMBER_PROBABILITY:
            self._draw_two_numbers()

    def draw_zone(self) -> None:
        """Draws a disc and a caption on a rectangle."""
        uniform = self._rng.uniform
        self._draw_rectangle()
        width, height, direction = uniform(0.6, 0.9), uniform(0.52, 0.7), self._rng.choice((-1, 1))
        centre_y = 0.5 + direction * (0.44 - height / 2)
        self._draw_caption(0.5 - direction * (height / 2 + 0.01), uniform(0.1, 0.18), 0.75)
        inner_diameter = self._draw_ring(0.5, centre_y, width, height)
        self._stretch *= width / height
        self._draw_content(0.5, centre_y, height * uniform(0.33, 0.45), 0.85 * width * inner_diameter)

    def draw_warning(self) -> None:
        """Draws a triangle or a diamond."""
        uniform = self._rng.uniform
        if self._rng.random() < 0.4:
            self._draw.polygon(_to_pixels(0.5, 0, 1, 1, 0, 1), _RED)
            self._draw.polygon(_to_pixels(0.5, 0.22, 0.83, 0.89, 0.17, 0.89), self._base_colour)
            self._draw_content(0.5, uniform(0.66, 0.73), uniform(0.17, 0.27), 0.42)
            return
        self._draw.polygon(_to_pixels(0.5, 0, 1, 0.5, 0.5, 1, 0, 0.5), self._base_colour)
        self._draw.polygon(_to_pixels(0.5, 0.04, 0.96, 0.5, 0.5, 0.96, 0.04, 0.5), None, self._text_colour, 2)
        self._draw_content(0.5, uniform(0.46, 0.54), uniform(0.17, 0.27), 0.55)
        if self._rng.random() < 0.5:
            self._draw_arrowheads(0.38, is_vertical=True)
        else:
            self._draw_caption(self._rng.choice((0.27, 0.73)), 0.11, 0.3)

    def draw_strip(self) -> None:
        """Draws a wide plate with one line, which is tall and narrow once the plate is stretched to a square."""
        uniform = self._rng.uniform
        self._draw_rectangle()
        self._stretch *= uniform(0.35, 0.7)
        if self._rng.random() < 0.7:
            self._draw_content(0.5, 0.5, uniform(0.3, 0.6), uniform(0.6, 0.85))
            return
        direction = self._rng.choice((-1, 1))
        self._draw_content(0.5 + 0.18 * direction, 0.5, uniform(0.3, 0.55), 0.5)
        self._draw_mask(self._rng.choice(self._pictograms), 0.5 - 0.27 * direction, 0.5, 0.55, 0.3)

    def draw_strike(self) -> None:
        """Draws the diagonal band, or the thin lines, that end a restriction."""
        alpha = self.image.getchannel("A")
        slant = self._rng.uniform(0.35, 0.55) * self._rng.choice((1, 1, 1, -1))
        line_count = self._rng.choice((1, 1, 4, 5))
        width = self._rng.randint(5, 13) if line_count == 1 else 2
        colour = self._rng.choice((_BLACK, _RED, _GREY) if line_count == 1 else (_BLACK, _BLACK, _GREY))
        pitch = self._rng.uniform(0.035, 0.055)
        for index in range(line_count):
            x = 0.5 + pitch * (index - (line_count - 1) / 2)
            self._draw.line(_to_pixels(x + slant, 0, x - slant, 1), colour, width)
        self.image.putalpha(alpha)

    def _draw_rectangle(self) -> None:
        rng = self._rng
        self._draw.rounded_rectangle(_to_pixels(0, 0, 1, 1), rng.randint(0, 10), self._base_colour)
        if rng.random() < 0.8:
            inset = rng.uniform(0, 0.04)
            corners = _to_pixels(inset, inset, 1 - inset, 1 - inset)
            self._draw.rounded_rectangle(corners, 8, None, self._text_colour, rng.randint(1, 4))

    def _draw_ring(self, x: float, y: float, width: float, height: float) -> float:
        """Draws a disc with a ring, and returns the ring's inner diameter relative to its outer one."""
        is_red = self._base_colour != _BLUE and self._rng.random() < 0.85
        inner_diameter = self._rng.uniform(0.68, 0.82) if is_red else self._rng.uniform(0.9, 0.97)
        for scale, colour in (1, _RED if is_red else self._text_colour), (inner_diameter, self._base_colour):
            x_radius, y_radius = scale * width / 2, scale * height / 2
            self._draw.ellipse(_to_pixels(x - x_radius, y - y_radius, x + x_radius, y + y_radius), colour)
        if not is_red and self._base_colour == _WHITE and self._rng.random() < 0.5:
            self._text_colour = _GREY
        return min(inner_diameter, 0.85)

    def _draw_arrowheads(self, radius: float, *, is_vertical: bool) -> None:
        length, half_width = self._rng.uniform(0.08, 0.14) + 0.04 * is_vertical, self._rng.uniform(0.07, 0.13)
        for side in -1, 1:
            base, tip = 0.5 + side * radius, 0.5 + side * (radius - length)
            points = (base, 0.5 - half_width), (base, 0.5 + half_width), (tip, 0.5)
            coordinates = [value for point in points for value in (point[::-1] if is_vertical else point)]
            self._draw.polygon(_to_pixels(*coordinates), self._text_colour)

    def _draw_caption(self, y: float, height: float, max_width: float) -> None:
        if self._rng.random() < 0.4:
            mask = self._rng.choice(self._pictograms)
        else:
            mask = self._draw_text(self._rng.choice(("km/h", "m", "t", "ZONE", text.sample_word(self._rng))))
        self._draw_mask(mask, 0.5, y, height, max_width)

    def _draw_two_numbers(self) -> None:
        self._draw_rectangle()
        for y in 0.28, 0.72:
            number = self._rng.choice((text.sample_speed, text.sample_measure))(self._rng)
            self._draw_mask(self._draw_text(number.text + number.unit), 0.5, y, self._rng.uniform(0.15, 0.34), 0.75)
        self.number, self.number_region = "", (0, 0, 0, 0)

    def _draw_content(self, x: float, y: float, height: float, max_width: float) -> None:
        if self._content == "speed":
            self._draw_number(text.sample_speed(self._rng), x, y, height, max_width)
        elif self._content == "measure":
            self._draw_number(text.sample_measure(self._rng), x, y, height, max_width)
        elif self._content == "pictogram":
            self._draw_mask(self._rng.choice(self._pictograms), x, y, height, max_width)
        else:
            sample_text = text.sample_word if self._content == "word" else text.sample_incidental_digits
            self._draw_mask(self._draw_text(sample_text(self._rng)), x, y, height, max_width)

    def _draw_number(self, number: text.Number, x: float, y: float, height: float, max_width: float) -> None:
        fraction_scale = self._rng.choice((1, 1, 1, 0.8, 0.65))
        line = digits = text.draw_text(number.text, self._typeface, self._spacing, fraction_scale)
        integer, _, fraction = number.text.replace(",", ".").partition(".")
        if fraction and len(number.unit) == 1 and self._rng.random() < _STACKED_UNIT_PROBABILITY:
            line = digits = self._draw_stacked_number(integer, number.unit, fraction)
        elif number.unit:
            unit = self._draw_text(number.unit)
            unit_scale = self._rng.uniform(0.5, 1) if len(number.unit) < 3 else 0.45
            unit = unit.resize((round(unit_scale * unit.width), round(unit_scale * unit.height)))
            line = Image.new("L", (digits.width + self._rng.randint(3, 14) + unit.width, digits.height))
            line.paste(digits)
            baseline = self._draw_text(number.text[0]).height
            line.paste(unit, (line.width - unit.width, max(baseline - unit.height, 0)))
        x1, y1, x2, y2 = self._draw_mask(line, x, y, height, max_width)
        self.number = number.text.replace(",", ".")
        self.number_region = x1, y1, x1 + (x2 - x1) * digits.width / line.width, y2

    def _draw_stacked_number(self, integer: str, unit: str, fraction: str) -> Image.Image:
        """Returns the mask of a number whose unit stands above its small decimal places, in place of a separator."""
        integer_mask = self._draw_text(integer)
        scale = self._rng.uniform(0.45, 0.6)
        unit_mask, fraction_mask = (ImageOps.scale(self._draw_text(part), scale) for part in (unit, fraction))
        x = integer_mask.width + self._rng.randint(3, 10)
        height = max(integer_mask.height, unit_mask.height + fraction_mask.height + 3)
        line = Image.new("L", (x + max(unit_mask.width, fraction_mask.width), height))
        line.paste(integer_mask, (0, (height - integer_mask.height) // 2))
        line.paste(unit_mask, (x, 0))
        line.paste(fraction_mask, (x, height - fraction_mask.height))
        return line

    def _draw_text(self, line: str) -> Image.Image:
        return text.draw_text(line, self._typeface, self._spacing)

    def _draw_mask(self, mask: Image.Image, x: float, y: float, height: float, max_width: float) -> Region:
        """Draws `mask` centred at (x, y). If it is wider than `max_width`, it is condensed and a little shortened."""
        width = self._stretch * height * mask.width / mask.height
        if width > max_width:
            width, height = max_width, height * (max_width / width) ** 0.35
        left, top, pixel_width, pixel_height = map(round, _to_pixels(x - width / 2, y - height / 2, width, height))
        resized = mask.resize((max(pixel_width, 1), max(pixel_height, 1)), Image.Resampling.BILINEAR)
        self.image.paste(self._text_colour, (left, top), resized)
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _to_pixels(*fractions: float) -> list[float]:
    return [fraction * (_CANVAS_SIZE - 1) for fraction in fractions]
