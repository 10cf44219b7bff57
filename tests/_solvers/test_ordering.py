import numpy as np
import pytest

from helpers import devices
from helpers.oracles import BOUND, error, kernel_ridge
from mlf_kelm_jax import kelm


@pytest.mark.parametrize("noise", [0, 1e-3], ids=["repeated", "nearly repeated"])
def test_order_rows_makes_conflicting_duplicates_landmarks(monkeypatch, noise):
    devices.mock_backend(monkeypatch, tile_rows=96)
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(560, 200)).astype(np.float32) / 14, np.eye(5, dtype=np.float32)[np.arange(560) % 5]
    baseline_steps = kelm.fit(x, t, gamma=0.3, c=3000).record.steps
    x[1:21] = x[100:120] + noise * x[1:21]
    state, q = kelm.fit(x, t, gamma=0.3, c=3000), x[:50] + x[50:100] / 2
    assert state.record.steps <= 1.5 * baseline_steps
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 0.3, 3000)) < BOUND
