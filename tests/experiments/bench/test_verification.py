import numpy as np
import pytest

from experiments.bench import verification


def test_compute_error_returns_relative_norm():
    assert verification.compute_error([3, 5], np.array([3, 4])) == {"error": pytest.approx(0.2)}


@pytest.mark.parametrize(("actual", "message"), [([1, np.nan], "not finite"), ([1], "shape (1,)")])
def test_compute_error_reports_incomparable_result(actual, message):
    assert message in verification.compute_error(actual, np.ones(2))["failure"]


def test_compare_with_cpu_measures_deviation_from_saved_output(tmp_path, monkeypatch):
    outputs = iter([np.full(3, 2.0), np.full(3, 2.2)])
    monkeypatch.setitem(verification._PROBES, "features", lambda case: next(outputs))
    case = {"stage": "features", "workdir": tmp_path, "model": __file__, "data_dir": None}
    verification.save_cpu_output(case)
    assert verification.compare_with_cpu(case) == {"error": pytest.approx(0.1)}
