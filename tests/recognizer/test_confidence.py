import numpy as np
import pytest

from mlf_kelm_jax.recognizer import _confidence


@pytest.mark.parametrize(("min_confidence", "expected"), [(0.7, [False, True]), (None, [False, False])])
def test_is_unknown_flags_ambiguous_scores_of_low_novelty(min_confidence, expected):
    calibration = _confidence.Calibration(temperature=0.1, threshold=0.5, min_confidence=min_confidence)
    scores = np.array([np.eye(7)[0], np.full(7, 1 / 7)])
    assert _confidence.is_unknown(calibration, scores, np.zeros(2)).tolist() == expected
