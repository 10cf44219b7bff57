import itertools
import subprocess
import sys
import threading

import pytest

from mlf_kelm_jax._io.prefetch import prefetch_batches

TIMEOUT_SECONDS = 60


def test_prefetch_batches_keeps_order_and_skips_none():
    assert list(prefetch_batches(iter([0, None, 1, 2, None, 3, 4]), 2)) == [[0, 1], [2, 3], [4]]


def test_prefetch_batches_reads_next_batch_in_background():
    second_item_read = threading.Event()

    def generate_items():
        yield 0
        second_item_read.set()
        yield 1

    batches = prefetch_batches(generate_items(), 1)
    assert next(batches) == [0]
    assert second_item_read.wait(TIMEOUT_SECONDS)


def test_prefetch_batches_propagates_exception():
    batches = prefetch_batches((1 / divisor for divisor in [1, 0]), 1)
    assert next(batches) == [1]
    with pytest.raises(ZeroDivisionError):
        next(batches)


@pytest.mark.parametrize("item", [0, None])
def test_prefetch_batches_stops_after_current_item_when_closed(item):
    reading_started, generator_closed = threading.Event(), threading.Event()
    reader_threads = []

    def generate_items():
        yield from range(10)
        for _ in itertools.repeat(None, 10):
            reader_threads.append(threading.current_thread())
            reading_started.set()
            generator_closed.wait(TIMEOUT_SECONDS)
            yield item

    batches = prefetch_batches(generate_items(), 10)
    next(batches)
    assert reading_started.wait(TIMEOUT_SECONDS)
    batches.close()
    generator_closed.set()
    reader_threads[0].join(TIMEOUT_SECONDS)
    assert len(reader_threads) == 1


def test_prefetch_batches_does_not_block_exit_on_keyboard_interrupt():
    # The second batch never fills, and the global variable keeps the generator open.
    script = """if True:
        import itertools, threading
        from mlf_kelm_jax._io.prefetch import prefetch_batches
        reading_started = threading.Event()
        batches = prefetch_batches(itertools.chain([0], (reading_started.set() for _ in itertools.count())), 1)
        next(batches)
        reading_started.wait()
        raise KeyboardInterrupt"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.stderr.splitlines()[-1] == "KeyboardInterrupt"
