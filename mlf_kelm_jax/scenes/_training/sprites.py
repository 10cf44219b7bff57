"""RGBA objects to paste into training examples: rendered drawings of signs, and generated distractors."""

import functools
import string
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mlf_kelm_jax.drawings import _renderer

# The width and height at which sprites are rendered, in pixels.
_SPRITE_SIZE = 64
# Sprites per call of the renderer. The last batch is padded, so that one compiled shape serves all.
_BATCH_SIZE = 32
# More elongated drawings are almost never sampled, since they are only a few pixels high at the detector's scale.
_MAX_ASPECT_RATIO = 6.5
# Red, blue, yellow and orange.
_SIGN_COLOURS = [(200, 30, 30), (30, 70, 180), (240, 200, 40), (235, 130, 30)]
_SILHOUETTE_PROBABILITIES = {"disc": 0.3, "box": 0.17, "polygon": 0.1, "blob": 0.23, "text": 0.2}
# Round characters are repeated, because they resemble signs most.
_TEXT_CHARACTERS = list(string.ascii_letters + string.digits + "OO0@")

_load_font = functools.cache(ImageFont.load_default)


class Sprite(NamedTuple):
    """An image with premultiplied alpha, and the width / height of the object before it was resized."""

    image: Image.Image
    aspect_ratio: float


