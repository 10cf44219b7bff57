import numpy as np
from PIL import Image

from mlf_kelm_jax.scenes import _plates
from mlf_kelm_jax.scenes._training import backgrounds, composite
from mlf_kelm_jax.scenes._training.sprites import Sprite


def make_composite(seed):
    background = backgrounds.Crop(Image.new("RGB", (192, 192), "grey"), np.empty((0, 5)))
    return composite.Composite(np.random.default_rng(seed), background)


def make_sprite(colour, aspect_ratio):
    return Sprite(Image.new("RGBa", (64, 64), (*colour, 255)), aspect_ratio)


def test_paste_post_gives_a_sign_and_its_plate_one_target_each():
    for seed in range(10):
        scene = make_composite(seed)
        scene.paste_post([make_sprite((255, 0, 0), 1), make_sprite((0, 0, 255), 3)], is_sign=True)
        sign_boxes = scene.box_targets[:, :4]
        assert _plates.find_parent_signs(sign_boxes).tolist() == [-1, 0]
        centres = (sign_boxes[:, :2] + sign_boxes[:, 2:]).clip(0, 382) // 2
        assert [np.argmax(scene.image.getpixel(centre)) for centre in centres.tolist()] == [0, 2]


def test_paste_non_sign_adds_pixels_and_no_target():
    scene = make_composite(0)
    scene.paste_non_sign(Image.new("RGBA", (128, 128), "red"))
    assert scene.image.getextrema()[0][1] == 255
    assert not len(scene.box_targets)
