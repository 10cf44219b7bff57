"""Synthetic signs that the program draws, for demos and tests. They say nothing about real signs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.data import _records
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat
from mlf_kelm_jax.errors import InputError

__all__ = ["CLASS_NAMES", "draw", "load"]

FRAMES_PER_TRACK = 6

_RED, _BLUE, _WHITE, _BLACK, _YELLOW = "#c81e1e", "#1e46b4", "#f5f5f5", "#141414", "#f0c828"
_CANVAS_SIZE = 128


class _Template(NamedTuple):
    name: str
    vertex_count: int  # 0 for a disc
    rotation: float
    border_colour: str
    fill_colour: str
    text: str = ""
    text_colour: str = _BLACK


_TEMPLATES = (
    *(_Template(f"Speed limit {limit}", 0, 0, _RED, _WHITE, str(limit)) for limit in (20, 30, 50, 70, 80)),
    _Template("No vehicles", 0, 0, _RED, _WHITE),
    _Template("Stop", 8, 0, _WHITE, _RED, "STOP", _WHITE),
    _Template("Give way", 3, 180, _RED, _WHITE),
    _Template("General danger", 3, 0, _RED, _WHITE, "!"),
    _Template("Crossroads", 3, 0, _RED, _WHITE, "X"),
    _Template("Priority road", 4, 45, _WHITE, _YELLOW),
    _Template("Parking", 4, 0, _WHITE, _BLUE, "P", _WHITE),
    _Template("Turn left", 0, 0, _WHITE, _BLUE, "<", _WHITE),
    _Template("Turn right", 0, 0, _WHITE, _BLUE, ">", _WHITE),
)
CLASS_NAMES = tuple(template.name for template in _TEMPLATES)


def load(image_format: ImageFormat, *, tracks: int = 24, seed: int = 0, wear: float = 1.0) -> Dataset:
    """Draws `tracks` training tracks per class, and a third as many test tracks.

    A track is one sign, with its own pose, brightness and background, seen from several distances.
    `wear` scales the rotation, blur and noise.
    """
    if tracks < 2:
        raise InputError(f"Synthetic data needs at least 2 tracks per class, not {tracks}.")
    train, test = (
        _records.build_split(
            _generate_samples(np.random.default_rng([seed, split_index]), track_count, wear),
            track_count * len(_TEMPLATES) * FRAMES_PER_TRACK,
            image_format,
        )
        for split_index, track_count in enumerate((tracks, math.ceil(tracks / 3)))
    )
    note = "The signs are synthetic, drawn by the program. The results say nothing about real signs."
    return Dataset("synthetic signs", train, test, CLASS_NAMES, synthetic=True, notes=(note,))


def draw(label: int) -> Image.Image:
    """Returns a clean 128 × 128 RGBA drawing of the class `label`."""
    template, centre = _TEMPLATES[label], _CANVAS_SIZE / 2
    sign = Image.new("RGBA", (_CANVAS_SIZE, _CANVAS_SIZE))
    canvas = ImageDraw.Draw(sign)
    for radius, colour in (
        (54, template.border_colour),
        (38 if template.vertex_count == 3 else 45, template.fill_colour),
    ):
        if template.vertex_count:
            canvas.regular_polygon((centre, centre, radius + 4), template.vertex_count, template.rotation, fill=colour)
        else:
            canvas.circle((centre, centre), radius - 2, fill=colour)
    font_size = 30 if len(template.text) > 2 else 36 if template.vertex_count == 3 else 52
    font = ImageFont.load_default(font_size)
    canvas.text((centre, centre), template.text, template.text_colour, font, anchor="mm", stroke_width=1)
    return sign


def generate_track(label: int, rng: np.random.Generator, wear: float = 1.0) -> Iterator[tuple[Image.Image, Box]]:
    """Yields the frames of one sign with a random pose, brightness and background, each with the sign's box."""
    sign = draw(label)
    background = Image.fromarray(rng.integers(20, 220, (4, 4, 3), np.uint8)).resize(
        sign.size, Image.Resampling.BILINEAR
    )
    rotated_sign = sign.rotate(wear * rng.uniform(-10, 10), Image.Resampling.BILINEAR)
    brightness = rng.uniform(0.3, 1.1)
    for _ in range(FRAMES_PER_TRACK):
        frame = background.copy()
        frame.paste(rotated_sign, (int(rng.integers(-6, 7)), int(rng.integers(-6, 7))), rotated_sign)
        size = int(rng.integers(24, 72))
        frame = frame.resize((size, size)).filter(ImageFilter.GaussianBlur(wear * rng.uniform(0, 0.7)))
        pixels = brightness * np.asarray(frame) + rng.normal(0, 4 * wear, (size, size, 3))
        margin = size // 16
        yield Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), (margin, margin, size - margin, size - margin)


def _generate_samples(rng: np.random.Generator, track_count: int, wear: float) -> Iterator[_records.DecodedSample]:
    for label in range(len(_TEMPLATES)):
        for track_index in range(track_count):
            for frame, box in generate_track(label, rng, wear):
                yield _records.DecodedSample(frame, label, f"{label:03}/{track_index:05}", box)
