"""Separates the sign in a drawing from its background, and centres it on a transparent square."""

import numpy as np
import scipy  # It imports its submodules on first use, so commands that load no drawing do not wait for them.
from PIL import Image, ImageOps

from mlf_kelm_jax.errors import InputError

# The width and height of a segmented sign, in pixels.
OUTPUT_SIZE = 64
# Larger images are downscaled to this first. A thin outline must survive, since it stops the background's flood fill.
MAX_WORKING_SIZE = 1024
# The key in `Image.info` that marks a rasterised vector drawing, whose page is transparent unless it is painted.
IS_VECTOR_KEY = "is_vector"
# A sign with a smaller width or height, in pixels, is an error.
_MIN_SIGN_SIZE = 8

# Thresholds on 8-bit values.
# An image whose alpha is at least this everywhere is opaque, so its background is detected by colour.
_MIN_OPAQUE_ALPHA = 250
# Pixels with a lower alpha are outside the sign.
_MIN_SIGN_ALPHA = 64
# Two colours match if no channel differs by more than this.
_COLOUR_TOLERANCE = 20
# A colour is grey if its channels differ by at most this.
_MAX_GREY_CHROMA = 40
# A colour is white if every channel is at least this.
_MIN_WHITE_LEVEL = 220

# A plate is one connected component of a sign.
# A plate fills at least this fraction of its convex hull.
_MIN_SOLIDITY = 0.9
# A mask that fills more than this fraction of its bounding box is a rectangle, possibly with rounded corners.
_MIN_RECTANGULARITY = 0.93
# A margin around a rectangle, narrower than this fraction of the image, is the sign's border and not background.
_MAX_BORDER_FRACTION = 0.08
# A colour that covers more than this fraction of the plates is the sign's base colour and not background.
_MAX_BACKGROUND_FRACTION = 0.3
# A shape whose width on two opposite edges of the image is at least this fraction of its mean width is a stripe.
_MIN_STRIPE_EDGE_FRACTION = 0.7
# A component smaller than this fraction of the largest one is noise or a caption.
_MIN_RELATIVE_PLATE_AREA = 0.1
# At most this fraction of the foreground may be discarded as noise or captions.
_MAX_NOISE_FRACTION = 0.02
# The limit on the number of plates on a white background. Other backgrounds allow one.
_MAX_PLATE_COUNT = 3

_CORNER_INDICES = [0, 0, -1, -1], [0, -1, 0, -1]


def to_rgba(image: Image.Image, source: object) -> Image.Image:
    """Converts `image` to RGBA of at most `MAX_WORKING_SIZE`. `source` names it in errors."""
    scale = min(MAX_WORKING_SIZE / max(image.size), 1)
    size = max(round(scale * image.width), 1), max(round(scale * image.height), 1)
    try:
        return image.convert("RGBA").resize(size, Image.Resampling.BILINEAR)
    except (ValueError, OSError) as error:
        raise InputError(f"{source} cannot be converted from mode {image.mode} to RGBA ({error}).") from error


