import pytest

from experiments.bench import cases, summary


def make_row(method, seconds=1, **fields):
    measurement = {"cold_seconds": 2 * seconds, "warm_seconds": seconds, "peak_device_gib": 1}
    return {"case": {"stage": "fit", "n": 1, "method": method}} | measurement | fields


def format_row(row, peer_rows=()):
    return dict(zip(summary._HEADER, summary.format_cells(row, peer_rows), strict=True))


def test_format_cells_compares_with_fastest_correct_peer():
    peer_rows = [make_row("a", 2, error=0.006), make_row("b", 3, error=0.005), make_row("c", 4, error=0)]
    assert format_row(make_row(cases.PACKAGE), peer_rows)["Speedup, warm"] == "3"


def test_format_cells_flags_incorrect_result_and_omits_its_speedup():
    cells = format_row(make_row(cases.PACKAGE, error=0.006), [make_row("a")])
    assert (cells["Notes"], cells["Speedup, warm"]) == ("INCORRECT", "")


@pytest.mark.parametrize("path", ["/home/some user/x/a.so", r"C:\Users\some user\a.so", "~/x/a.so"])
def test_format_cells_removes_directories_from_failure(path):
    cells = format_row(make_row(cases.PACKAGE, failure=f"OSError: I/O error in {path}"))
    assert cells["Notes"] == "FAILED: OSError: I/O error in a.so"
