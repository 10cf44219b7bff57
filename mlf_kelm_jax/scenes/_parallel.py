"""Runs detection on several batches of images at once, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from mlf_kelm_jax.errors import InputError

# While one thread runs Python or Pillow, the other keeps XLA's threads busy. Each holds one batch in memory.
_THREAD_COUNT = 2
# A batch closes at this many pixels. Larger ones pad their crops less, but delay the first result and use more memory.
_BATCH_PIXELS = 6_000_000
# The same limit for tiny images.
_MAX_BATCH_LENGTH = 16


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields `function(item)` for each of `items`, in order, and computes the next few on other threads.

    `items` is read on the calling thread. If it raises `InputError`, the results of the earlier items come first.
    """
    pending: deque[Future[Result]] = deque()
    input_error: InputError | None = None

    def read_items() -> Iterator[Item]:
        nonlocal input_error
        try:
            yield from items
        except InputError as error:
            input_error = error

    executor = ThreadPoolExecutor(_THREAD_COUNT, thread_name_prefix="detect")
    try:
        for item in read_items():
            pending.append(executor.submit(function, item))
            while pending and (len(pending) > _THREAD_COUNT or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    if input_error:
        raise input_error


def batch_by_pixels[Item](items: Iterable[Item], get_size: Callable[[Item], tuple[int, int]]) -> Iterator[list[Item]]:
    """Yields lists of consecutive `items`, whose widths and heights `get_size` returns.

    If `items` raises `InputError`, the incomplete batch comes first.
    """
    batch: list[Item] = []
    pixel_count = 0
    try:
        for item in items:
            width, height = get_size(item)
            batch.append(item)
            pixel_count += width * height
            if pixel_count >= _BATCH_PIXELS or len(batch) == _MAX_BATCH_LENGTH:
                yield batch
                batch, pixel_count = [], 0
    except InputError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
