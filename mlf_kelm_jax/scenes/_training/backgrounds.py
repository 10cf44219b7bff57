"""Crops annotated images at random positions and scales, as backgrounds and patches for training examples."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.scenes import detector

# Fills the part of a crop that lies outside the image, as it does in the tiles of inference.
PADDING_COLOUR = (detector.PADDING_VALUE,) * 3
# Bounds the upscaling of a real sign, which would otherwise become too blurred.
_MAX_SIGN_ZOOM = 3.0
# Bounds the upscaling of a background.
_MAX_BACKGROUND_ZOOM = 2.2
# A background is cropped at about its original scale.
_NATIVE_SCALE_PROBABILITY = 0.45
# A sign is too large for one scale of the detector, which so learns not to detect parts of signs.
_OVERSIZED_PROBABILITY = 0.04
# Bounds the longer side of an oversized sign, in pixels.
_MAX_OVERSIZED_SIZE = 200
# The pyramid ends at the first level whose shorter side is at most this, in pixels.
_LAST_LEVEL_SIZE = 128


class Crop(NamedTuple):
    """An RGB image, and the (n, 5) box targets that overlap it, in its own pixels."""

    image: Image.Image
    box_targets: np.ndarray


def make_box_targets(annotated_image: AnnotatedImage) -> np.ndarray:
    """Returns the image's signs with weight 1, followed by its ignored boxes with weight 0."""
    boxes, ignored_boxes = annotated_image.boxes, annotated_image.ignored_boxes
    weights = np.repeat([1.0, 0.0], [len(boxes), len(ignored_boxes)])
    return np.column_stack([np.vstack([boxes, ignored_boxes]), weights])


def sample_sign_size(rng: np.random.Generator) -> float:
    """Returns the longer side of a sign in an example, in pixels. It is close to log-uniform."""
    if rng.random() < _OVERSIZED_PROBABILITY:
        min_size, max_size = detector.MAX_SIGN_SIZE, _MAX_OVERSIZED_SIZE
    else:
        min_size, max_size = detector.MIN_SIGN_SIZE, detector.MAX_SIGN_SIZE
    return min_size * (max_size / min_size) ** (rng.random() ** 0.85)


def sample_width_scale(rng: np.random.Generator) -> float:
    """Returns a factor for a width, which simulates oblique views and images that were resized to a square."""
    sample = rng.random()
    if sample < 0.35:
        return rng.uniform(0.42, 1)
    if sample < 0.38:
        return rng.uniform(1, 2)
    return np.exp(rng.normal(0, 0.07))


