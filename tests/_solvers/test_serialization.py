import json

import jax
import numpy as np
import pytest

from helpers.oracles import BOUND, error, far_problem, kernel_ridge, problem
from mlf_kelm_jax import kelm, kernels, nystrom
from mlf_kelm_jax._io import npz
from mlf_kelm_jax._solvers import serialization
from mlf_kelm_jax.errors import InputError


@pytest.mark.parametrize(
    ("method", "precision", "iterates"),
    [("solve", "float64", False), ("cg", "float32", True), ("nystrom", "float32", False)],
)
def test_round_trip_keeps_scores_and_record(tmp_path, method, precision, iterates):
    x, t, q = problem()
    if method == "nystrom":
        state = nystrom.fit([(x, t)], centres=x[:20], gamma=1, c=10)
    else:
        state = kelm.fit(x, t, gamma=1, c=10, solver=method)
    npz.save_arrays(tmp_path / "state.npz", serialization.to_arrays(jax.device_put(state)))
    loaded = serialization.from_arrays(npz.load_arrays(tmp_path / "state.npz")[0])
    np.testing.assert_array_equal(kelm.scores(loaded, q), kelm.scores(state, q))
    record = json.loads(json.dumps(serialization.describe_solve(loaded)))
    assert (record["method"], record["precision"], record["steps"] > 0) == (method, precision, iterates)


def test_round_trip_keeps_centre_remainders():
    x, t, q = far_problem(0, "clusters", 1e6, np.float64)
    loaded = serialization.from_arrays(serialization.to_arrays(kelm.fit(x, t, gamma=1, c=100)))
    assert error(kelm.scores(loaded, q), kernel_ridge(x, t, q, 1, 100)) < BOUND


def test_from_arrays_reads_formats_1_and_2():
    x, t, q = problem()
    state = kelm.fit(x, t, gamma=1, c=10)
    names = "centres mean norms gamma alpha alpha_low total needs_float64 residual status"
    loaded = serialization.from_arrays({name: np.asarray(getattr(state, name)) for name in names.split()})
    assert loaded.kernel == kernels.RBF
    assert serialization.describe_solve(loaded) == {"method": "unknown", "precision": "unknown", "steps": 0}
    np.testing.assert_array_equal(kelm.predict(loaded, q), kelm.predict(state, q))


def test_to_arrays_writes_released_keys():
    x, t, _ = far_problem(0, "clusters", 1e6, np.float64)
    expected = "centres mean norms gamma alpha alpha_low total needs_float64 residual status centres_low is_regression"
    expected += " kernel method precision steps"
    assert set(serialization.to_arrays(kelm.fit(x, t, gamma=1, c=100))) == set(expected.split())


def test_key_tables_cover_every_field():
    fields = {*serialization.REQUIRED_KEYS.values(), *serialization.OPTIONAL_KEYS.values(), "kernel", "record"}
    assert fields == set(kelm.State._fields)


def test_from_arrays_names_missing_key():
    arrays = serialization.to_arrays(kelm.fit(*problem()[:2], gamma=1, c=10))
    del arrays["alpha_low"]
    with pytest.raises(InputError, match="lack alpha_low"):
        serialization.from_arrays(arrays)
