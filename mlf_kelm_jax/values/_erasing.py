"""Removes digits from a drawing, given their approximate box."""

from typing import NamedTuple

import numpy as np

from mlf_kelm_jax._io.images import Box

# The margin around a box, in pixels, in which its background is the commoner colour.
_NEIGHBOURHOOD_MARGIN = 5
# Digits are isolated if at most this fraction of the two pixels around their box is ink.
_MAX_SURROUNDING_INK_FRACTION = 0.2
# A pixel is ink if a channel differs from the background by more than this fraction of the ink's difference.
_MIN_INK_FRACTION = 0.4
# A connected component with this fraction of its pixels in the approximate box is part of the number.
_MIN_INSIDE_FRACTION = 0.5
# If such components hold less than this fraction of the ink in the box, the digits touch a band or a border.
_MIN_ISOLATED_INK_FRACTION = 0.8
# A digit reaches this fraction of the number's height from its bottom.
_MAX_BASELINE_GAP = 0.45
# The largest expected error of an approximate box, as a fraction of its height.
_BOX_ERROR = 0.13
# The steps (y, x) along which a band may cross the digits.
_BAND_DIRECTIONS = ((1, -1), (1, 1), (5, -4), (4, -5), (4, -3), (3, -4), (3, -2), (2, -3))
# The two ends of a band differ by at most this in any channel.
_BAND_COLOUR_TOLERANCE = 90


class ErasedNumber(NamedTuple):
    """A drawing without its digits, their box, and whether they are clear of each other and of other shapes."""

    blank: np.ndarray
    box: Box
    is_isolated: bool


