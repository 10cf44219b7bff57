import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from mlf_kelm_jax.scenes import _tiling, detector


def make_noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def list_patches(tiles, scale):
    return [(tile.pixels, patch) for tile in tiles for patch in tile.patches if patch.scale == scale]


def get_slices(box):
    return np.s_[box[1] : box[3], box[0] : box[2]]


@example(1360, 800)
@example(721, 433)
@given(st.integers(1, 1600), st.integers(1, 1000))
def test_generate_tiles_valid_regions_cover_every_pixel(width, height):
    pixels = make_noise(width, height)
    is_covered = np.zeros((height, width), bool)
    for tile_pixels, patch in list_patches(_tiling.generate_tiles(Image.fromarray(pixels)), scale=1):
        image_region = get_slices(np.add(patch.valid_region, patch.offset))
        np.testing.assert_array_equal(tile_pixels[get_slices(patch.valid_region)], pixels[image_region])
        is_covered[image_region] = True
    assert is_covered.all()


@pytest.mark.parametrize("size", [(1360, 800), (300, 300), (20, 900)])
def test_generate_tiles_pyramid_reaches_sign_that_fills_image(size):
    tiles = _tiling.generate_tiles(Image.fromarray(make_noise(*size)))
    coarsest_scale = max(patch.scale for tile in tiles for patch in tile.patches)
    assert min(size) / coarsest_scale <= detector.MAX_SIGN_SIZE


def test_generate_tiles_largest_sign_is_uncut_at_every_position_across_seams():
    pixels, size = make_noise(1500, 900), detector.MAX_SIGN_SIZE
    patches = list_patches(_tiling.generate_tiles(Image.fromarray(pixels)), scale=1)

    def contains_sign(tile_pixels, patch, sign_box):
        x1, y1, x2, y2 = tile_box = np.subtract(sign_box, patch.offset)
        left, top, right, bottom = patch.valid_region
        is_centre_valid = left <= (x1 + x2) / 2 < right and top <= (y1 + y2) / 2 < bottom
        return is_centre_valid and np.array_equal(tile_pixels[get_slices(tile_box)], pixels[get_slices(sign_box)])

    for x in range(0, 1500 - size, 3):
        y = x * (900 - size) // (1500 - size)
        assert any(contains_sign(*patch, (x, y, x + size, y + size)) for patch in patches), (x, y)


def test_generate_tiles_upsamples_only_small_image():
    small_tiles, large_tiles = (_tiling.generate_tiles(Image.fromarray(make_noise(w, 500))) for w in (1000, 1001))
    assert min(patch.scale for tile in small_tiles for patch in tile.patches) == 2 / 3
    assert min(patch.scale for tile in large_tiles for patch in tile.patches) == 1


def test_generate_tiles_omits_levels_below_min_scale():
    tiles = _tiling.generate_tiles(Image.fromarray(make_noise(1000, 600)), min_scale=2)
    assert min(patch.scale for tile in tiles for patch in tile.patches) == 2


def test_generate_tiles_skips_patches_without_contrast():
    assert list(_tiling.generate_tiles(Image.new("RGB", (1360, 800), (90, 140, 220)))) == []


@pytest.mark.parametrize(("y", "colour"), [(100, (28, 12, 12)), (790, (12, 12, 28))])
def test_generate_tiles_keeps_patch_with_faint_object_in_darkness(y, colour):
    image = Image.new("RGB", (1360, 796), (12, 12, 12))
    image.paste(colour, (100, y, 116, y + 16))
    assert len(list_patches(_tiling.generate_tiles(image), scale=1)) == 1


@pytest.mark.parametrize(
    ("box", "expected_scales"),
    [((500, 300, 520, 320), [1]), ((0, 0, 40, 40), [1, 2]), ((1200, 690, 1300, 790), [2, 4]), ((9, 9, 15, 15), [1])],
)
def test_generate_windows_show_box_on_suitable_levels(box, expected_scales):
    image = Image.fromarray(make_noise(1300, 792))
    windows = list(_tiling.generate_windows(image, np.array(box)))
    assert [window.patches[0].scale for window in windows] == expected_scales
    for pixels, [patch] in windows:
        level_box = np.array(box) // patch.scale
        expected = np.asarray(image.reduce(patch.scale))[get_slices(level_box)]
        np.testing.assert_array_equal(pixels[get_slices(level_box - patch.offset)], expected)
