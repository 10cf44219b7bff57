"""Builds small SVG and raster drawings for the tests of `mlf_kelm_jax.drawings`."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

from mlf_kelm_jax import drawings

RED, BLUE, WHITE, TRANSPARENT = (220, 0, 0), (0, 0, 220), (255, 255, 255), (0, 0, 0, 0)
DISC = '<circle cx="50" cy="50" r="40" fill="#0000dc"/>'
FULL_SIZE = 'width="100" height="100"'


def make_svg(body=DISC, root_attributes='viewBox="0 0 100 100"', prologue=""):
    namespaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return f"{prologue}<svg {namespaces} {root_attributes}>{body}</svg>"


def draw_ring(background, margin=30, size=120, fill=WHITE):
    image = Image.new("RGBA", (size + 2 * margin,) * 2, background)
    ImageDraw.Draw(image).ellipse((margin, margin, margin + size - 1, margin + size - 1), fill, RED, size // 8)
    return image


def encode_image(image, image_format="PNG"):
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return buffer.getvalue()


def make_data_url(media_type, content):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load_drawing(path, content):
    """Writes `content` to `path`, and returns the segmented sign as signed integers."""
    return drawings.load(write_file(path, content)).images[0].astype(int)


def make_half_black_discs():
    """Returns discs with one black half: the left in class 0, and the right or the top in class 1."""
    y, x = np.mgrid[:64, :64] - 31.5
    alpha = np.hypot(y, x) < 32
    images = np.stack([np.dstack([is_white, is_white, is_white, alpha]) for is_white in (x < 0, x > 0, y > 0)])
    return drawings.Drawings(255 * images.astype(np.uint8), np.array([1, 0, 1]), ("left", "other"), ())
