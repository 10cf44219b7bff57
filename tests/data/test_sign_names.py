import pytest

from mlf_kelm_jax.data import _sign_names


@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        ("R1-9c Overhead crossing[a][b]", "R1-9C", "Overhead crossing"),
        ("C-16a: koniec drogi", "C_16a", "koniec drogi"),
        ("Stop ahead", "stop", "Stop ahead"),
        ("40&nbsp;km/h limit.", "R4", "40 km/h limit"),
    ],
)
def test_clean_name(name, code, expected):
    assert _sign_names.clean_name(name, code) == expected


@pytest.mark.parametrize(
    ("code", "value", "expected"),
    [
        ("274-50", 50, "274"),
        ("B14[50]", 50, "B14"),
        ("262__5_5__", 5.5, "262"),
        ("274-150", 50, "274-150"),
        ("A-5", 5, "A-5"),
        ("2.30", 30, "2.30"),
    ],
)
def test_remove_number_from_code(code, value, expected):
    assert _sign_names.remove_number_from_code(code, value) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Speed limit (50 km/h)", 50, "Speed limit"),
        ("speedLimit35", 35, "speedLimit"),
        ("Height 3,5 m", 3.5, "Height"),
        ("Tempo 30-Zone", 30, "Tempo-Zone"),
        ("Limit 150", 50, "Limit 150"),
        ("B30", 30, "B30"),
    ],
)
def test_remove_number_from_name(name, value, expected):
    assert _sign_names.remove_number_from_name(name, value) == expected
