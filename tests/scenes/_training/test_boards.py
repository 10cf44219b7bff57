import numpy as np
import pytest
from PIL import Image

from mlf_kelm_jax.scenes._training import boards


@pytest.mark.parametrize("style", [boards.PLATE, boards.DIRECTION_BOARD, boards.TEXT_SIGN])
def test_draw_board_covers_the_aspect_ratios_of_its_style_and_has_a_legend(style):
    rng = np.random.default_rng(0)
    aspect_ratios, contrasts = [], []
    for _ in range(40):
        drawing = boards.draw_board(rng, style)
        left, top, right, bottom = Image.fromarray(drawing[..., 3] > 127).getbbox()
        width, height = right - left, bottom - top
        aspect_ratios.append(width / height)
        centre = drawing[top + height // 5 : bottom - height // 5, left + width // 4 : right - width // 4, :3]
        contrasts.append(np.ptp(centre, axis=(0, 1)).max())
    np.testing.assert_allclose((min(aspect_ratios), max(aspect_ratios)), style.aspect_ratio_range, rtol=0.15)
    assert min(contrasts) > 30
