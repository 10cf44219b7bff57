"""Writes small catalogues of raster drawings, and replaces the value reader with one that reads a marker pixel."""

import numpy as np
from PIL import Image, ImageDraw

from mlf_kelm_jax import values

_CANVAS_SIZE = 64
_NUMBER_BOX = (24, 24, 40, 40)


def draw_disc(colour="red", number=None):
    """Returns a white disc with a rim. A number is drawn as a square of the colour (number, 0, 255)."""
    image = Image.new("RGBA", (_CANVAS_SIZE, _CANVAS_SIZE))
    canvas = ImageDraw.Draw(image)
    canvas.ellipse((0, 0, _CANVAS_SIZE - 1, _CANVAS_SIZE - 1), "white", colour, 10)
    if number is not None:
        canvas.rectangle(_NUMBER_BOX, (number, 0, 255))
    return image


def mount_on_board(sign, colour="yellow"):
    board = Image.new("RGBA", (84, 84))
    ImageDraw.Draw(board).rectangle((2, 2, 81, 81), colour)
    board.alpha_composite(sign, (10, 10))
    return board


def mount_above_plate(sign, gap=0):
    image = Image.new("RGBA", (64, 84 + gap))
    image.alpha_composite(sign)
    ImageDraw.Draw(image).rectangle((8, 64 + gap, 55, 83 + gap), "white", "black")
    return image


def write_catalogue(directory, images_by_name, table=None):
    directory.mkdir(parents=True, exist_ok=True)
    for name, image in images_by_name.items():
        image.save(directory / f"{name}.png")
    if table is not None:
        (directory / "index.csv").write_bytes(table.encode() if isinstance(table, str) else table)
    return directory


def read_marker(drawing):
    red, green, blue, _ = drawing[32, 32].tolist()
    return float(red) if (green, blue) == (0, 255) else None


def stub_value_reader(monkeypatch):
    def find_number(drawing):
        if (value := read_marker(drawing)) is None:
            return None
        blank = drawing.copy()
        blank[20:44, 20:44] = 255
        return values.DrawnNumber(value, _NUMBER_BOX, blank, (0, 0, 255, 255))

    def make_variants(number, count, *, exclude=(), seed=0):
        numbers = np.resize([value for value in range(10, 130, 10) if value not in exclude], count)
        images = np.repeat(number.blank[None], count, axis=0)
        images[:, 32, 32, 0], images[:, 32, 32, 1] = numbers, 0
        return images, numbers

    monkeypatch.setattr(values, "find_number", find_number)
    monkeypatch.setattr(values, "make_variants", make_variants)
