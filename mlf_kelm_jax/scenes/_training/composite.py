"""Pastes patches and sprites into one background, and records the box targets of the signs among them."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from mlf_kelm_jax.drawings import _non_signs
from mlf_kelm_jax.scenes import boxes, detector
from mlf_kelm_jax.scenes._training import backgrounds, sprites
from mlf_kelm_jax.scenes._training.backgrounds import Crop
from mlf_kelm_jax.scenes._training.sprites import Sprite

# The loss weight of a real sign. That of a rendered sign is 1.
_REAL_SIGN_WEIGHT = 2.0
# A patch is surrounded by padding, as an image of a single sign is at inference.
_PATCH_PADDING_PROBABILITY = 0.15
# A post that has no padding or board behind it gets a pole.
_POLE_PROBABILITY = 0.4
# A sprite's left edge is hidden.
_OCCLUSION_PROBABILITY = 0.06
# The top sprite of a post is enlarged until its shorter side, seen from the front, has this many pixels.
_MIN_THICKNESS = 7
# The range of the vertical gap between two signs of a post, as a fraction of the lower height. Signs can overlap.
_GAP_RANGE = (-0.08, 0.18)
# The colours of a high-visibility backing board: fluorescent yellow and warm yellow.
_BACKING_COLOURS = ((215, 230, 50), (245, 205, 30))

_Box = tuple[int, int, int, int]


def compute_visible_fraction(box_targets: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Returns the (n,) fractions of the targets' areas that lie in an image."""
    return boxes.area(box_targets[:, :4].clip(0, image_size * 2)) / boxes.area(box_targets[:, :4])


class Composite:
    """A square background into which objects are pasted. No object overlaps a sign or another object."""

    def __init__(self, rng: np.random.Generator, background: Crop) -> None:
        self.image = background.image.copy()
        self.box_targets = background.box_targets * (1, 1, 1, 1, _REAL_SIGN_WEIGHT)
        self._rng = rng
        self._occupied_boxes = background.box_targets[:, :4].tolist()
        self._brightness = np.asarray(self.image.reduce(self.image.width), float).mean() / 255

    def paste_patch(self, patch: Crop) -> None:
        """Pastes a rectangular crop of a real image, if there is space for it."""
        box = self._reserve_box(*patch.image.size)
        if box is None:
            return
        if self._rng.random() < _PATCH_PADDING_PROBABILITY:
            self._fill_around(box, backgrounds.PADDING_COLOUR)
        self.image.paste(patch.image, box[:2])
        # A sign that the patch truncates is ignored, or becomes background if little of it remains.
        visible_fraction = compute_visible_fraction(patch.box_targets, patch.image.size)
        weights = _REAL_SIGN_WEIGHT * patch.box_targets[:, 4] * (visible_fraction > 0.8)
        box_targets = np.column_stack([patch.box_targets[:, :4] + np.tile(box[:2], 2), weights])
        self.box_targets = np.concatenate([self.box_targets, box_targets[visible_fraction > 0.3]])

    def paste_non_sign(self, non_sign: Image.Image) -> None:
        """Pastes a sprite of `_non_signs` with its context, if there is space for it. It is its own light source."""
        object_left, _, object_right, _ = _non_signs.OBJECT_BOX
        object_size = min(backgrounds.sample_sign_size(self._rng), detector.MAX_SIGN_SIZE)
        height = round(object_size * non_sign.width / (object_right - object_left))
        width = round(height * min(backgrounds.sample_width_scale(self._rng), 1))
        if box := self._reserve_box(width, height):
            resized = non_sign.resize((width, height), Image.Resampling.BILINEAR)
            self.image.paste(resized, box[:2], resized)

    def paste_post(self, post: Sequence[Sprite], *, is_sign: bool) -> None:
        """Pastes sprites one below another, with one viewing angle, exposure and blur, if there is space for them."""
        rng = self._rng
        layout = _lay_out_post(rng, post)
        post_box = self._reserve_box(*layout[:, 2:].max(0).tolist())
        if post_box is None:
            return
        self._draw_mounting(post_box, int((layout[0, 2:] - layout[0, :2]).max()))
        blur_factor = rng.uniform(0, 2.5) * math.sqrt(rng.random())
        exposure = min((0.27 + 1.25 * self._brightness) * 2 ** rng.normal(0, 0.55), rng.uniform(1, 1.35))
        rotation_probability, rotation_std_degrees = (0.14, 12) if is_sign else (0.4, 40)

        for sprite, (left, top, right, bottom) in zip(post, (layout + post_box[:2] * 2).tolist(), strict=True):
            image, box = sprite.image, (left, top, right, bottom)
            if len(post) == 1 and rng.random() < rotation_probability:
                image = image.rotate(rng.normal(0, rotation_std_degrees), Image.Resampling.BILINEAR, expand=True)
                image = image.crop(image.getbbox())
            image = _resize_with_blur(image, right - left, bottom - top, blur_factor)
            pixels = self._apply_illumination(image, exposure)
            if rng.random() < _OCCLUSION_PROBABILITY:
                pixels[:, : round(image.width * rng.uniform(0.1, 0.3))] = 0
            blended = pixels[..., :3] + np.asarray(self.image.crop(box)) * (1 - pixels[..., 3:] / 255)
            self.image.paste(Image.fromarray(blended.clip(0, 255).astype(np.uint8)), box[:2])
            if is_sign:
                self.box_targets = np.concatenate([self.box_targets, [(*box, 1)]])

    def _count_overlaps(self, box: _Box) -> int:
        left, top, right, bottom = box
        return sum(left < x2 and x1 < right and top < y2 and y1 < bottom for x1, y1, x2, y2 in self._occupied_boxes)

    def _reserve_box(self, width: int, height: int) -> _Box | None:
        """Tries six positions, and returns the first unoccupied box, which becomes occupied."""
        for x_fraction, y_fraction in self._rng.uniform(-0.03, 1.03, (6, 2)).tolist():
            x, y = round(x_fraction * (self.image.width - width)), round(y_fraction * (self.image.height - height))
            box = x, y, x + width, y + height
            if not self._count_overlaps(box):
                self._occupied_boxes.append(box)
                return box
        return None

    def _fill_around(self, box: _Box, colour: tuple[int, ...], margin: int = 16) -> None:
        """Fills a reserved `box` and its `margin`, unless that would cover another object."""
        expanded_box = box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin
        if self._count_overlaps(expanded_box) == 1:
            self.image.paste(colour, expanded_box)

    def _draw_mounting(self, box: _Box, sign_size: int) -> None:
        """Draws plain padding, a backing board, a pole or nothing behind the post that goes in `box`."""
        rng = self._rng
        backing_sample = rng.random()
        if backing_sample < 0.04:
            self._fill_around(box, (int(rng.choice((detector.PADDING_VALUE, 255))),) * 3)
        elif backing_sample < 0.17:
            base_colour = rng.choice(_BACKING_COLOURS) if backing_sample < 0.12 else sprites.sample_colour(rng)
            colour = (np.array(base_colour) * rng.uniform(0.5, 1.1)).clip(0, 255).astype(int)
            self._fill_around(box, tuple(colour.tolist()), margin=round(sign_size * rng.uniform(0.04, 0.35)))
        elif rng.random() < _POLE_PROBABILITY:
            self._draw_pole(box, sign_size)

    def _draw_pole(self, box: _Box, sign_size: int) -> None:
        """Draws a pole down from the centre of `box`, which was reserved last, to the next object below."""
        x, y = (box[0] + box[2]) // 2, box[3]
        half_width = sign_size * self._rng.uniform(0.02, 0.06)
        grey_level = int(self._rng.uniform(20, 60 + 200 * self._brightness))
        left, right = x - half_width, x + half_width
        obstacle_tops = [y1 for x1, y1, x2, y2 in self._occupied_boxes[:-1] if x1 < right and left < x2 and y2 > y]
        bottom = min([y + 3 * sign_size, *obstacle_tops])
        if bottom > y:
            ImageDraw.Draw(self.image).rectangle((left, (box[1] + y) / 2, right, bottom), (grey_level,) * 3)

    def _apply_illumination(self, image: Image.Image, exposure: float) -> np.ndarray:
        """Returns a sprite as premultiplied float RGBA, with a colour cast, glare and a vertical gradient."""
        rng = self._rng
        pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, 4).astype(np.float32)
        channel_gains = exposure * rng.normal(1, 0.05, 3)
        glare = 0.3 * rng.random() ** 3
        vertical_gradient = 1 + rng.normal(0, 0.15) * np.linspace(-1, 1, image.height)[:, None, None]
        gains = (1 - glare) * channel_gains * vertical_gradient
        pixels[..., :3] = pixels[..., :3] * gains + glare * self._brightness * pixels[..., 3:]
        return pixels


