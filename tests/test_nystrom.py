import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge

from helpers import devices
from helpers.oracles import (
    BOUND,
    batches,
    error,
    far_problems,
    far_settings,
    kernel_ridge,
    nystrom_ridge,
    problem,
    uneven_weights,
)
from mlf_kelm_jax import elm, kelm, nystrom
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError


def test_fit_matches_scikit_learn_for_any_batching():
    x, t, q = problem(n=9000, offset=100)
    x64, q64 = x - 100.0, q - 100.0
    mapping = Nystroem(gamma=1.0, n_components=200).fit(x64[:200].astype(np.float64))
    expected = Ridge(1 / 30, fit_intercept=False).fit(mapping.transform(x64), t).predict(mapping.transform(q64))
    for stream in batches(x, t, 777), [(x[:0], t[:0]), (x[::-1], t[::-1])]:
        state = nystrom.fit(stream, centres=x[:200], gamma=1.0, c=30)
        assert len(state.centres) == 200
        assert error(kelm.scores(state, q), expected) < 0.005


def test_fit_with_all_rows_as_centres_is_exact():
    x, t, q = problem(repeats=True)
    state = nystrom.fit([(x, t)], centres=x, gamma=1.0, c=30)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1.0, 30)) < 0.005


def test_fit_memory_is_independent_of_batch_count():
    x, t, _ = problem()

    def peak(count):
        tracemalloc.start()
        nystrom.fit(((x.copy(), t.copy()) for _ in range(count)), centres=x, gamma=1.0, c=30)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(1)
    assert peak(500)[0] < 2 * peak(50)[0]


def test_fit_preserves_x64_setting_for_generator():
    x, t, _ = problem()
    seen = []

    def stream():
        for _ in range(2):
            seen.append(jax.random.normal(jax.random.key(0)).dtype)
            yield x, t

    nystrom.fit(stream(), centres=x[:20], gamma=1.0, c=30)
    elm.fit_stream(stream(), sample=x, key=jax.random.key(0), c=10, hidden=60)
    assert seen == [np.float32] * 4


def test_fit_rejects_invalid_batches():
    x, t, _ = problem()
    for stream, message in [
        ([], "no rows"),
        ([(x, t, np.zeros(200))], "none with a weight"),
        ([(x, x[:, 0]), (x, t.argmax(1))], "Batch 1 has 10 features and 4 targets"),
        ((x, t), "pair of features and targets"),
        ([(x, t), (x[:, :3], t)], "Batch 1 has 3 features"),
        ([(x, t), (x * np.nan, t)], "features of batch 1"),
    ]:
        with pytest.raises(InputError, match=message):
            nystrom.fit(stream, centres=x, gamma=1.0, c=30)
    with pytest.raises(TooLargeError, match="centres"):
        nystrom.fit([(x, t)], centres=np.broadcast_to(x[0], (10**6, 10)), gamma=1.0, c=30)


@settings(max_examples=2)
@given(**far_settings)
def test_fit_matches_float64_with_outliers(seed, gamma, c):
    for case, x, t, q in far_problems(seed, [np.float32, np.float64][seed % 2]):
        state = nystrom.fit(batches(x, t, 77), centres=x, gamma=gamma, c=c)
        assert error(kelm.scores(state, q), kernel_ridge(x, t, q, gamma, c)) < BOUND, case


@pytest.mark.parametrize(("gamma", "c", "precision"), [(1, 30, "float32"), (0.003, 1e6, "float64")])
def test_fit_uses_float64_only_for_large_c(gamma, c, precision):
    x, t, q = problem(n=1000)
    state = nystrom.fit([(x, t)], centres=x[:200], gamma=gamma, c=c)
    assert state.record.precision == precision
    assert error(kelm.scores(state, q), nystrom_ridge(x, t, q, x[:200], gamma, c)) < BOUND
    with pytest.raises(SolveError, match="lower c"):
        nystrom.fit([(x, t)], centres=x[:200], gamma=gamma, c=1e30)


def test_fit_marks_regression():
    x, _, q = problem()
    with pytest.raises(InputError, match="Call scores"):
        kelm.predict(nystrom.fit(batches(x, x[:, :4], 1), centres=x, gamma=1, c=30), q)


@pytest.mark.parametrize("uses_numpy", [True, False])
def test_fit_accepts_weights_and_late_classes(monkeypatch, uses_numpy):
    if not uses_numpy:
        devices.disable_numpy(monkeypatch)
    x, t, q = problem()
    weights, labels = uneven_weights(), t.argmax(1)
    # Forty copies at a fortieth of the weight, so that the last class comes only after the first block of 4096.
    first, last = np.tile(np.flatnonzero(labels < 3), 40), np.flatnonzero(labels == 3)
    stream = [(x[first], labels[first], weights[first] / 40), (x[last], labels[last], weights[last])]
    state = nystrom.fit(stream, centres=x, gamma=1, c=30)
    assert error(kelm.scores(state, q), kernel_ridge(x, t, q, 1, 30, weights=weights)) < BOUND
