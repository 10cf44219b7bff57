"""Cuts the pyramid of an image of any size into tiles of one shape.

Each pyramid level is half the size of the previous one. A level is cut into patches that overlap by the size of the
largest sign, and small patches share a tile. So one compiled shape serves all images, in bounded memory.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.scenes import detector

# Larger tiles lose less to overlap, but more to padding and to cache misses.
TILE_WIDTH = 720
TILE_HEIGHT = 432
# The size of the square tile that searches around one known sign. It limits the motion that can be followed.
WINDOW_SIZE = 160

# With this overlap between neighbouring patches, every sign lies completely inside one of them.
_PATCH_OVERLAP = detector.MAX_SIGN_SIZE
# The padding between the patches of one tile, which also keeps them aligned with the network's coarsest grid.
_PATCH_PADDING = detector.SIZE_MULTIPLE
# A patch drops the boxes whose centres are this close to a cut edge. It is one cell less than half the overlap, so
# that a sign whose centre is estimated differently by two patches is not dropped by both.
_INVALID_BORDER = _PATCH_OVERLAP // 2 - detector.STRIDE
# The pyramid ends at this size, at which a sign that fills the image is within the network's range.
_MAX_COARSEST_LEVEL_SIZE = detector.MAX_SIGN_SIZE * 3 // 4
# Images of up to this many pixels have small signs and are cheap to search, so they get a second, upsampled pyramid.
_MAX_PIXELS_FOR_UPSAMPLING = 500_000
# Image pixels per level pixel at the base of that pyramid.
_UPSAMPLED_SCALE = 2 / 3
# A patch of less contrast, such as clear sky, is not searched. The faintest of GTSDB's 852 training signs has 0.116.
_MIN_PATCH_CONTRAST = 0.075
# The number of consecutive rows over which contrast is measured.
_CONTRAST_ROW_COUNT = 16
# The number of pyramid levels on which a known sign is searched. The coarser one follows twice the motion.
_WINDOW_LEVEL_COUNT = 2


class Patch(NamedTuple):
    """The location of a part of one pyramid level in a tile.

    Attributes:
      scale: image pixels per level pixel.
      offset: added to a box in the tile, it gives the box in the level.
      valid_region: the box of the tile in which this patch is responsible for the centres of signs.
    """

    scale: float
    offset: Box
    valid_region: Box


class Tile(NamedTuple):
    """One input of the network: (height, width, 3) uint8 pixels, and the patches that they hold."""

    pixels: np.ndarray
    patches: list[Patch]


class _Span(NamedTuple):
    """The extent of a patch along one axis of its level, and the widths of its two invalid borders."""

    start: int
    stop: int
    start_border: int
    stop_border: int


def generate_tiles(image: Image.Image, min_scale: float = 0) -> Iterator[Tile]:
    """Yields the tiles that cover an RGB image's pyramid from `min_scale` on, except for patches without contrast."""
    tile: Tile | None = None
    free_regions: list[Box] = []
    for scale, level in _build_pyramids(image):
        if scale < min_scale:
            continue
        row_spans, column_spans = _split_axis(level.height, TILE_HEIGHT), _split_axis(level.width, TILE_WIDTH)
        for rows, columns in itertools.product(row_spans, column_spans):
            pixels = np.asarray(level.crop((columns.start, rows.start, columns.stop, rows.stop)))
            if _measure_contrast(pixels) < _MIN_PATCH_CONTRAST:
                continue
            height, width = pixels.shape[:2]
            if (width, height) == (TILE_WIDTH, TILE_HEIGHT):
                yield Tile(pixels, [_locate_patch(scale, rows, columns, 0, 0)])
                continue
            while (position := _allocate_region(free_regions, width, height)) is None:
                if tile:
                    yield tile
                tile = Tile(np.full((TILE_HEIGHT, TILE_WIDTH, 3), detector.PADDING_VALUE, np.uint8), [])
                free_regions = [(0, 0, TILE_WIDTH, TILE_HEIGHT)]
            assert tile is not None
            x, y = position
            tile.pixels[y : y + height, x : x + width] = pixels
            tile.patches.append(_locate_patch(scale, rows, columns, x, y))
    if tile:
        yield tile


def generate_windows(image: Image.Image, box: np.ndarray) -> Iterator[Tile]:
    """Yields small tiles of an RGB image around `box`, on the finest pyramid levels that suit a sign of its size."""
    sign_size = max(box[2] - box[0], box[3] - box[1])
    base_scales = [_UPSAMPLED_SCALE, 1] if _needs_upsampling(image) else [1]
    scales = [base_scale * 2**level for level in range(max(image.size).bit_length()) for base_scale in base_scales]
    suitable_scales = [
        scale for scale in scales if detector.MIN_SIGN_SIZE <= sign_size / scale <= detector.MAX_SIGN_SIZE
    ]
    for scale in suitable_scales[: _WINDOW_LEVEL_COUNT * len(base_scales)] or scales[:1]:
        columns = _centre_window((box[0] + box[2]) / 2 / scale, int(image.width / scale))
        rows = _centre_window((box[1] + box[3]) / 2 / scale, int(image.height / scale))
        width, height = columns.stop - columns.start, rows.stop - rows.start
        if not width or not height:
            continue
        pixels = np.full((WINDOW_SIZE, WINDOW_SIZE, 3), detector.PADDING_VALUE, np.uint8)
        pixels[:height, :width] = np.asarray(_resample_region(image, scale, rows, columns))
        yield Tile(pixels, [_locate_patch(scale, rows, columns, 0, 0)])


