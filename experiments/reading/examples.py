"""The reader's training examples: renders of random signs, clean drawings and real crops."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from experiments.reading import templates
from mlf_kelm_jax import drawings
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.values import _network

IMAGE_FORMAT = ImageFormat(_network.IMAGE_SIZE, colour=False)
# The length to which token sequences are padded with blanks.
_MAX_TOKEN_COUNT = 5
# The fractions of an epoch. The rest are renders of random signs.
_REAL_FRACTION = 0.17
_CLEAN_FRACTION = 0.1
_CATALOGUE_FRACTION = 0.015
# Drawings that skip the renderer, whose blur often makes small digits illegible.
_SHARP_FRACTION = 0.27
# The examples of an epoch for each random sign that is drawn.
_EXAMPLES_PER_TEMPLATE = 3
# Digits with less than this fraction of the sign's area each are small.
_MIN_LARGE_DIGIT_AREA = 0.05
# A sign with small digits is this many times as likely to skip the renderer, and as unlikely to pass through it.
_SMALL_DIGIT_BIAS = 2.0
# The probability that a render or a real crop passes through `_degrade_example`.
_DEGRADATION_PROBABILITY = 0.2


class Sources(NamedTuple):
    """The inputs of training.

    Attributes:
      fonts: the sampling weight of each font file.
      drawings: (m, 64, 64, 4) drawings of signs without a number.
      real_images: (n, 48, 48, 1) real crops.
      real_numbers: the number of each real crop, or "".
    """

    fonts: dict[Path, float]
    drawings: np.ndarray
    real_images: np.ndarray
    real_numbers: Sequence[str]


class Targets(NamedTuple):
    """(n, 5) token indices, and (n, 4) regions of the digits as fractions of the image, with -1 for an unknown one."""

    tokens: np.ndarray
    regions: np.ndarray


class _Example(NamedTuple):
    image: np.ndarray
    number: str
    region: templates.Region = (-1, -1, -1, -1)


def make_examples(sources: Sources, count: int, seed: int) -> tuple[np.ndarray, Targets]:
    """Returns `count` (48, 48, 1) images and their targets."""
    rng, array_rng = random.Random(seed), np.random.default_rng(seed)
    fractions = _REAL_FRACTION, _CLEAN_FRACTION, _CATALOGUE_FRACTION, _SHARP_FRACTION
    real_count, clean_count, catalogue_count, sharp_count = (round(fraction * count) for fraction in fractions)
    render_count = count - real_count - clean_count - catalogue_count - sharp_count
    pictograms = _extract_pictograms(sources.drawings)
    signs = [templates.draw_template(rng, sources.fonts, pictograms) for _ in range(count // _EXAMPLES_PER_TEMPLATE)]
    has_small_digits = np.array([_has_small_digits(sign) for sign in signs])

    def sample_signs(sign_count: int, small_digit_weight: float) -> list[templates.Template]:
        return rng.choices(signs, np.where(has_small_digits, small_digit_weight, 1).tolist(), k=sign_count)

    rendered_signs = sample_signs(render_count, 1 / _SMALL_DIGIT_BIAS) + _sample_catalogue(
        rng, sources, catalogue_count
    )
    examples = _render_templates(rendered_signs, seed)
    for index in array_rng.integers(len(sources.real_images), size=real_count).tolist():
        real_example = _Example(sources.real_images[index, ..., 0], sources.real_numbers[index])
        examples.append(real_example._replace(image=_jitter_crop(rng, real_example, min_scale=0.75).image))
    examples = [
        _degrade_example(array_rng, example, min_width=18) if rng.random() < _DEGRADATION_PROBABILITY else example
        for example in examples
    ]
    for sign in sample_signs(sharp_count, _SMALL_DIGIT_BIAS):
        example = _jitter_crop(rng, _flatten_template(rng, sign), min_scale=0.92)
        examples.append(_degrade_example(array_rng, example, min_width=28 if _has_small_digits(sign) else 15))
    clean_signs = _sample_catalogue(rng, sources, clean_count // 4) + sample_signs(clean_count, _SMALL_DIGIT_BIAS)
    examples += [_flatten_template(rng, sign) for sign in clean_signs[:clean_count]]

    images, numbers, regions = zip(*examples, strict=True)
    return np.stack(images)[..., None], Targets(encode_numbers(numbers), np.array(regions, np.float32))


def encode_numbers(numbers: Sequence[str]) -> np.ndarray:
    """Returns the (n, 5) token indices of `numbers`, padded with blanks."""
    padded_numbers = [number.ljust(_MAX_TOKEN_COUNT, _network.ALPHABET[0]) for number in numbers]
    return np.array(
        [[_network.ALPHABET.index(character) for character in number] for number in padded_numbers], np.int32
    )


def _has_small_digits(sign: templates.Template) -> bool:
    x1, y1, x2, y2 = sign.region
    return (x2 - x1) * (y2 - y1) < _MIN_LARGE_DIGIT_AREA * len(sign.number)


def _render_templates(signs: Sequence[templates.Template], seed: int) -> list[_Example]:
    # As drawings of a single class, each is rendered once and in order.
    selection = drawings.Drawings(np.stack([sign.image for sign in signs]), np.zeros(len(signs), int), ("",), ())
    renders = drawings.photographs(selection, IMAGE_FORMAT, count=len(signs), seed=seed).images
    return [_Example(render[..., 0], sign.number) for render, sign in zip(renders, signs, strict=True)]


def _sample_catalogue(rng: random.Random, sources: Sources, count: int) -> list[templates.Template]:
    indices = rng.choices(range(len(sources.drawings)), k=count)
    return [templates.Template(Image.fromarray(sources.drawings[index]), "", (0, 0, 0, 0)) for index in indices]


def _extract_pictograms(images: np.ndarray) -> list[Image.Image]:
    """Returns the mask of the black pixels near the centre of each drawing that has a black symbol."""
    centres = images[:, 14:-14, 14:-14]
    masks = (centres[..., :3].max(3) < 90) & (centres[..., 3] > 128)
    pictograms = [Image.fromarray(mask).convert("L") for mask in masks if 0.1 < mask.mean() < 0.6]
    return [pictogram.crop(pictogram.getbbox()) for pictogram in pictograms]


def _flatten_template(rng: random.Random, sign: templates.Template) -> _Example:
    """Returns a drawing on a grey background with a random margin, and the region of its digits in the result."""
    size = _network.IMAGE_SIZE
    left, top, right, bottom = (rng.randint(0, 5) for _ in range(4))
    width, height = size - left - right, size - top - bottom
    drawing = sign.image.crop(sign.image.getbbox()).resize((width, height), Image.Resampling.BILINEAR)
    image = Image.new("L", (size, size), rng.choice((128, 255, rng.randint(0, 255))))
    image.paste(drawing.convert("L"), (left, top), drawing)
    x1, y1, x2, y2 = sign.region
    region = (
        (left + x1 * width) / size,
        (top + y1 * height) / size,
        (left + x2 * width) / size,
        (top + y2 * height) / size,
    )
    return _Example(np.asarray(image), sign.number, region)


def _jitter_crop(rng: random.Random, example: _Example, min_scale: float) -> _Example:
    """Zooms, shifts and shears a crop, and sometimes inverts it, which gives light digits on a dark sign."""
    image, size = example.image, len(example.image)
    linear_map = np.array([[rng.uniform(min_scale, 1.05), rng.uniform(-0.08, 0.08)] for _ in range(2)])
    linear_map[1] = linear_map[1, ::-1]
    offsets = size / 2 * (1 - linear_map.sum(1)) + [rng.uniform(-2, 2), rng.uniform(-4, 4)]
    coefficients = np.column_stack([linear_map, offsets]).ravel().tolist()
    warped = Image.fromarray(image).transform(
        (size, size), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor=int(image[0].mean())
    )
    # The region is scaled and shifted, but not sheared.
    corners = np.reshape(example.region, (2, 2))
    centre = np.linalg.solve(linear_map, corners.mean(0) - offsets / size)
    x1, y1, x2, y2 = (centre + (corners - corners.mean(0)) / linear_map.diagonal()).ravel()
    pixels = 255 - np.asarray(warped) if rng.random() < 0.1 else np.asarray(warped)
    return _Example(pixels, example.number, (x1, y1, x2, y2))


def _degrade_example(rng: np.random.Generator, example: _Example, min_width: int) -> _Example:
    """Adds the artefacts of a dashboard camera: motion blur, clipping, a raw sensor's mosaic and additive noise."""
    size = len(example.image)
    pixels = example.image.astype(np.float32)
    if rng.random() < 0.3:
        step = rng.integers(-1, 2, 2)
        shifts = [tuple(index * step) for index in range(-1, rng.integers(1, 4))]
        pixels = np.mean([np.roll(pixels, shift, (0, 1)) for shift in shifts], 0)
    width = round(min_width * (size / min_width) ** rng.random())
    resolution = width, round(width * rng.uniform(1, 1.3))
    pixels = np.array(Image.fromarray(pixels).resize(resolution, Image.Resampling.BICUBIC))
    if rng.random() < 0.15:
        pixels *= 255 / max(float(np.percentile(pixels[4:-4, 4:-4], rng.uniform(35, 80))), 30)
    elif rng.random() < 0.3:
        pixels = pixels * rng.uniform(0.25, 0.7) + rng.uniform(0, 60)
    if rng.random() < 0.4:
        mosaic = np.tile(1 + rng.uniform(0, 0.1) * rng.standard_normal((2, 2), np.float32), (size, size))
        pixels *= mosaic[: resolution[1], : resolution[0]]
    pixels += rng.uniform(0, 0.12) * pixels.std() * rng.standard_normal(pixels.shape, np.float32)
    sensor = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return example._replace(image=np.asarray(sensor.resize((size, size), Image.Resampling.BILINEAR)))
