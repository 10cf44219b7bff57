import numpy as np
import pytest
from PIL import Image

from helpers.annotated_images import save_annotated_image
from mlf_kelm_jax.scenes._training import backgrounds

SIGN_BOX, OTHER_BOX = [300, 100, 340, 130], [20, 20, 60, 60]


@pytest.fixture
def annotated_image(tmp_path):
    image = Image.new("RGB", (400, 240))
    image.paste("white", SIGN_BOX)
    image.paste("red", OTHER_BOX)
    return save_annotated_image(tmp_path / "a.png", image, [SIGN_BOX])


def test_make_box_targets_gives_ignored_boxes_zero_weight(annotated_image):
    actual = backgrounds.make_box_targets(annotated_image._replace(ignored_boxes=np.array([OTHER_BOX])))
    assert actual.tolist() == [[*SIGN_BOX, 1], [*OTHER_BOX, 0]]


def test_crop_negative_patch_prefers_hard_negatives(annotated_image):
    pyramid = backgrounds.ImagePyramid(annotated_image, np.array([OTHER_BOX] * 9))
    rng = np.random.default_rng(0)
    patches = [np.asarray(pyramid.crop_negative_patch(rng).image) for _ in range(40)]
    assert np.mean([(patch == (255, 0, 0)).all(2).mean() > 0.1 for patch in patches]) > 0.7


@pytest.mark.parametrize("seed", range(6))
def test_augment_background_moves_and_ignores_boxes(seed):
    image = Image.new("RGB", (64, 64), (100, 100, 100))
    image.paste((160, 160, 160), (4, 20, 14, 50))
    crop = backgrounds.Crop(image, np.array([[4, 20, 14, 50, 1.0]]))
    actual = backgrounds.augment_background(np.random.default_rng(seed), crop)
    pixels = np.asarray(actual.image)
    expected_box = Image.fromarray((pixels != pixels[0, 0]).any(2)).getbbox()
    assert actual.box_targets.tolist() == [[*expected_box, 0]]
