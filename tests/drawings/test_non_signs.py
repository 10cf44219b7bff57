import numpy as np
import pytest

from mlf_kelm_jax.drawings import _non_signs


def draw_sprites(kind, seed):
    rng = np.random.default_rng(seed)
    return np.stack([_non_signs.draw_non_sign(rng, kind) for _ in range(8)])


@pytest.mark.parametrize("kind", _non_signs.KINDS)
def test_sprites_are_distinct_reproducible_and_opaque_at_the_centre(kind):
    sprites = draw_sprites(kind, seed=0)
    size = _non_signs.SPRITE_SIZE
    assert sprites.shape == (8, size, size, 4)
    assert sprites[:, size // 2, size // 2, 3].min() > 250
    assert len({sprite.tobytes() for sprite in sprites}) == 8
    np.testing.assert_array_equal(sprites, draw_sprites(kind, seed=0))


def test_lamp_is_brighter_than_its_surroundings_and_has_a_transparent_border():
    sprites = draw_sprites("lamp", seed=1)
    assert (sprites[:, 64, 64, :3].max(1) > sprites[:, 24, 24, :3].max(1)).all()
    assert sprites[:, [0, -1], :, 3].max() < 32


def test_red_letter_is_a_red_ring_with_a_pale_centre():
    rng = np.random.default_rng(0)
    for _ in range(8):
        row = np.asarray(_non_signs.draw_red_letter(rng, None), int)[64, :, :3]
        redness = row[:, 0] - row[:, 1]
        assert min(redness[24:64].max(), redness[64:104].max()) > 60
        assert row[64].min() > 120


def test_text_mask_is_cropped_to_the_text():
    mask = _non_signs.draw_text_mask("120", None)
    assert mask.getbbox() == (0, 0, *mask.size)
    assert mask.width > 2.5 * _non_signs.draw_text_mask("0", None).width
