import itertools
import threading

import pytest

from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _parallel


def generate_then_fail(items):
    yield from items
    raise InputError("truncated")


def test_map_in_threads_keeps_order_when_later_item_finishes_first():
    second_finished = threading.Event()

    def process_item(index):
        if index == 0:
            assert second_finished.wait(timeout=60)
        second_finished.set()
        return index

    assert list(_parallel.map_in_threads(process_item, range(6))) == list(range(6))


def test_map_in_threads_reads_bounded_number_of_items_ahead():
    items = itertools.count()
    assert next(_parallel.map_in_threads(str, items)) == "0"
    assert next(items) <= 3


def test_map_in_threads_yields_pending_results_before_input_error():
    actual = []
    with pytest.raises(InputError, match="truncated"):
        actual.extend(_parallel.map_in_threads(str, generate_then_fail(range(4))))
    assert actual == ["0", "1", "2", "3"]


def test_map_in_threads_raises_error_of_function():
    with pytest.raises(ZeroDivisionError):
        list(_parallel.map_in_threads(lambda divisor: 1 / divisor, [1, 0, 1]))


@pytest.mark.parametrize(
    ("size", "expected"), [((8192, 4096), [1] * 20), ((2000, 1000), [3] * 6 + [2]), ((8, 8), [16, 4])]
)
def test_batch_by_pixels_bounds_pixels_and_length(size, expected):
    assert [len(batch) for batch in _parallel.batch_by_pixels(range(20), lambda _: size)] == expected


def test_batch_by_pixels_yields_incomplete_batch_before_input_error():
    actual = []
    with pytest.raises(InputError, match="truncated"):
        actual.extend(_parallel.batch_by_pixels(generate_then_fail("ab"), lambda _: (8, 8)))
    assert actual == [["a", "b"]]