def _needs_upsampling(image: Image.Image) -> bool:
    return image.width * image.height <= _MAX_PIXELS_FOR_UPSAMPLING


def _build_pyramids(image: Image.Image) -> Iterator[tuple[float, Image.Image]]:
    """Yields the scale and the image of each level."""
    yield from _build_pyramid(1, image)
    if _needs_upsampling(image):
        columns, rows = (_Span(0, int(length / _UPSAMPLED_SCALE), 0, 0) for length in image.size)
        yield from _build_pyramid(_UPSAMPLED_SCALE, _resample_region(image, _UPSAMPLED_SCALE, rows, columns))


def _build_pyramid(scale: float, level: Image.Image) -> Iterator[tuple[float, Image.Image]]:
    yield scale, level
    while max(level.size) > _MAX_COARSEST_LEVEL_SIZE and min(level.size) > detector.MIN_SIGN_SIZE:
        scale, level = 2 * scale, level.reduce(2)
        yield scale, level


def _resample_region(image: Image.Image, scale: float, rows: _Span, columns: _Span) -> Image.Image:
    """Returns a region of the pyramid level at `scale`, without computing the rest of that level."""
    left, top = scale * columns.start, scale * rows.start
    right, bottom = min(scale * columns.stop, image.width), min(scale * rows.stop, image.height)
    if scale == int(scale):
        return image.reduce(int(scale), (int(left), int(top), int(right), int(bottom)))
    size = columns.stop - columns.start, rows.stop - rows.start
    resampling = Image.Resampling.BILINEAR if scale < 1 else Image.Resampling.BOX
    return image.resize(size, resampling, (left, top, right, bottom))


def _make_span(start: int, patch_length: int, level_length: int) -> _Span:
    stop = min(start + patch_length, level_length)
    return _Span(start, stop, _INVALID_BORDER if start else 0, _INVALID_BORDER if stop < level_length else 0)


def _split_axis(level_length: int, patch_length: int) -> list[_Span]:
    """Returns the overlapping spans that cover one axis of a level."""
    starts = range(0, max(level_length - _PATCH_OVERLAP, 1), patch_length - _PATCH_OVERLAP)
    return [_make_span(start, patch_length, level_length) for start in starts]


def _centre_window(centre: float, level_length: int) -> _Span:
    """Returns the span of a window around `centre`. It has the grid of the full search, and so gets similar scores."""
    start = min(centre - WINDOW_SIZE / 2, level_length - WINDOW_SIZE + detector.SIZE_MULTIPLE / 2)
    aligned_start = round(start / detector.SIZE_MULTIPLE) * detector.SIZE_MULTIPLE
    return _make_span(max(aligned_start, 0), WINDOW_SIZE, level_length)


def _locate_patch(scale: float, rows: _Span, columns: _Span, x: int, y: int) -> Patch:
    """Describes the patch whose top left corner is at (`x`, `y`) in its tile."""
    offset_x, offset_y = columns.start - x, rows.start - y
    valid_region = (
        x + columns.start_border,
        y + rows.start_border,
        columns.stop - columns.stop_border - offset_x,
        rows.stop - rows.stop_border - offset_y,
    )
    return Patch(scale, (offset_x, offset_y, offset_x, offset_y), valid_region)


def _measure_contrast(pixels: np.ndarray) -> float:
    """Returns the largest range of sqrt(value / 255) in any short vertical run of one channel.

    The network sees the same square root. Vertical runs suffice, since every sign has a top and a bottom edge.
    """
    complete_row_count = len(pixels) // _CONTRAST_ROW_COUNT * _CONTRAST_ROW_COUNT
    if not complete_row_count:
        return 1.0
    bands = pixels[:complete_row_count].reshape(-1, _CONTRAST_ROW_COUNT, pixels[0].size)
    last_band = pixels[-_CONTRAST_ROW_COUNT:].reshape(1, _CONTRAST_ROW_COUNT, -1)
    ranges = [
        np.sqrt(runs.max(1), dtype=np.float32) - np.sqrt(runs.min(1), dtype=np.float32) for runs in (bands, last_band)
    ]
    return max(float(band_ranges.max()) for band_ranges in ranges) / 255**0.5


def _allocate_region(free_regions: list[Box], width: int, height: int) -> tuple[int, int] | None:
    """Returns the top left corner of the first free region that holds a patch, or None if there is none.

    That region is replaced, in `free_regions`, by its remainders to the right of and below the patch.
    """
    for index, (left, top, right, bottom) in enumerate(free_regions):
        if left + width <= right and top + height <= bottom:
            next_x, next_y = _add_padding(left + width), _add_padding(top + height)
            right_remainder = next_x, top, right, bottom
            lower_remainder = left, next_y, min(next_x - _PATCH_PADDING, right), bottom
            free_regions[index : index + 1] = [right_remainder, lower_remainder]
            return left, top
    return None


def _add_padding(position: int) -> int:
    """Returns the first multiple of the padding that is at least one padding after `position`."""
    return position + _PATCH_PADDING + -position % _PATCH_PADDING