def segment_sign(image: Image.Image, source: object) -> np.ndarray:
    """Returns the sign in `image` as (64, 64, 4) uint8, with its aspect ratio kept. `source` names it in errors."""
    pixels = np.array(to_rgba(_crop_transparent_page(image), source))
    interior = pixels[1:-1, 1:-1]  # The edge of an SVG's canvas is usually antialiased.
    if interior.size and interior[..., 3].min() >= _MIN_OPAQUE_ALPHA:
        if np.ptp(interior[..., :3], axis=(0, 1)).max() <= _COLOUR_TOLERANCE:
            raise InputError(f"{source} is blank: all its pixels have one colour.")
        foreground = _compute_foreground_mask(interior[..., :3].astype(np.int16), IS_VECTOR_KEY in image.info)
        pixels[..., 3] = 255 * np.pad(foreground, 1, mode="edge")
    mask = pixels[..., 3] >= _MIN_SIGN_ALPHA
    if not mask.any():
        raise InputError(f"{source} is blank: all its pixels are transparent.")
    bounding_slices = get_bounding_slices(mask)
    pixels, mask = pixels[bounding_slices], mask[bounding_slices]
    if min(mask.shape) < _MIN_SIGN_SIZE:
        raise InputError(
            f"The sign in {source} is less than {_MIN_SIGN_SIZE} pixels in width or height: "
            f"it is {mask.shape[1]} x {mask.shape[0]}."
        )

    # Transparent holes inside a sign stand for the white of the paper.
    sign = Image.fromarray(pixels)
    white_plate = Image.new("RGBA", sign.size, "white")
    white_plate.putalpha(Image.fromarray(_erode_mask(~_select_edge_connected(~mask))).convert("L"))
    sign = Image.alpha_composite(white_plate, sign)
    sign = ImageOps.contain(sign, (OUTPUT_SIZE, OUTPUT_SIZE), Image.Resampling.HAMMING)
    canvas = Image.new("RGBA", (OUTPUT_SIZE, OUTPUT_SIZE))
    canvas.paste(sign, ((OUTPUT_SIZE - sign.width) // 2, (OUTPUT_SIZE - sign.height) // 2))
    return np.asarray(canvas)


def _crop_transparent_page(image: Image.Image) -> Image.Image:
    """Crops a large RGBA image to its content, so that a small sign keeps its detail when the image is downscaled."""
    if image.mode != "RGBA" or max(image.size) <= MAX_WORKING_SIZE:
        return image
    box = image.getbbox()
    if box is None or box == (0, 0, *image.size):
        return image
    # A transparent margin remains, so that the result is not taken for an opaque image.
    left, top, right, bottom = box
    margin = max(right - left, bottom - top) // 50 + 2
    return image.crop((left - margin, top - margin, right + margin, bottom + margin))


def get_bounding_slices(mask: np.ndarray) -> tuple[slice, slice]:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _erode_mask(mask: np.ndarray) -> np.ndarray:
    """Equals `scipy.ndimage.binary_erosion(mask)`, which is over ten times slower."""
    padded = np.pad(mask, 1)
    return mask & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]


def _select_edge_connected(mask: np.ndarray) -> np.ndarray:
    """Returns the connected components of `mask` that touch the image's edge."""
    components, _ = scipy.ndimage.label(np.pad(mask, 1, constant_values=True))
    return components[1:-1, 1:-1] == components[0, 0]


def _match_colour(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return np.abs(pixels - colour).max(-1) <= _COLOUR_TOLERANCE


def _compute_foreground_mask(pixels: np.ndarray, is_vector: bool) -> np.ndarray:
    """Returns the sign's mask in opaque RGB `pixels`. It is all true unless a corner's colour is a background."""
    corner_colours = sorted(np.unique(pixels[_CORNER_INDICES], axis=0), key=sum, reverse=True)
    for colour in corner_colours:
        if is_vector and np.ptp(colour) > _MAX_GREY_CHROMA:
            continue  # The page of a vector drawing is white, grey or black, so this is the paint of a plate.
        foreground = ~_select_edge_connected(_match_colour(pixels, colour))
        plates = _extract_plates(foreground, _MAX_PLATE_COUNT if colour.min() >= _MIN_WHITE_LEVEL else 1)
        if plates is None or _is_stripe(plates):
            continue
        if is_vector and compute_hull_area(plates) > _MIN_RECTANGULARITY * plates.size:
            continue  # The colour is the border of a rectangular plate, and the lines between its fields.
        if _is_background_colour(colour, plates, pixels):
            return plates
    return np.ones(pixels.shape[:2], bool)


def _extract_plates(foreground: np.ndarray, max_count: int) -> np.ndarray | None:
    """Returns `foreground` without noise if it has 1 to `max_count` components and all are convex, or else None.

    Plates are convex, and letters and arrows are not.
    """
    opened = scipy.ndimage.binary_opening(foreground, np.ones((3, 3)))  # Removes the remains of a faint outline.
    components, _ = scipy.ndimage.label(opened)
    areas = np.bincount(components.ravel())[1:]
    plate_indices = np.flatnonzero(areas >= _MIN_RELATIVE_PLATE_AREA * areas.max(initial=0))
    if not 0 < len(plate_indices) <= max_count:
        return None
    if areas[plate_indices].sum() < (1 - _MAX_NOISE_FRACTION) * areas.sum():
        return None
    for index in plate_indices:
        if areas[index] < _MIN_SOLIDITY * compute_hull_area(components == index + 1):
            return None
    return np.isin(components, plate_indices + 1)


def compute_hull_area(mask: np.ndarray) -> float:
    outline = np.argwhere(mask & ~_erode_mask(mask))
    # Four points per pixel keep the hull of a thin mask from being degenerate.
    points = outline[:, None] + np.array([[[0, 0], [0, 0.5], [0.5, 0], [0.5, 0.5]]])
    return scipy.spatial.ConvexHull(points.reshape(-1, 2)).volume


def _is_stripe(mask: np.ndarray) -> bool:
    """Returns whether `mask` crosses the image, as a stripe on a plate does. A sign only touches its edges."""
    if mask.mean() > _MIN_RECTANGULARITY:
        return False
    if (mask[0, 0] and mask[-1, -1]) or (mask[0, -1] and mask[-1, 0]):
        return True
    return any(
        min(widths[0], widths[-1]) >= _MIN_STRIPE_EDGE_FRACTION * widths.mean()
        for widths in (mask.mean(0), mask.mean(1))
    )


def _is_background_colour(colour: np.ndarray, plates: np.ndarray, pixels: np.ndarray) -> bool:
    """Returns whether the `colour` around `plates` is background, and not a rectangular sign's border or base."""
    bounding_slices = get_bounding_slices(plates)
    margins = np.array(
        [(span.start / size, 1 - span.stop / size) for span, size in zip(bounding_slices, plates.shape, strict=True)]
    )
    is_rectangular = plates[bounding_slices].mean() > _MIN_RECTANGULARITY
    is_only_in_corners = margins.max() < 0.01
    is_border = is_rectangular and margins.max() < _MAX_BORDER_FRACTION
    if not is_only_in_corners and (plates[_CORNER_INDICES].any() or is_border):
        return False
    if colour.min() >= _MIN_WHITE_LEVEL:
        return True

    # Signs have borders and bases of every other colour, so those need more evidence.
    if _match_colour(pixels[plates], colour).mean() > _MAX_BACKGROUND_FRACTION:
        return False
    if is_only_in_corners:
        return True
    if np.ptp(colour) <= _MAX_GREY_CHROMA and margins.min() > _MAX_BORDER_FRACTION / 2:
        return True
    # A shape with a white or black outline is a pictogram on the sign's base colour.
    outline_width = max(min(plates[bounding_slices].shape) // 20, 2)
    outline_pixels = pixels[plates & ~scipy.ndimage.binary_erosion(plates, iterations=outline_width)]
    return not is_rectangular and np.median(np.ptp(outline_pixels, axis=1)) > 2 * _MAX_GREY_CHROMA
