import numpy as np

from mlf_kelm_jax.scenes._training import sprites


def draw_rectangle(colour, height=64):
    drawing = np.zeros((64, 64, 4), np.uint8)
    drawing[32 - height // 2 : 32 + height // 2] = (*colour, 255)
    return drawing


def test_compute_sampling_weights_favours_rare_colours():
    weights = sprites.compute_sampling_weights(
        np.stack([draw_rectangle((0, 0, 200))] + [draw_rectangle((200, 0, 0))] * 50)
    )
    assert weights[0] > 2 * weights[1]
    np.testing.assert_allclose(weights.sum(), 1)


def test_compute_sampling_weights_suppresses_only_very_elongated_drawings():
    drawings = np.stack([draw_rectangle((0, 0, 200), height) for height in (64, 12, 8)])
    np.testing.assert_allclose(sprites.compute_sampling_weights(drawings), [0.5, 0.5, 0], atol=1e-5)


def test_render_sprites_keeps_aspect_ratio_and_drops_transparent_drawings():
    drawings = np.stack([draw_rectangle((0, 0, 200), height) for height in (64, 0, 32)])
    actual = sprites.render_sprites(np.random.default_rng(0), drawings)
    assert [sprite.aspect_ratio for sprite in actual] == [1, 2]
