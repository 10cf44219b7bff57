import pytest

from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.errors import InputError


@pytest.mark.parametrize(
    ("name", "known_name"),
    [
        ("A01", "a1"),
        ("give-way", "Give way"),
        ("Give_Way", "giveWay"),
        ("007", "7.0"),
        ("3,5 t", "3.5t"),
        ("−5", "-05"),
        ("Ｓｔｏｐ\u200b", "stop."),
    ],
)
def test_encode_names_matches_other_spelling(name, known_name):
    assert _class_names.encode_names([name], known=["other", known_name])[1].tolist() == [1]


def test_encode_names_keeps_different_names_apart():
    numbers = ["1.1", "1.10", "1.01", "11", "-5", "5", "+5", "100", "10", "0.5", "0.05"]
    names = [*numbers, "3.5 t", "35 t", "3 5 t", "ice -5", "ice 5", "A10", "A1", "A-", "A", "1,01 m", "1,1 m"]
    assert sorted(_class_names.encode_names(names)[0]) == sorted(names)


def test_encode_names_prefers_closest_known_spelling():
    known = ("A01", "A1", "give-way", "Give way")
    assert _class_names.encode_names([*known, "a1", "GIVE_WAY"], known)[1].tolist() == [0, 1, 2, 3, 1, 3]


def test_encode_names_rejects_ambiguous_spelling():
    with pytest.raises(InputError, match="'A001' could mean the class 'A01' or 'A1'"):
        _class_names.encode_names(["A001"], ("A01", "A1"))