def _lay_out_post(rng: np.random.Generator, post: Sequence[Sprite]) -> np.ndarray:
    """Returns the (n, 4) integer boxes of a post's sprites, relative to the top left corner of their union."""
    top_aspect_ratio = post[0].aspect_ratio
    elongation = max(top_aspect_ratio, 1 / top_aspect_ratio)
    size = backgrounds.sample_sign_size(rng)
    if size < _MIN_THICKNESS * elongation:
        size = rng.uniform(min(_MIN_THICKNESS * elongation, detector.MAX_SIGN_SIZE), detector.MAX_SIGN_SIZE)
    width_scale = backgrounds.sample_width_scale(rng)
    aspect_ratios = np.array([sprite.aspect_ratio for sprite in post]) * width_scale
    widths = size * min(aspect_ratios[0], 1) * np.array([1, *rng.uniform(0.75, 1.15, len(post) - 1)])
    # A tall sprite below another is made narrower, so that it is not much larger.
    widths = np.minimum(widths, 1.2 * size * aspect_ratios)
    widths, heights = (np.rint(lengths).astype(int).clip(3) for lengths in (widths, widths / aspect_ratios))
    gaps = np.rint(np.minimum(heights[:-1], heights[1:]) * rng.uniform(*_GAP_RANGE, len(post) - 1)).astype(int)
    lefts, tops = (widths.max() - widths) // 2, np.cumsum([0, *(heights[:-1] + gaps)])
    return np.column_stack([lefts, tops, lefts + widths, tops + heights])


def _resize_with_blur(image: Image.Image, width: int, height: int, blur_factor: float) -> Image.Image:
    """Resizes `image` by way of a size that is `blur_factor` times smaller, but not under 10 pixels."""
    if blur_factor > 1:
        reduced_width = max(round(width / blur_factor), min(width, 10))
        reduced_height = max(round(height / blur_factor), min(height, 10))
        image = image.resize((reduced_width, reduced_height), Image.Resampling.BOX)
    return image.resize((width, height), Image.Resampling.BILINEAR)
