"""Box annotations as files state them, their conversion to pixels, and cropping with a margin."""

import dataclasses
import math

from PIL import ExifTags, Image

from mlf_kelm_jax._io import panoramas
from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.errors import InputError

# The `image_size` of an annotation whose coordinates are fractions of the image.
NORMALISED = (1.0, 1.0)
# The fraction of a box that a crop adds on each side. It matches the border of GTSRB's images, on which the CNNs train.
MARGIN = 0.1
# GTSRB's border is at least this wide, so small signs get a relatively larger margin.
_MIN_MARGIN_PIXELS = 5
# A narrower or lower box is an error.
_MIN_BOX_PIXELS = 2
# A box that is smaller than this after rescaling was drawn on another image, such as the scene that a crop came from.
_MIN_RESCALED_BOX_PIXELS = 8
# Two sizes whose aspect ratios differ by less than this fraction are one image at two resolutions.
_ASPECT_RATIO_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True, slots=True)
class BoxAnnotation:
    """A box as an annotation file states it. `resolve_box` converts it to a `Box` once the image is decoded.

    Attributes:
      corners: x1, y1, x2 and y2, with x2 and y2 exclusive.
      image_size: the width and height of the image that `corners` refer to, if the file states them, or `NORMALISED`.
      margin: the fraction of the box that the crop adds on each side. With None, the image is not cropped.
      is_oriented: whether `corners` refer to the EXIF-oriented image even if `image_size` is that of the raw one.
      origin: the annotation's file and line, for messages.
    """

    corners: tuple[float, float, float, float]
    image_size: tuple[float, float] | None = None
    margin: float | None = MARGIN
    is_oriented: bool = False
    origin: str = dataclasses.field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        x1, y1, x2, y2 = self.corners
        if x2 <= x1 or y2 <= y1:
            raise self.make_error("has no area")

    def make_error(self, problem: str) -> InputError:
        corners = ", ".join(f"{coordinate:g}" for coordinate in self.corners)
        return InputError(f"{self.origin}: the box ({corners}) {problem}.")


def resolve_box(annotation: BoxAnnotation, raw_image: Image.Image, oriented_size: tuple[int, int], name: object) -> Box:
    """Returns the annotation in pixels of the EXIF-oriented image, clipped to that image.

    Args:
      annotation: the box to convert.
      raw_image: the image as decoded, before its EXIF orientation is applied.
      oriented_size: its width and height after the orientation is applied.
      name: identifies the image in errors.

    Raises:
      InputError: the annotation states another image size, is too small, or lies mostly outside the image.
    """
    # Annotation tools that ignore EXIF state the size of the raw image, and draw their boxes on it.
    is_on_raw_image = (
        raw_image.size != oriented_size
        and annotation.image_size not in (None, NORMALISED, oriented_size)
        and _has_same_aspect_ratio(annotation.image_size or oriented_size, raw_image.size)
    )
    x1, _, x2, _ = annotation.corners
    if annotation.image_size is None and x1 < oriented_size[0] < x2 and panoramas.has_seam(raw_image):
        return _convert_to_pixels(annotation, (2 * oriented_size[0], oriented_size[1]), name)
    if not is_on_raw_image:
        return _convert_to_pixels(annotation, oriented_size, name)
    if annotation.is_oriented and annotation.image_size:
        transposed = dataclasses.replace(annotation, image_size=annotation.image_size[::-1])
        return _convert_to_pixels(transposed, oriented_size, name)
    return _orient_box(_convert_to_pixels(annotation, raw_image.size, name), raw_image)


def crop_box(image: Image.Image, box: Box, margin: float | None = MARGIN) -> tuple[Image.Image, Box]:
    """Returns the crop of `box` with `margin` on each side, and `box` in the crop's pixels.

    The margin stops at the image's edges, unless `box` crosses the seam of a panorama. If `margin` is None, the full
    image is returned.
    """
    if margin is None:
        return image, box
    x1, y1, x2, y2 = box
    margin_x, margin_y = _compute_margin_pixels(x2 - x1, margin), _compute_margin_pixels(y2 - y1, margin)
    left, top = max(x1 - margin_x, 0), max(y1 - margin_y, 0)
    bottom = min(y2 + margin_y, image.height)
    if x2 > image.width:
        crop = panoramas.crop_across_seam(image, (left, top, x2 + margin_x, bottom))
    else:
        crop = image.crop((left, top, min(x2 + margin_x, image.width), bottom))
    return crop, (x1 - left, y1 - top, x2 - left, y2 - top)


def _compute_margin_pixels(box_length: int, margin: float) -> int:
    if not margin:
        return 0
    return round(max(margin * box_length, min(_MIN_MARGIN_PIXELS, box_length / 3)))


def _has_same_aspect_ratio(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=_ASPECT_RATIO_TOLERANCE)


def _convert_to_pixels(annotation: BoxAnnotation, size: tuple[int, int], name: object) -> Box:
    """Rescales the annotation to an image of `size`, validates it and clips it."""
    x1, y1, x2, y2 = annotation.corners
    width, height = size
    stated_size = annotation.image_size
    if stated_size and stated_size != size:
        scale_x, scale_y = width / stated_size[0], height / stated_size[1]
        x1, y1, x2, y2 = scale_x * x1, scale_y * y1, scale_x * x2, scale_y * y2
        is_resized = _has_same_aspect_ratio(stated_size, size) and min(x2 - x1, y2 - y1) >= _MIN_RESCALED_BOX_PIXELS
        if stated_size != NORMALISED and not is_resized:
            remedy = "If the images are already cropped, delete the box columns"
            if stated_size == (height, width):
                remedy = "If the axes are swapped, as in BelgiumTSC, swap the headers x with y and width with height"
            raise annotation.make_error(
                f"is for an image of {stated_size[0]:g}×{stated_size[1]:g}, but {name} is {width}×{height}. {remedy}"
            )

    clipped = max(round(x1), 0), max(round(y1), 0), min(round(x2), width), min(round(y2), height)
    visible_area = max(clipped[2] - clipped[0], 0) * max(clipped[3] - clipped[1], 0)
    if min(x2 - x1, y2 - y1) < _MIN_BOX_PIXELS:
        raise annotation.make_error(f"is less than {_MIN_BOX_PIXELS} pixels wide or high")
    if visible_area <= (x2 - x1) * (y2 - y1) / 2:
        raise annotation.make_error(f"lies outside {name}, which is {width}×{height}")
    if (x2 - x1, y2 - y1) == size and max(x1, y1) > 1:
        raise annotation.make_error(
            f"has the size of all of {name}, so the table's width and height are not the sign's"
        )
    return clipped


def _orient_box(box: Box, raw_image: Image.Image) -> Box:
    """Applies to a box on `raw_image` one of the four EXIF orientations that swap the axes."""
    x1, y1, x2, y2 = box
    orientation = raw_image.getexif().get(ExifTags.Base.Orientation)
    if orientation in (6, 7):
        y1, y2 = raw_image.height - y2, raw_image.height - y1
    if orientation in (7, 8):
        x1, x2 = raw_image.width - x2, raw_image.width - x1
    return y1, x1, y2, x2