def estimate_colours(drawing: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Returns the RGBA of the background of `box`, and of the ink in it."""
    x1, y1, x2, y2 = box
    bins = np.ravel_multi_index(tuple(np.moveaxis(drawing[..., :3] // 32, 2, 0)), (8, 8, 8))
    commonest_bins = np.argsort(np.bincount(bins[_make_box_mask(drawing, box, 1)], minlength=2))[-2:]
    # Bold digits can fill most of their box, so the background is the one of two colours that is commoner around it.
    is_nearby = _make_box_mask(drawing, box, _NEIGHBOURHOOD_MARGIN)
    is_background = max((is_nearby & (bins == colour_bin) for colour_bin in commonest_bins), key=np.count_nonzero)
    background = np.median(drawing[is_background], axis=0)
    # The centre of a box may be crossed by a band of another colour, so the median of the strongest pixels is taken.
    pixels = drawing[y1:y2, x1:x2].reshape(-1, 4)
    differences = np.abs(pixels - background).max(1)
    return background, np.median(pixels[differences >= 0.6 * differences.max()], axis=0)


def compute_ink_mask(drawing: np.ndarray, background: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """Returns where `drawing` is not `background`."""
    return np.abs(drawing - background).max(2) > _MIN_INK_FRACTION * np.abs(ink - background).max()


def erase_digits(drawing: np.ndarray, box: Box, character_count: int) -> ErasedNumber:
    """Erases a number of `character_count` characters that lies in or near `box` from an RGBA `drawing`."""
    import scipy  # It is slow to import, and inference does not need it.

    background, ink = estimate_colours(drawing, box)
    is_ink = compute_ink_mask(drawing, background, ink)
    components, _ = scipy.ndimage.label(is_ink)
    areas = np.bincount(components.ravel())
    inside_areas = np.bincount(components[_make_box_mask(drawing, box, 0)], minlength=len(areas))
    is_digit = is_ink & (inside_areas >= _MIN_INSIDE_FRACTION * areas)[components]
    if not is_digit.any() or is_digit.sum() < _MIN_ISOLATED_INK_FRACTION * inside_areas[1:].sum():
        return ErasedNumber(_fill_box(drawing, box, background, ink), box, is_isolated=False)
    if len(np.unique(components[is_digit])) < character_count:
        is_digit |= _find_adjacent_digits(components, _get_bounds(is_digit))
    exact_box = _get_bounds(is_digit)
    # A component that ends far above the baseline is a unit over small decimal places. It stays, outside the box.
    x1, y1, x2, y2 = exact_box
    is_raised = is_digit & ~np.isin(components, components[y2 - round(_MAX_BASELINE_GAP * (y2 - y1)) : y2])
    if is_raised.any() and (unit_x1 := _get_bounds(is_raised)[0]) > (x1 + x2) // 2:
        is_digit &= ~is_raised
        x2 = unit_x1 - 1
    # The dilation covers the antialiased edges.
    is_erased = scipy.ndimage.binary_dilation(is_digit, np.ones((3, 3)), 2) & (is_digit | ~is_ink)
    is_erased &= _make_box_mask(drawing, exact_box, 1)
    blank = np.where(is_erased[..., None], background, drawing).astype(np.uint8)
    is_surrounding = _make_box_mask(drawing, exact_box, 2) & ~_make_box_mask(drawing, exact_box, 0)
    is_isolated = is_ink[is_surrounding].sum() <= _MAX_SURROUNDING_INK_FRACTION * is_surrounding.sum()
    has_separate_characters = len(np.unique(components[is_digit])) >= character_count
    return ErasedNumber(blank, (x1, y1, x2, y2), bool(is_isolated and has_separate_characters))


def _find_adjacent_digits(components: np.ndarray, box: Box) -> np.ndarray:
    """Returns the mask of the `components` that have the top and the bottom of `box`, and lie close beside it."""
    import scipy  # It is slow to import, and inference does not need it.

    x1, y1, x2, y2 = box
    labels = [
        label
        for label, (rows, columns) in enumerate(scipy.ndimage.find_objects(components), 1)
        if max(abs(rows.start - y1), abs(rows.stop - y2)) <= 1
        and max(columns.start - x2, x1 - columns.stop) <= (y2 - y1) / 3
    ]
    return np.isin(components, labels)


def _get_bounds(mask: np.ndarray) -> Box:
    rows, columns = np.nonzero(mask)
    return int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1


def _make_box_mask(drawing: np.ndarray, box: Box, margin: int) -> np.ndarray:
    x1, y1, x2, y2 = box
    mask = np.zeros(drawing.shape[:2], bool)
    mask[max(y1 - margin, 0) : y2 + margin, max(x1 - margin, 0) : x2 + margin] = True
    return mask


def _fill_box(drawing: np.ndarray, box: Box, background: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """Fills `box` with `background`, and continues a diagonal band that enters and leaves it."""
    is_inside = _make_box_mask(drawing, box, max(round(_BOX_ERROR * (box[3] - box[1])), 1))
    positions, pixels = np.argwhere(is_inside), drawing[is_inside]
    is_ink = compute_ink_mask(drawing, background, ink)

    def find_exits(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = np.arange(len(drawing))[:, None] * direction / np.abs(direction).max()
        rays = (positions[:, None] + offsets).round().astype(int).clip(0, len(drawing) - 1)
        exits = rays[np.arange(len(rays)), is_inside[rays[..., 0], rays[..., 1]].argmin(1)]
        return exits[:, 0], exits[:, 1]

    def find_band(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns whether each pixel lies between two matching pixels of ink, and the colour of one of those."""
        ahead, behind = find_exits(direction), find_exits(-direction)
        colours_match = np.abs(drawing[ahead].astype(int) - drawing[behind]).max(1) <= _BAND_COLOUR_TOLERANCE
        return is_ink[ahead] & is_ink[behind] & colours_match, drawing[ahead]

    bands = map(find_band, np.array(_BAND_DIRECTIONS))
    is_band, band_colours = max(bands, key=lambda band: np.sum(np.where(is_ink[is_inside], 1, -1) * band[0]))
    # A coloured ring that cuts the corners of the box is kept.
    is_coloured = np.ptp(pixels[:, :3], axis=1) > max(np.ptp(ink[:3]), np.ptp(background[:3])) + _BAND_COLOUR_TOLERANCE
    filled = drawing.copy()
    filled[is_inside] = np.select([is_coloured[:, None], is_band[:, None]], [pixels, band_colours], background)
    return filled
