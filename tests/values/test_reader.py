import numpy as np
import pytest

from mlf_kelm_jax.values import _reader


@pytest.mark.parametrize(
    ("view_values", "expected"),
    [([35, 35, 85], (35, 0.85)), ([35, 35, 3.5], (np.nan, 0)), ([50, 50, 5], (50, 0.85)), ([np.nan] * 3, (np.nan, 0))],
)
def test_average_readings_uses_best_views_unless_one_has_a_decimal_point(view_values, expected):
    readings = _reader.Readings(np.array(view_values, float), np.array([0.9, 0.8, 0.6]))
    assert _reader.average_readings(readings, 2) == pytest.approx(expected, nan_ok=True)
