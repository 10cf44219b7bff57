"""Copy-paste augmentation: builds the detector's training examples from backgrounds, patches and sprites."""

import dataclasses
import functools
import io
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.drawings import _non_signs
from mlf_kelm_jax.scenes import detector
from mlf_kelm_jax.scenes._training import backgrounds, boards, composite, sprites
from mlf_kelm_jax.scenes._training.backgrounds import Crop
from mlf_kelm_jax.scenes._training.sprites import Sprite

# The width and height of an example. At strides 8 and 16, its feature maps divide into Winograd tiles of 6.
EXAMPLE_SIZE = 192
# Box targets per example. Those with the lowest weights are dropped beyond it.
MAX_TARGET_COUNT = 16
# The shift of a repeated example along each axis, in pixels. It changes the alignment with the network's strides.
_ECHO_SHIFT = 5

# The loss weight falls linearly below this size in pixels, where a sign is hard to tell from noise.
_FULL_WEIGHT_SIZE = 18
# It also falls below this length of the shorter side.
_FULL_WEIGHT_THICKNESS = 6
# A sign is ignored unless more than this fraction of its box is inside the example.
_MIN_VISIBLE_FRACTION = 0.7

# Each kind of sprite is rendered once for this many composites, and a catalogue's signs twice. Higher values are
# faster, with less variety.
_COMPOSITES_PER_SPRITE = 4
# A background is cropped around a real sign.
_SIGN_BACKGROUND_PROBABILITY = 0.22
# The same without drawings, when real signs are the only positives.
_SIGN_BACKGROUND_PROBABILITY_WITHOUT_DRAWINGS = 0.5
# Any other background is rotated and recoloured.
_BACKGROUND_AUGMENTATION_PROBABILITY = 0.33

# The Poisson means of the numbers of objects that are pasted into a composite.
_MEAN_SIGN_PATCH_COUNT = 0.9
_MEAN_SIGN_PATCH_COUNT_WITHOUT_DRAWINGS = 2.5
_MEAN_SIGN_POST_COUNT = 2.0
_MEAN_BOARD_POST_COUNT = 0.6
_MEAN_NEGATIVE_PATCH_COUNT = 1.7
_MEAN_DISTRACTOR_COUNT = 1.3
_MEAN_NON_SIGN_COUNT = 0.9

# A post has a second sign below the first.
_SECOND_SIGN_PROBABILITY = 0.2
# The probabilities of 0, 1 and 2 supplementary plates below a post's signs.
_PLATE_COUNT_PROBABILITIES = (0.72, 0.22, 0.06)
# A post of boards has one text sign, in place of direction boards.
_TEXT_SIGN_PROBABILITY = 0.45
# The probabilities of 1, 2 and 3 direction boards on a post.
_DIRECTION_BOARD_COUNT_PROBABILITIES = (0.5, 0.3, 0.2)

# An example has no colour.
_MONOCHROME_PROBABILITY = 0.1
# An example gets sensor noise.
_NOISE_PROBABILITY = 0.3
# An example is compressed as JPEG.
_JPEG_PROBABILITY = 0.7


@dataclasses.dataclass(frozen=True, eq=False)
class Sources:
    """The material from which examples are built.

    Attributes:
      images: provide the backgrounds and the real signs.
      drawings: (n, size, size, 4) signs to render and paste, or None.
      hard_negatives: for each image, the (k, 4) boxes of a detector's false positives, or None.
    """

    images: Sequence[AnnotatedImage]
    drawings: np.ndarray | None = None
    hard_negatives: Sequence[np.ndarray] | None = None

    def get_hard_negatives(self, image_index: int) -> np.ndarray:
        """Returns the (k, 4) hard negatives of one image."""
        return np.empty((0, 4)) if self.hard_negatives is None else self.hard_negatives[image_index]

    @functools.cached_property
    def drawing_weights(self) -> np.ndarray | None:
        """The probability of pasting each drawing."""
        return None if self.drawings is None else sprites.compute_sampling_weights(self.drawings)


