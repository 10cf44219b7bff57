import jax
import pytest

from helpers import devices
from mlf_kelm_jax._solvers import dispatch
from mlf_kelm_jax.errors import TooLargeError


def list_attempts(solver, n, traced=False):
    attempts = dispatch.plan_attempts(solver, n, 7000, 43, traced=traced, float64_input=False)
    return [f"{attempt.method} {attempt.dtype}" for attempt in attempts]


@pytest.mark.parametrize(
    ("solver", "backend", "gibibytes", "n", "expected"),
    [
        ("auto", "cpu", 64, 50, ["solve float64"]),
        ("auto", "cpu", 64, 200, ["cg float32", "solve float64"]),
        ("cg", "cpu", 64, 200, ["cg float32", "cg float64"]),
        ("auto", "cpu", 64, 1000, ["cg float32", "solve float64"]),
        ("auto", "cpu", 64, 5000, ["cg float32", "cg float64", "solve float64"]),
        ("auto", "gpu", 60, 5000, ["solve float64"]),
        ("auto", "gpu", 60, 39_209, ["cg bfloat16", "cg float32", "cg float64"]),
        ("paper", "gpu", 60, 39_209, ["solve float64"]),
        ("paper", "tpu", 30, 39_209, ["solve float32", "cg float32"]),
        ("paper", "gpu", 18, 39_209, ["cg bfloat16", "cg float32", "cg float64"]),
        ("paper", "gpu", 140, 60_000, ["cg bfloat16", "cg float32", "cg float64"]),
        ("paper", "cpu", 64, 10_000, ["cg float32", "cg float64"]),
    ],
)
def test_plan_attempts_by_device_and_size(monkeypatch, solver, backend, gibibytes, n, expected):
    devices.mock_backend(monkeypatch, backend, gibibytes)
    assert list_attempts(solver, n) == expected


@pytest.mark.parametrize(("fast", "expected"), [(True, "cg bfloat16"), (False, "cg float32")])
def test_plan_attempts_bfloat16_only_where_supported(monkeypatch, fast, expected):
    devices.mock_backend(monkeypatch, "cpu", 10, has_bfloat16=fast)
    assert list_attempts("auto", 39_209)[0] == expected


@pytest.mark.parametrize(
    ("backend", "count", "traced", "fits"),
    [("gpu", 1, False, False), ("gpu", 8, False, True), ("gpu", 8, True, False), ("cpu", 8, False, False)],
)
def test_plan_attempts_counts_memory_of_all_accelerators(monkeypatch, backend, count, traced, fits):
    devices.mock_backend(monkeypatch, backend, 80)
    monkeypatch.setattr(jax, "local_devices", lambda: list(range(count)))
    if fits:
        assert list_attempts("auto", 300_000, traced)
    else:
        with pytest.raises(TooLargeError):
            list_attempts("auto", 300_000, traced)
