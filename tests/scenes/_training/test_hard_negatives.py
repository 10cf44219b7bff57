import numpy as np
import pytest
from PIL import Image

from helpers.annotated_images import save_annotated_image
from mlf_kelm_jax.scenes import _proposals
from mlf_kelm_jax.scenes._training import copy_paste, hard_negatives

# The left edges of five detections, and their scores.
SCORES = {"annotated": (0, 0.99), "confident": (20, 0.95), "blue": (80, 0.7), "strong": (40, 0.6), "weak": (60, 0.3)}


@pytest.fixture
def mined_sources(tmp_path, monkeypatch):
    image = Image.new("RGB", (100, 20), "red")
    image.paste("blue", (80, 0, 100, 20))
    detected_boxes = np.array([[left, 0, left + 20, 20] for left, _ in SCORES.values()])
    scores = np.array([score for _, score in SCORES.values()])
    monkeypatch.setattr(_proposals, "detect_cells", lambda *arguments: (detected_boxes, scores))
    sources = copy_paste.Sources([save_annotated_image(tmp_path / "a.png", image, [[0, 0, 20, 20]])])
    return hard_negatives.mine_hard_negatives(None, sources)


def test_mine_hard_negatives_repeats_strong_false_positives(mined_sources):
    [actual] = mined_sources.hard_negatives
    assert actual[:, 0].tolist() == [SCORES[name][0] for name in ("strong", "weak", "strong")]


def test_mine_hard_negatives_ignores_probable_signs(mined_sources):
    [actual] = mined_sources.images
    assert actual.ignored_boxes[:, 0].tolist() == [SCORES[name][0] for name in ("confident", "blue")]
    assert actual.boxes.tolist() == [[0, 0, 20, 20]]