class _SignSprites(NamedTuple):
    """The rendered signs of one call of `make_examples`."""

    catalogue: list[Sprite]
    plates: list[Sprite]
    direction_boards: list[Sprite]
    text_signs: list[Sprite]


def make_examples(
    rng: np.random.Generator, sources: Sources, count: int, crops_per_image: int
) -> tuple[np.ndarray, np.ndarray]:
    """Builds examples from a random subset of `sources.images`, which are decoded one at a time.

    Args:
      rng: the only source of randomness.
      sources: the backgrounds and the objects to paste.
      count: the number of examples.
      crops_per_image: the backgrounds that are cropped from one image. It is raised if there are too few images.

    Returns:
      (count, EXAMPLE_SIZE, EXAMPLE_SIZE, 3) uint8 images, and their (count, MAX_TARGET_COUNT, 5) box targets, padded
      with rows of zeros.
    """
    # Building a composite costs as much as training on it, so each gives two examples, of which one is mirrored.
    composite_count = math.ceil(count / 2)
    background_crops, sign_patches, negative_patches = _crop_images(rng, sources, composite_count, crops_per_image)
    sprite_count = math.ceil(composite_count / _COMPOSITES_PER_SPRITE)
    sign_sprites = _make_sign_sprites(rng, sources, sprite_count)
    distractors = _make_distractors(rng, background_crops, sprite_count)
    non_signs = [_non_signs.draw_non_sign(rng, kind) for kind in rng.choice(_non_signs.KINDS, sprite_count)]
    noise_image = _make_noise_image(rng)

    images = np.empty((count, EXAMPLE_SIZE, EXAMPLE_SIZE, 3), np.uint8)
    padded_targets = np.zeros((count, MAX_TARGET_COUNT, 5), np.float32)
    mean_sign_patch_count = _MEAN_SIGN_PATCH_COUNT if sign_sprites else _MEAN_SIGN_PATCH_COUNT_WITHOUT_DRAWINGS
    for composite_index, background in enumerate(background_crops):
        scene = composite.Composite(rng, background)
        for post in _sample_posts(rng, sign_sprites) if sign_sprites else ():
            scene.paste_post(post, is_sign=True)
        for patch in _sample_objects(rng, sign_patches, mean_sign_patch_count):
            scene.paste_patch(patch)
        for patch in _sample_objects(rng, negative_patches, _MEAN_NEGATIVE_PATCH_COUNT):
            scene.paste_patch(patch)
        for non_sign in _sample_objects(rng, non_signs, _MEAN_NON_SIGN_COUNT):
            scene.paste_non_sign(non_sign)
        for sprite in _sample_objects(rng, distractors, _MEAN_DISTRACTOR_COUNT):
            scene.paste_post([sprite], is_sign=False)

        image, box_targets = scene.image, _select_targets(scene.box_targets)
        for example_index in range(composite_index, count, composite_count):
            images[example_index] = np.asarray(_simulate_camera(rng, image, noise_image))
            padded_targets[example_index, : len(box_targets)] = box_targets
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            box_targets[:, [0, 2]] = EXAMPLE_SIZE - box_targets[:, [2, 0]]
    return images, padded_targets


