import numpy as np
import pytest

from mlf_kelm_jax._io import captions


@pytest.mark.parametrize("text", ["止まれ", "정지선", "หยุด", "रुकिए", "قف", "Côté"])
def test_render_line_draws_distinct_glyph_for_each_character(text):
    assert captions.make_drawable(text) == text
    assert len({captions.render_line(character, 20).tobytes() for character in text}) == len(text)


def test_render_line_shapes_devanagari_conjunct():
    assert captions.render_line("क्ष", 40).width < 0.7 * captions.render_line("कष", 40).width


@pytest.mark.parametrize("text", ["Égy", "ที่ปู่", "र्कृ"])
def test_render_line_does_not_clip_marks(text):
    pixels = np.asarray(captions.render_line(text, 40))
    assert pixels.any() and not pixels[[0, -1]].any()


@pytest.mark.parametrize(("text", "expected"), [("நிறுத்து", "niruttu"), ("a\x1b\n", r"a\x1b\n"), ("a\u3000b", "a b")])
def test_make_drawable_replaces_characters_without_glyph(text, expected):
    assert captions.make_drawable(text) == expected
