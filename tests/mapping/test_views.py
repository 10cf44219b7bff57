import numpy as np
import pytest

from mlf_kelm_jax.mapping import _views


@pytest.mark.parametrize(
    ("recorded", "travel", "is_kept"),
    [([0, 0], [40, 40], False), ([90, 90], [0, 30], False), ([90, 90], [0, 1], True), ([0], [np.nan], True)],
)
def test_constant_heading_is_missing_if_it_is_zero_or_track_turns(recorded, travel, is_kept):
    assert np.isfinite(_views._select_headings(np.array(recorded), np.radians(travel))).all() == is_kept
