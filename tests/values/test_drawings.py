import numpy as np
import pytest
from PIL import Image, ImageDraw

from experiments.pretraining import number_templates
from mlf_kelm_jax import values
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.values import _erasing


def draw_limit(text, ring_colour=None):
    image = number_templates.draw_limit_sign(text, "DejaVuSans-Bold")
    if ring_colour:
        ImageDraw.Draw(image).ellipse((0, 0, 255, 255), None, ring_colour, 32)
    return np.asarray(image.resize((64, 64), Image.Resampling.HAMMING))


def test_variants_show_other_numbers_on_the_same_sign():
    number = values.find_number(draw_limit("50"))
    assert number.value == 50
    assert number.blank[20:44, 14:50, :3].min() > 200
    images, numbers = values.make_variants(number, 4, exclude=[50, *range(100, 140)])
    assert len(set(numbers)) == 4
    assert not set(numbers) & {50, 100, 110, 120, 130}
    assert [values.find_number(image).value for image in images] == numbers.tolist()
    assert (images[:, :16] == draw_limit("50")[:16]).all()


@pytest.mark.parametrize("text", ["P", "BUS", "8-18", "7:30", "12'-6\""])
def test_find_number_ignores_words_and_incidental_digits(text):
    assert values.find_number(draw_limit(text)) is None


def test_find_number_validates_drawing():
    assert values.find_number(np.zeros((64, 64, 4), np.uint8)) is None
    with pytest.raises(InputError, match=r"\(size, size, 4\) uint8, got \(64, 64, 3\)"):
        values.find_number(np.zeros((64, 64, 3), np.uint8))


def test_group_numbers_joins_drawings_that_differ_only_in_number():
    drawings = draw_limit("30"), draw_limit("P"), draw_limit("30", "blue"), draw_limit("120")
    assert values.group_numbers(list(map(values.find_number, drawings))).tolist() == [0, -1, 1, 0]


def test_erase_digits_continues_a_diagonal_band():
    def add_band(drawing):
        image = Image.fromarray(drawing).copy()
        ImageDraw.Draw(image).line((63, 0, 0, 63), "black", 5)
        return np.asarray(image)

    number = values.find_number(draw_limit("50"))
    blank = _erasing.erase_digits(add_band(draw_limit("50")), number.box, 2).blank
    assert (np.abs(blank.astype(int) - add_band(number.blank)).max(2) > 100).mean() < 0.005


def test_group_numbers_separates_a_weight_from_a_speed():
    numbers = [values.find_number(draw_limit(text)) for text in ("50", "7t")]
    assert [number.value for number in numbers] == [50, 7]
    assert values.group_numbers(numbers).tolist() == [0, 1]
