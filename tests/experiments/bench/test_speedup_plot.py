import pytest

from experiments.bench import cases, speedup_plot


def make_row(method, n, cold_seconds=1, warm_seconds=None, **fields):
    case = {"stage": "fit", "model": "m", "n": n, "method": method}
    return {"case": case, "d": 9, "cold_seconds": cold_seconds, "warm_seconds": warm_seconds, **fields}


def test_compute_speedups_compares_warm_times_of_small_fits_and_cold_times_of_large_ones():
    rows = [make_row(cases.PACKAGE, n, 8, 4) for n in (200, 16_000, 47_000)]
    rows += [make_row("PyTorch", n, 24, 1, error=0.004) for n in (200, 16_000)]
    assert speedup_plot.compute_speedups(rows) == {
        "Exact fit, 200 rows × 9": [("PyTorch", 0.25, "")],
        "Exact fit, 16,000 rows × 9, first call": [("PyTorch", 3, "")],
    }


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"failure": "skipped: not installed"}, "himalaya was skipped"),
        ({"error": 0.006}, "himalaya has an error of 0.6%"),
        ({"failure": "MemoryError: 9 GiB"}, "himalaya failed: MemoryError"),
    ],
)
def test_compute_speedups_gives_no_ratio_for_incorrect_peer(fields, expected_reason):
    rows = [make_row(cases.PACKAGE, 200), make_row("himalaya", 200, **fields)]
    assert speedup_plot.compute_speedups(rows) == {"Exact fit, 200 rows × 9": [("himalaya", None, expected_reason)]}
