"""Extracts the bare sign from a drawing that also shows a supplementary plate or a backing board.

The detector boxes a sign and its plate separately, and may box a sign without its board.
"""

import numpy as np
import scipy  # It imports its submodules on first use.
from PIL import Image, ImageOps

from mlf_kelm_jax.drawings._segmentation import compute_hull_area, get_bounding_slices

# A pixel with at least this alpha is opaque. The antialiased gap between a sign and its plate is below it.
_MIN_OPAQUE_ALPHA = 200
# Eroding by these numbers of pixels separates a pointed and a round sign from a plate that touches it.
_EROSION_PIXELS = (2, 5)
# A smaller fraction of the drawing's opaque area is neither a sign nor a plate.
_MIN_PART_AREA_FRACTION = 0.05
# A mask that fills more than this fraction of its bounding box is a rectangle.
_MIN_RECTANGULARITY = 0.88
# A sign on a board fills at most this fraction of its bounding box. An octagon fills 0.83.
_MAX_SIGN_EXTENT = 0.84
# A sign fills at least this fraction of its convex hull, which a pictogram or an arrow does not.
_MIN_SOLIDITY = 0.97
# A shape with a white rim, in which every channel is at least this, is the pictogram of a rectangular sign.
_MIN_WHITE_LEVEL = 190
_SQUARE = np.ones((3, 3), bool)
# A sign that is beside a plate or on a board spans at least this fraction of the drawing's longer side, both ways.
_MIN_SIGN_SPAN = 0.45
# A board's colour is sampled this many pixels inside its edge, which skips a thin outline.
_BOARD_INSET = 3
# Two 8-bit colours match if no channel differs by more than this.
_COLOUR_TOLERANCE = 60
# At most this fraction of a board may show anything but the sign. Text makes the board a sign of its own.
_MAX_MARKED_FRACTION = 0.004


def extract_bare_sign(drawing: np.ndarray) -> np.ndarray | None:
    """Returns the sign of a (size, size, 4) `drawing` without its plate or board, or None if it has neither."""
    is_opaque = drawing[..., 3] >= _MIN_OPAQUE_ALPHA
    mask = _find_sign_beside_plate(is_opaque)
    if mask is None:
        mask = _find_sign_on_board(drawing, is_opaque)
    if mask is None or min(mask[get_bounding_slices(mask)].shape) < _MIN_SIGN_SPAN * len(mask):
        return None
    if mask.sum() < _MIN_SOLIDITY * compute_hull_area(mask):
        return None
    sign = Image.fromarray((drawing * mask[..., None])[get_bounding_slices(mask)])
    return np.asarray(ImageOps.pad(sign, drawing.shape[:2], Image.Resampling.BICUBIC))


def _find_sign_beside_plate(is_opaque: np.ndarray) -> np.ndarray | None:
    """Returns the mask of the largest part, if the other parts are rectangles."""
    for erosion in _EROSION_PIXELS:
        plates = _split_components(scipy.ndimage.binary_erosion(is_opaque, _SQUARE, erosion))[1:]
        if plates and all(_compute_extent(mask) >= _MIN_RECTANGULARITY for mask in plates):
            # One more pixel covers a plate's antialiased edge.
            is_plate = scipy.ndimage.binary_dilation(np.any(plates, axis=0), _SQUARE, erosion + 1)
            return _split_components(is_opaque & ~is_plate)[0]
    return None


def _split_components(mask: np.ndarray) -> list[np.ndarray]:
    """Returns the masks of the connected components that are not negligible, largest first."""
    components, _ = scipy.ndimage.label(mask)
    areas = np.bincount(components.ravel())[1:]
    return [components == i + 1 for i in np.argsort(-areas) if areas[i] >= _MIN_PART_AREA_FRACTION * areas.sum()]


def _find_sign_on_board(drawing: np.ndarray, is_opaque: np.ndarray) -> np.ndarray | None:
    """Returns the mask of a large sign that is not a rectangle, if it is alone on a rectangle of one colour."""
    interior = scipy.ndimage.binary_erosion(is_opaque, iterations=_BOARD_INSET)
    if not interior.any() or _compute_extent(is_opaque) < _MIN_RECTANGULARITY:
        return None
    colours = drawing[..., :3].astype(np.int16)
    board_colour = np.median(colours[interior & ~scipy.ndimage.binary_erosion(interior)], axis=0)
    is_marked = interior & (np.abs(colours - board_colour).max(-1) > _COLOUR_TOLERANCE)
    if not (shapes := _split_components(scipy.ndimage.binary_fill_holes(is_marked))):
        return None
    sign = shapes[0]
    is_alone = (is_marked & ~sign).sum() <= _MAX_MARKED_FRACTION * interior.sum()
    rim_colour = np.median(colours[sign & ~scipy.ndimage.binary_erosion(sign, iterations=_BOARD_INSET)], axis=0)
    is_pictogram = rim_colour.min() >= _MIN_WHITE_LEVEL
    return sign if is_alone and not is_pictogram and _compute_extent(sign) <= _MAX_SIGN_EXTENT else None


def _compute_extent(mask: np.ndarray) -> float:
    """Returns the fraction of its bounding box that `mask` fills."""
    return float(mask[get_bounding_slices(mask)].mean())