def make_echoed_examples(
    rng: np.random.Generator, sources: Sources, count: int, crops_per_image: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` examples as `make_examples` does, at half the cost: each is repeated with a cyclic shift."""
    images, box_targets = make_examples(rng, sources, math.ceil(count / 2), crops_per_image)
    shifted_images = np.roll(images, _ECHO_SHIFT, axis=(1, 2))
    is_padding = ~box_targets.any(2, keepdims=True)
    shifted_targets = np.where(is_padding, 0, box_targets + np.float32([*[_ECHO_SHIFT] * 4, 0]))
    return np.concatenate([images, shifted_images])[:count], np.concatenate([box_targets, shifted_targets])[:count]


def _crop_images(
    rng: np.random.Generator, sources: Sources, background_count: int, crops_per_image: int
) -> tuple[list[Crop], list[Crop], list[Crop]]:
    """Returns `background_count` backgrounds, and patches of signs and of negatives from the same images."""
    has_drawings = sources.drawings is not None
    sign_probability = _SIGN_BACKGROUND_PROBABILITY if has_drawings else _SIGN_BACKGROUND_PROBABILITY_WITHOUT_DRAWINGS
    image_indices = rng.permutation(len(sources.images))[: math.ceil(background_count / crops_per_image)].tolist()
    crop_counts = map(len, np.array_split(np.arange(background_count), len(image_indices)))

    background_crops, sign_patches, negative_patches = [], [], []
    for index, crop_count in zip(image_indices, crop_counts, strict=True):
        pyramid = backgrounds.ImagePyramid(sources.images[index], sources.get_hard_negatives(index))
        sign_count = len(sources.images[index].boxes)
        for _ in range(crop_count):
            if sign_count and rng.random() < sign_probability:
                crop = pyramid.crop_around_sign(rng, EXAMPLE_SIZE)
            else:
                crop = pyramid.crop_anywhere(rng, EXAMPLE_SIZE)
                if rng.random() < _BACKGROUND_AUGMENTATION_PROBABILITY:
                    crop = backgrounds.augment_background(rng, crop)
            background_crops.append(crop)
        sign_patches += [pyramid.crop_around_sign(rng) for _ in range(min(sign_count, 3) * math.ceil(crop_count / 3))]
        negative_patches += [pyramid.crop_negative_patch(rng) for _ in range(math.ceil(crop_count / 2))]
    return background_crops, sign_patches, negative_patches


def _make_sign_sprites(rng: np.random.Generator, sources: Sources, count: int) -> _SignSprites | None:
    """Returns 2 × `count` signs of `sources.drawings` and `count` boards of each style, or None without drawings."""
    if sources.drawings is None:
        return None
    indices = rng.choice(len(sources.drawings), 2 * count, p=sources.drawing_weights)
    board_drawings = [
        np.array([boards.draw_board(rng, style) for _ in range(count)])
        for style in (boards.PLATE, boards.DIRECTION_BOARD, boards.TEXT_SIGN)
    ]
    return _SignSprites(*(sprites.render_sprites(rng, batch) for batch in (sources.drawings[indices], *board_drawings)))


def _make_distractors(rng: np.random.Generator, background_crops: list[Crop], count: int) -> list[Sprite]:
    """Returns `count` distractors that are textured with parts of `background_crops`."""
    drawings = [
        sprites.draw_distractor(rng, _crop_texture(rng, background_crops[index].image))
        for index in rng.integers(len(background_crops), size=count)
    ]
    return sprites.render_sprites(rng, np.array(drawings))


def _sample_posts(rng: np.random.Generator, sign_sprites: _SignSprites) -> Iterator[list[Sprite]]:
    """Yields the signs of each post of one composite, from top to bottom."""

    def sample_sprites(candidates: list[Sprite], count: int) -> list[Sprite]:
        return [candidates[index] for index in rng.integers(len(candidates), size=count)]

    for top_sign in _sample_objects(rng, sign_sprites.catalogue, _MEAN_SIGN_POST_COUNT):
        lower_signs = sample_sprites(sign_sprites.catalogue, int(rng.random() < _SECOND_SIGN_PROBABILITY))
        plate_count = rng.choice(len(_PLATE_COUNT_PROBABILITIES), p=_PLATE_COUNT_PROBABILITIES)
        yield [top_sign, *lower_signs, *sample_sprites(sign_sprites.plates, plate_count)]
    for _ in range(rng.poisson(_MEAN_BOARD_POST_COUNT)):
        if rng.random() < _TEXT_SIGN_PROBABILITY:
            yield sample_sprites(sign_sprites.text_signs, 1)
        else:
            board_count = 1 + rng.choice(3, p=_DIRECTION_BOARD_COUNT_PROBABILITIES)
            yield sample_sprites(sign_sprites.direction_boards, board_count)


def _crop_texture(rng: np.random.Generator, image: Image.Image) -> np.ndarray:
    size = int(rng.integers(12, 96))
    x, y = rng.integers(0, EXAMPLE_SIZE - size, 2).tolist()
    return np.asarray(image.crop((x, y, x + size, y + size)))


def _make_noise_image(rng: np.random.Generator) -> Image.Image:
    """Returns Gaussian noise around mid-grey, twice as high as an example, from which each example takes a window."""
    luma_noise = rng.normal(0, 1, (2 * EXAMPLE_SIZE, EXAMPLE_SIZE, 1)).astype(np.float32)
    chroma_noise = rng.normal(0, 0.4, (2 * EXAMPLE_SIZE, EXAMPLE_SIZE, 3))
    return Image.fromarray((128 + 40 * (luma_noise + chroma_noise)).clip(0, 255).astype(np.uint8))


def _sample_objects[Item](rng: np.random.Generator, items: Sequence[Item], mean_count: float) -> Iterator[Item]:
    """Yields a Poisson-distributed number of `items`, with replacement."""
    if items:
        for _ in range(rng.poisson(mean_count)):
            yield items[int(rng.integers(len(items)))]


def _select_targets(box_targets: np.ndarray) -> np.ndarray:
    """Returns the targets with the highest weights. Signs that are truncated or out of the size range get weight 0."""
    thicknesses, sizes = np.sort(box_targets[:, 2:4] - box_targets[:, :2], axis=1).T
    is_in_range = (sizes >= detector.MIN_SIGN_SIZE - 1) & (sizes <= detector.MAX_SIGN_SIZE + 1)
    is_visible = composite.compute_visible_fraction(box_targets, (EXAMPLE_SIZE, EXAMPLE_SIZE)) > _MIN_VISIBLE_FRACTION
    size_weights = np.minimum(sizes / _FULL_WEIGHT_SIZE, thicknesses / _FULL_WEIGHT_THICKNESS).clip(max=1)
    weights = box_targets[:, 4] * (is_in_range & is_visible) * size_weights
    # Signs far outside the size range are not ignored, but become background.
    is_near_range = (sizes > detector.MIN_SIGN_SIZE / 2) & (sizes < 1.5 * detector.MAX_SIGN_SIZE)
    box_targets = np.column_stack([box_targets[:, :4], weights])[is_near_range]
    return box_targets[np.argsort(-box_targets[:, 4], kind="stable")[:MAX_TARGET_COUNT]]


def _simulate_camera(rng: np.random.Generator, image: Image.Image, noise_image: Image.Image) -> Image.Image:
    """Applies one exposure, white balance, noise and compression to a composite, which hides its seams."""
    monochrome_sample, noise_sample, jpeg_sample = rng.random(3).tolist()
    is_monochrome = monochrome_sample < _MONOCHROME_PROBABILITY
    saturation = 0 if is_monochrome else np.exp(rng.normal(0.1, 0.3))
    saturation_matrix = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.6, 0.1])
    exposure = 2 ** rng.normal(0.05, 0.35)
    white_balance = 1 if is_monochrome else rng.normal(1, 0.06, (3, 1))
    black_level = np.full(3, rng.normal(0, 10))
    image = backgrounds.transform_colours(image, exposure * white_balance * saturation_matrix, black_level)
    if noise_sample < _NOISE_PROBABILITY:
        top = int(rng.integers(EXAMPLE_SIZE))
        image = Image.blend(image, noise_image.crop((0, top, EXAMPLE_SIZE, top + EXAMPLE_SIZE)), noise_sample / 2.5)
    if jpeg_sample < _JPEG_PROBABILITY:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=int(rng.integers(35, 96)))
        return Image.open(buffer, formats=["JPEG"])
    return image