def compute_sampling_weights(drawings: np.ndarray) -> np.ndarray:
    """Returns the probability of pasting each of (n, size, size, 4) `drawings`.

    A catalogue has hundreds of yellow diamonds and few octagons, so drawings are grouped by shape and colour, and
    those in large groups get lower weights.
    """
    is_opaque = drawings[..., 3] > 127
    width, height = is_opaque.any(1).sum(1), is_opaque.any(2).sum(1)
    area = is_opaque.sum((1, 2)).clip(1)

    red, green, blue = np.moveaxis(drawings[..., :3].astype(np.int16), 3, 0)
    redness, yellowness = red - np.maximum(green, blue), np.minimum(red, green) - blue
    blueness, greenness = blue - red, green - np.maximum(red, blue)
    hue_strengths = redness, yellowness, blueness, greenness
    has_hue = np.stack([(is_opaque & (strength > 60)).sum((1, 2)) > 0.15 * area for strength in hue_strengths], 1)

    # The vertical asymmetry separates the two triangles from a diamond.
    top_area = is_opaque[:, : drawings.shape[1] // 2].sum((1, 2))
    asymmetry = np.rint(3 * (2 * top_area / area - 1))
    # By the fraction of the bounding box that is filled: 0 for triangles and diamonds, 1 for discs, 2 for rectangles.
    shape_index = np.digitize(area / (width * height).clip(1), (0.68, 0.88))

    group_keys = np.column_stack([has_hue, asymmetry, shape_index])
    _, group_indices, group_sizes = np.unique(group_keys, axis=0, return_inverse=True, return_counts=True)
    weights = (group_sizes[group_indices] + 10.0) ** -0.5
    weights *= np.where(has_hue.any(1), 1, 0.6)
    weights *= np.where(shape_index == 2, 0.6, 1)
    weights *= np.where(np.maximum(width, height) <= _MAX_ASPECT_RATIO * np.minimum(width, height), 1, 1e-6)
    return weights / weights.sum()


def render_sprites(rng: np.random.Generator, drawings: np.ndarray) -> list[Sprite]:
    """Rotates, deforms and fades (n, size, size, 4) `drawings`. Those that are fully transparent are dropped."""
    sprites = []
    for start in range(0, len(drawings), _BATCH_SIZE):
        batch = drawings[start : start + _BATCH_SIZE]
        padded_batch = np.resize(batch, (_BATCH_SIZE, *batch.shape[1:]))
        renders = np.asarray(_renderer.render_sprites(jax.random.key(rng.integers(2**31)), padded_batch, _SPRITE_SIZE))
        for drawing, pixels in zip(batch, renders, strict=False):
            drawing_box, render_box = _get_opaque_box(drawing), _get_opaque_box(pixels)
            if drawing_box and render_box:
                left, top, right, bottom = drawing_box
                image = Image.frombytes("RGBa", (_SPRITE_SIZE, _SPRITE_SIZE), pixels.tobytes())
                sprites.append(Sprite(image.crop(render_box), (right - left) / (bottom - top)))
    return sprites


def _get_opaque_box(pixels: np.ndarray) -> tuple[int, int, int, int] | None:
    return Image.fromarray(pixels[..., 3] > 100).getbbox()


def sample_colour(rng: np.random.Generator) -> tuple[int, ...]:
    """Returns an 8-bit RGB colour: nearly grey, close to a colour of signs, or uniformly random."""
    sample = rng.random()
    if sample < 0.35:
        colour = rng.choice((20, 240, rng.uniform(0, 255))) + rng.normal(0, 8, 3)
    elif sample < 0.6:
        colour = rng.choice(_SIGN_COLOURS) + rng.normal(0, 20, 3)
    else:
        colour = rng.uniform(0, 255, 3)
    return tuple(colour.clip(0, 255).astype(int).tolist())


def draw_distractor(rng: np.random.Generator, texture: np.ndarray) -> np.ndarray:
    """Returns an RGBA drawing like a ball, a wheel, a window or a letter, blended with an (h, w, 3) `texture`."""
    image = Image.new("RGB", (_SPRITE_SIZE, _SPRITE_SIZE), sample_colour(rng))
    alpha = Image.new("L", image.size)
    pattern_sample = rng.random()
    silhouette = _draw_silhouette(rng, ImageDraw.Draw(alpha))
    if pattern_sample < 0.2:
        _draw_stripes(rng, ImageDraw.Draw(image))
    elif pattern_sample < 0.4:
        _draw_wheel(rng, ImageDraw.Draw(image))
    elif pattern_sample < 0.65 or silhouette == "blob":
        _draw_spots(rng, ImageDraw.Draw(image))

    texture = np.asarray(Image.fromarray(texture).resize(image.size), np.float32)
    texture_weight = rng.random() ** 2
    blended = np.asarray(image) * (1 - texture_weight) + texture_weight * texture
    shading = ((texture.mean(2, keepdims=True) + 20) / (texture.mean() + 20)) ** rng.uniform(0, 0.7)
    return np.dstack([(blended * shading).clip(0, 255).astype(np.uint8), alpha])


def _draw_stripes(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    """Draws horizontal lines, and in half of the cases vertical ones too."""
    for axis in range(rng.integers(1, 3)):
        colour, spacing, width = sample_colour(rng), int(rng.integers(6, 30)), int(rng.integers(1, 7))
        for offset in range(rng.integers(spacing), _SPRITE_SIZE, spacing):
            endpoints = (offset, 0, offset, _SPRITE_SIZE) if axis else (0, offset, _SPRITE_SIZE, offset)
            canvas.line(endpoints, colour, width)


def _draw_wheel(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    """Draws a hub, with or without spokes."""
    spoke_colour = sample_colour(rng)
    centre = _SPRITE_SIZE / 2 + rng.normal(0, 3, 2)
    canvas.circle(centre.tolist(), rng.uniform(3, 17), sample_colour(rng))
    spoke_count = rng.choice((0, 0, 5, 8, 12))
    for angle in np.linspace(0, 2 * np.pi, spoke_count, endpoint=False) + rng.random():
        endpoint = centre + _SPRITE_SIZE * np.array([np.cos(angle), np.sin(angle)])
        canvas.line((*centre, *endpoint), spoke_colour, 2)


def _draw_spots(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    spot_count = rng.integers(2, 9)
    for x, y, width, height in rng.uniform((-10, -10, 4, 4), (60, 60, 36, 36), (spot_count, 4)):
        draw_shape = canvas.ellipse if rng.random() < 0.7 else canvas.rectangle
        draw_shape((x, y, x + width, y + height), sample_colour(rng))


def _draw_silhouette(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> str:
    """Draws a random shape on an alpha channel, and returns its key in `_SILHOUETTE_PROBABILITIES`."""
    centre = _SPRITE_SIZE / 2
    silhouette = rng.choice(list(_SILHOUETTE_PROBABILITIES), p=list(_SILHOUETTE_PROBABILITIES.values()))
    if silhouette == "disc":
        canvas.circle((centre, centre), centre - 1, 255)
    elif silhouette == "box":
        inset = int(rng.integers(0, 16)) * np.array([(1, 0), (0, 1)][rng.integers(2)])
        canvas.rounded_rectangle((*inset, *(_SPRITE_SIZE - 1 - inset)), radius=int(rng.integers(0, 12)), fill=255)
    elif silhouette == "polygon":
        side_count, rotation = int(rng.integers(3, 7)), int(rng.integers(360))
        canvas.regular_polygon((centre, centre, centre), side_count, rotation, 255)
    elif silhouette == "blob":
        angles = np.linspace(0, 2 * np.pi, 40)
        harmonics = [rng.uniform(0, 8 / order) * np.cos(order * angles + 7 * rng.random()) for order in range(2, 7)]
        vertices = centre + (22 + sum(harmonics)) * np.stack([np.cos(angles), np.sin(angles)])
        canvas.polygon(vertices.T.ravel().tolist(), 255)
    else:
        text = "".join(rng.choice(_TEXT_CHARACTERS, rng.integers(1, 4)))
        font = _load_font(60 // len(text) + 4)
        canvas.text((centre, centre), text, 255, font, anchor="mm", stroke_width=int(rng.integers(1, 4)))
    return silhouette
