import random
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from experiments.reading import examples, templates, text, train
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.values import _network, _reader

FONTS = {Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf"): 1.0}


@pytest.fixture(scope="module")
def sources():
    drawing = np.full((1, 64, 64, 4), 255, np.uint8)
    drawing[:, 20:44, 24:40, :3] = 0
    return examples.Sources(FONTS, drawing, np.zeros((1, 48, 48, 1), np.uint8), [""])


def test_template_labels_match_their_pixels(sources):
    rng, pictograms = random.Random(0), examples._extract_pictograms(sources.drawings)
    signs = [examples._flatten_template(rng, templates.draw_template(rng, FONTS, pictograms)) for _ in range(40)]
    signs = [sign for sign in signs if sign.number]
    readings, mask_logits = _reader.run_network(np.stack([sign.image for sign in signs]))
    assert np.mean(readings.values == [float(sign.number) for sign in signs]) > 0.7
    x, y = (mask_logits.shape[1] * np.reshape([sign.region for sign in signs], (-1, 2, 2)).mean(1)).astype(int).T
    assert np.mean(mask_logits[range(len(signs)), y, x] > 0) > 0.7


@pytest.mark.slow
def test_make_examples_is_seeded_and_has_a_finite_loss(sources):
    images, targets = examples.make_examples(sources, 64, seed=0)
    np.testing.assert_equal(examples.make_examples(sources, 64, seed=0), (images, targets))
    assert (images.shape, images.dtype) == ((64, 48, 48, 1), np.uint8)
    outputs = _network.Outputs(
        np.zeros((64, 12, len(_network.ALPHABET)), np.float32), np.zeros((64, 24, 24), np.float32)
    )
    assert train.compute_loss(outputs, targets).max() < 50


def test_find_fonts_names_the_missing_ones(tmp_path):
    with pytest.raises(InputError, match=r"lacks the fonts .*RG2014E"):
        text.find_fonts(tmp_path)
