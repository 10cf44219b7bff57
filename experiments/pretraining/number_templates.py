"""Drawings of round signs with a number, in several typefaces. Many differ from a GTSRB speed limit by one digit."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Matplotlib bundles these fonts, so the drawings are the same on every machine.
TYPEFACES = ("DejaVuSans-Bold", "DejaVuSans", "DejaVuSerif-Bold", "STIXGeneralBol", "cmss10", "DejaVuSansMono-Bold")
SPEED_LIMITS = (5, 15, 25, 35, 45, *range(10, 150, 10))
_WEIGHT_LIMITS = ("2t", "3t", "3.5t", "5.5t", "6t", "7.5t", "8t", "10t", "12t", "30t")
_SIZE_LIMITS = ("2m", "3m", "3.5m", "3.8m")
# Signs are drawn at this width and height, in pixels, and then downscaled.
_CANVAS_SIZE = 256
_RING_COLOUR = (200, 20, 30)


def generate_templates(size: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each sign's name, which is GTSRB's where GTSRB has the sign, and its (size, size, 4) drawing."""
    texts_by_name = {f"Speed limit {limit}": str(limit) for limit in SPEED_LIMITS}
    texts_by_name |= {f"Limit {limit}": limit for limit in (*_WEIGHT_LIMITS, *_SIZE_LIMITS)}
    for typeface in TYPEFACES:
        for name, text in texts_by_name.items():
            yield name, np.asarray(draw_limit_sign(text, typeface).resize((size, size), Image.Resampling.LANCZOS))


def get_font_path(typeface: str) -> Path:
    """Returns the file of the font that Matplotlib bundles under the name `typeface`."""
    return Path(matplotlib.get_data_path(), "fonts", "ttf", f"{typeface}.ttf")


def draw_limit_sign(text: str, typeface: str) -> Image.Image:
    """Returns an RGBA drawing of black `text` in a red ring. The text is condensed if it would not fit."""
    font = ImageFont.truetype(get_font_path(typeface), 160)
    text_mask = Image.new("L", (4 * _CANVAS_SIZE, _CANVAS_SIZE))
    ImageDraw.Draw(text_mask).text((20, 20), text, 255, font)
    text_mask = text_mask.crop(text_mask.getbbox())
    height_fraction, max_width_fraction = (0.38, 0.55) if len(text) < 3 else (0.33, 0.62)
    height = round(_CANVAS_SIZE * height_fraction)
    width = min(text_mask.width * height // text_mask.height, round(_CANVAS_SIZE * max_width_fraction))

    image = Image.new("RGBA", (_CANVAS_SIZE, _CANVAS_SIZE))
    ring_box = (0, 0, _CANVAS_SIZE - 1, _CANVAS_SIZE - 1)
    ImageDraw.Draw(image).ellipse(ring_box, "white", _RING_COLOUR, width=round(0.12 * _CANVAS_SIZE))
    text_origin = (_CANVAS_SIZE - width) // 2, (_CANVAS_SIZE - height) // 2
    image.paste("black", text_origin, text_mask.resize((width, height)))
    return image