class ImagePyramid:
    """A decoded image at successively halved scales, with its signs and its (k, 4) hard negatives."""

    def __init__(self, annotated_image: AnnotatedImage, hard_negatives: np.ndarray) -> None:
        self._levels = [annotated_image.read_rgb_image()]
        while min(self._levels[-1].size) > _LAST_LEVEL_SIZE:
            self._levels.append(self._levels[-1].reduce(2))
        self._image_size = np.array(self._levels[0].size)
        self._box_targets = make_box_targets(annotated_image)
        self._sign_boxes = annotated_image.boxes
        self._hard_negatives = hard_negatives

    def crop_anywhere(self, rng: np.random.Generator, size: int) -> Crop:
        """Returns a square crop of `size` pixels, at any scale from a close-up to the full image."""
        if rng.random() < _NATIVE_SCALE_PROBABILITY:
            zoom = rng.uniform(0.7, 1.2)
        else:
            min_zoom = min(size / self._image_size.max(), 1)
            zoom = min_zoom * (_MAX_BACKGROUND_ZOOM / min_zoom) ** (rng.random() ** 0.8)
        source_size = size / (zoom * np.array([sample_width_scale(rng), 1]))
        origin = (self._image_size - source_size) * rng.uniform(-0.03, 1.03, 2)
        return self._crop_region(origin, source_size, (size, size))

    def crop_around_sign(self, rng: np.random.Generator, size: int | None = None) -> Crop:
        """Returns a square crop of `size` pixels that contains a random sign, or without `size`, a patch of it."""
        return self._crop_around_box(rng, rng.choice(self._sign_boxes), size)

    def crop_negative_patch(self, rng: np.random.Generator) -> Crop:
        """Returns a patch of a hard negative or a random region, so that a patch's seams do not predict a sign."""
        count = len(self._hard_negatives)
        if count and rng.random() < count / (count + 1):
            return self._crop_around_box(rng, rng.choice(self._hard_negatives), None)
        origin = rng.uniform(0.1, 0.8, 2) * self._image_size
        return self._crop_around_box(rng, np.concatenate([origin, origin + sample_sign_size(rng)]), None)

    def _crop_around_box(self, rng: np.random.Generator, box: np.ndarray, size: int | None) -> Crop:
        box_size = box[2:] - box[:2]
        is_frontal = box_size[0] > 0.8 * box_size[1]
        zoom = np.array([sample_width_scale(rng) if is_frontal else 1.0, 1.0])
        sign_size = sample_sign_size(rng) if size else min(sample_sign_size(rng), detector.MAX_SIGN_SIZE)
        zoom *= min(sign_size / (zoom * box_size).max(), _MAX_SIGN_ZOOM)
        output_size = np.full(2, size) if size else np.ceil(zoom * box_size * rng.uniform(1.1, 2.2, 2)).astype(int)
        source_size = output_size / zoom
        origin = box[:2] - (source_size - box_size) * rng.random(2)
        return self._crop_region(origin, source_size, tuple(output_size.tolist()))

    def _crop_region(self, origin: np.ndarray, source_size: np.ndarray, output_size: tuple[int, ...]) -> Crop:
        """Resizes the region of `source_size` at `origin`, which may extend past the image, to `output_size`."""
        zoom = output_size / source_size
        level_index = int(np.clip(-np.log2(zoom.max()) + 0.2, 0, len(self._levels) - 1))
        level = self._levels[level_index]
        image = Image.new("RGB", (output_size[0], output_size[1]), PADDING_COLOUR)

        # The range of output pixels that the image covers completely.
        start = np.ceil(-origin * zoom).clip(0, output_size).astype(int)
        stop = np.floor((self._image_size - origin) * zoom).clip(0, output_size).astype(int)
        if (stop > start).all():
            source_box = np.concatenate([origin + start / zoom, origin + stop / zoom]) / 2**level_index
            source_box = source_box.clip(0, level.size * 2)
            resized = level.resize((stop - start).tolist(), Image.Resampling.BILINEAR, tuple(source_box.tolist()))
            image.paste(resized, tuple(start.tolist()))

        boxes = (self._box_targets[:, :4] - np.tile(origin, 2)) * np.tile(zoom, 2)
        overlaps_crop = (boxes[:, 2:] > 0).all(1) & (boxes[:, :2] < output_size).all(1)
        return Crop(image, np.column_stack([boxes, self._box_targets[:, 4]])[overlaps_crop])


def augment_background(rng: np.random.Generator, crop: Crop) -> Crop:
    """Rotates and recolours a square crop, since roads lack the variety of other scenes. Its signs become ignored."""
    image, box_targets = crop.image, crop.box_targets * (1, 1, 1, 1, 0)
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.TRANSPOSE)
        box_targets = box_targets[:, [1, 0, 3, 2, 4]]
    if rng.random() < 0.3:
        image = image.transpose(Image.Transpose.ROTATE_180)
        box_targets[:, :4] = image.width - box_targets[:, [2, 3, 0, 1]]

    # An affine colour map: it amplifies and permutes chroma, may invert either component, and moves the mean colour.
    mean_colour = np.asarray(image.reduce(image.width), float).ravel()
    grey_projection = np.full((3, 3), 1 / 3)
    chroma_matrix = rng.uniform(1, 4) * (np.eye(3) - grey_projection)[rng.permutation(3)] * rng.choice((-1, 1))
    contrast = rng.uniform(0.8, 2.2)
    grey_matrix = grey_projection * rng.choice((-1, 1), p=(0.2, 0.8)) * rng.normal(1, 0.25, (3, 1))
    matrix = contrast * (grey_matrix + chroma_matrix)
    offsets = rng.uniform(60, 170) + rng.normal(0, 25, 3) - matrix @ mean_colour
    return Crop(transform_colours(image, matrix, offsets), box_targets)


def transform_colours(image: Image.Image, matrix: np.ndarray, offsets: np.ndarray) -> Image.Image:
    """Maps each RGB pixel to `matrix @ pixel + offsets`, clipped to 8 bits."""
    return image.convert("RGB", tuple(np.column_stack([matrix, offsets]).ravel().tolist()))
