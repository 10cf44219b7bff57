import numpy as np
import pytest
from PIL import Image

from helpers.annotated_images import save_annotated_image
from mlf_kelm_jax.scenes._training import boards, copy_paste, sprites


@pytest.fixture(autouse=True)
def disable_background_augmentation(monkeypatch):
    monkeypatch.setattr(copy_paste, "_BACKGROUND_AUGMENTATION_PROBABILITY", 0)


def crop_positive_boxes(images, box_targets):
    """Returns the pixels of each box of positive weight, without two pixels at its edges."""
    return [
        image[y1 + 2 : y2 - 2, x1 + 2 : x2 - 2]
        for image, targets in zip(images, box_targets, strict=True)
        for x1, y1, x2, y2 in targets[targets[:, 4] > 0, :4].clip(0).round().astype(int)
    ]


@pytest.mark.parametrize("make_examples", [copy_paste.make_examples, copy_paste.make_echoed_examples])
def test_make_examples_boxes_lie_on_real_signs(tmp_path, monkeypatch, make_examples):
    image = Image.new("RGB", (400, 240))
    image.paste("white", (300, 100, 340, 130))
    sources = copy_paste.Sources([save_annotated_image(tmp_path / "a.png", image, [[300, 100, 340, 130]])])
    monkeypatch.setattr(sprites, "render_sprites", lambda rng, drawings: [])
    images, box_targets = make_examples(np.random.default_rng(0), sources, 23, 16)
    assert len(images) == len(box_targets) == 23
    assert not box_targets[:, -1].any()
    crops = crop_positive_boxes(images, box_targets)
    assert len(crops) > 24
    for crop in crops:
        brightness = crop.mean(2)
        assert brightness.min() > max(0.6 * brightness.max(), 60)


def test_make_examples_boxes_lie_on_pasted_drawings(tmp_path, monkeypatch):
    background = save_annotated_image(tmp_path / "a.png", Image.new("RGB", (400, 240), "grey"), [])
    sources = copy_paste.Sources([background], drawings=np.full((1, 64, 64, 4), (255, 0, 0, 255), np.uint8))
    monkeypatch.setattr(copy_paste, "_MONOCHROME_PROBABILITY", 0)
    monkeypatch.setattr(boards, "draw_board", lambda rng, style: sources.drawings[0])
    crops = crop_positive_boxes(*copy_paste.make_examples(np.random.default_rng(0), sources, 24, 16))
    assert len(crops) > 24
    assert np.mean([crop[..., 0].mean() > 1.3 * crop[..., 1].mean() for crop in crops]) > 0.95


def test_select_targets_ignores_truncated_signs_and_drops_oversized_ones():
    box_targets = np.array([[-20, 0, 20, 40, 1], [0, 0, 150, 150, 1], [0, 0, 80, 80, 1], [50, 50, 90, 90, 2.0]])
    expected = [[50, 50, 90, 90, 2], [-20, 0, 20, 40, 0], [0, 0, 80, 80, 0]]
    assert copy_paste._select_targets(box_targets).tolist() == expected


def test_select_targets_lowers_the_weight_of_thin_signs():
    box_targets = np.array([[0, 0, 36, 6, 1], [0, 20, 36, 23, 1.0]])
    assert copy_paste._select_targets(box_targets)[:, 4].tolist() == [1, 0.5]
