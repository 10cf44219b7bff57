"""A drawn street with signs, to try `detect` on. It is synthetic, and says nothing about photographs."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mlf_kelm_jax.data import synthetic

SIZE = 1200, 600
# Each sign's centre x and y, its size, and the y at which its pole meets the ground.
SIGNS = {
    "Give way": (1010, 215, 132, 560),
    "Speed limit 50": (800, 275, 72, 425),
    "Priority road": (505, 305, 48, 376),
    "Parking": (190, 250, 72, 500),
}
_HORIZON_Y = 350
_VANISHING_X = 600
# It is drawn this many times as large and then reduced, which smooths the edges.
_SUPERSAMPLING = 2
_WALL_COLOURS = ("#b9a58c", "#c9bfae", "#9c8f86", "#d2c3a2", "#a9adb0")


def draw_street() -> Image.Image:
    """Returns an RGB image of `SIZE` with the `SIGNS`. It is deterministic."""
    rng, (width, height) = np.random.default_rng(0), SIZE
    sky = np.linspace((126, 170, 216), (255, 262, 258), _SUPERSAMPLING * height).clip(0, 235).astype(np.uint8)
    image = Image.fromarray(np.repeat(sky[:, None], _SUPERSAMPLING * width, axis=1))
    canvas = ImageDraw.Draw(image)

    def draw_polygon(colour: str | tuple[int, ...], *points: tuple[float, float]) -> None:
        canvas.polygon([(_SUPERSAMPLING * x, _SUPERSAMPLING * y) for x, y in points], colour)

    def draw_rectangle(colour: str, x1: float, y1: float, x2: float, y2: float) -> None:
        draw_polygon(colour, (x1, y1), (x2, y1), (x2, y2), (x1, y2))

    def draw_road_strip(colour: str, left: float, right: float, far: float = 0, near: float = 1) -> None:
        """Draws a strip along the road. `left` and `right` are its edges at the image's bottom, where depth is 1."""
        corners = (left, far), (right, far), (right, near), (left, near)
        draw_polygon(
            colour, *((_VANISHING_X + x * depth, _HORIZON_Y + (height - _HORIZON_Y) * depth) for x, depth in corners)
        )

    draw_rectangle("#7d9160", 0, _HORIZON_Y, width, height)
    for left in *range(-20, 480, 125), *range(700, width, 125):
        top = _HORIZON_Y - 50 - abs(left + 60 - _VANISHING_X) * rng.uniform(0.18, 0.34)
        draw_rectangle(_WALL_COLOURS[rng.integers(len(_WALL_COLOURS))], left, top, left + 118, _HORIZON_Y + 6)
        draw_polygon("#6e5850", (left - 5, top), (left + 22, top - 24), (left + 96, top - 24), (left + 123, top))
        for y in np.arange(top + 14, _HORIZON_Y - 24, 36):
            for x in range(left + 14, left + 100, 26):
                draw_rectangle("#707c88", x, y, x + 12, y + 19)
    for x, radius in (520, 22), (555, 13), (650, 14), (682, 24), (305, 46), (900, 44):
        draw_rectangle("#54463a", x - radius / 9, _HORIZON_Y - radius, x + radius / 9, _HORIZON_Y + radius / 2)
        for offset_x, offset_y in rng.normal(0, radius / 2.6, (70, 2)):
            leaf_colour = tuple(int(rng.uniform(0.75, 1.25) * channel) for channel in (66, 104, 56))
            centre = _SUPERSAMPLING * (x + offset_x), _SUPERSAMPLING * (_HORIZON_Y - 1.5 * radius + offset_y)
            canvas.circle(centre, _SUPERSAMPLING * radius / 4, leaf_colour)
    draw_road_strip("#aaa69e", -900, 760)
    draw_road_strip("#5c5e63", -640, 440)
    for far in 0.08, 0.15, 0.26, 0.45, 0.78:
        draw_road_strip("#e1e1dc", -108, -92, far, 1.32 * far)
    for name, (x, y, size, ground_y) in SIGNS.items():
        draw_rectangle("#74787d", x - size / 36, y, x + size / 36, ground_y)
        sign = synthetic.draw(synthetic.CLASS_NAMES.index(name)).resize(
            (_SUPERSAMPLING * size,) * 2, Image.Resampling.LANCZOS
        )
        image.paste(sign, (_SUPERSAMPLING * x - sign.width // 2, _SUPERSAMPLING * y - sign.height // 2), sign)
    pixels = np.asarray(image.reduce(_SUPERSAMPLING).filter(ImageFilter.GaussianBlur(0.5)))
    return Image.fromarray((pixels + rng.normal(0, 2, (height, width, 1))).clip(0, 255).astype(np.uint8))
