"""Recognises equirectangular panoramas by their GPano tags (Google's Photo Sphere XMP metadata)."""

from typing import NamedTuple
from xml.etree import ElementTree

from PIL import Image

_GPANO_NAMESPACE = "{http://ns.google.com/photos/1.0/panorama/}"


class Panorama(NamedTuple):
    """Where an image lies in its full 360° × 180° panorama, in the image's pixels. It may be cropped from that.

    Attributes:
      full_width: the width of 360°. The full height is half of it.
      left: the x of the image's left edge.
      top: the y of its top edge.
    """

    full_width: int
    left: int
    top: int


def read_panorama(image: Image.Image) -> Panorama | None:
    """Returns the geometry of an `image` as it was opened, or None unless its tags say that it is equirectangular."""
    tags = read_gpano_tags(image)
    if tags.get("ProjectionType", "").lower() != "equirectangular":
        return None
    try:
        # The tags keep their values when an image is resized.
        scale = image.width / float(tags["CroppedAreaImageWidthPixels"])
        names = "FullPanoWidthPixels", "CroppedAreaLeftPixels", "CroppedAreaTopPixels"
        panorama = Panorama(*(round(scale * float(tags[name])) for name in names))
    except (KeyError, ValueError, ArithmeticError):
        return make_centred_panorama(image.size)
    return panorama if panorama.full_width >= image.width else make_centred_panorama(image.size)


def has_seam(image: Image.Image) -> bool:
    """Returns whether the tags of an `image` say that it spans 360°, so that its right edge meets its left."""
    panorama = read_panorama(image)
    return panorama is not None and panorama.full_width == image.width


def make_centred_panorama(size: tuple[int, int]) -> Panorama:
    """Returns the geometry of an image of `size` that spans 360°, with the horizon in its middle."""
    width, height = size
    return Panorama(width, 0, (width // 2 - height) // 2)


def read_gpano_tags(image: Image.Image) -> dict[str, str]:
    """Returns the GPano tags by their local names. XMP allows each as an attribute or as an element."""
    xmp = image.info.get("xmp")
    if not isinstance(xmp, bytes) or b"panorama" not in xmp:
        return {}
    try:
        elements = ElementTree.fromstring(xmp.strip(b"\0 \r\n")).iter()
    except ElementTree.ParseError:
        return {}
    return {
        name.removeprefix(_GPANO_NAMESPACE): value.strip()
        for element in elements
        for name, value in (element.attrib | {element.tag: element.text or ""}).items()
        if name.startswith(_GPANO_NAMESPACE)
    }


def crop_across_seam(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """Returns the crop of a `box` whose x2 exceeds the width of a 360° `image`, and so continues at its left edge."""
    x1, y1, x2, y2 = box
    crop = image.crop(box)
    crop.paste(image.crop((0, y1, x2 - image.width, y2)), (image.width - x1, 0))
    return crop
