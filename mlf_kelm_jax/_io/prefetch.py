"""Reads the next batch of an iterator on a background thread."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

# Items per batch. Larger batches use more memory, and delay the first result.
_DEFAULT_BATCH_SIZE = 512


def prefetch_batches[Item](items: Iterator[Item | None], size: int = _DEFAULT_BATCH_SIZE) -> Iterator[list[Item]]:
    """Yields lists of up to `size` items, and reads the next list while the caller processes the current one.

    The thread stops after its current item when this generator is closed or the interpreter exits, as on Ctrl-C.
    None is skipped, so `items` can yield it for a failed item to let the thread stop there too. An exception from
    `items` is raised to the caller.
    """
    executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")

    def read_batch() -> list[Item]:
        batch = []
        for item in items:
            if item is not None:
                batch.append(item)
            if len(batch) == size or _is_shut_down(executor):
                break
        return batch

    try:
        next_batch = executor.submit(read_batch)
        while batch := next_batch.result():
            next_batch = executor.submit(read_batch)
            yield batch
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def _is_shut_down(executor: ThreadPoolExecutor) -> bool:
    """Returns whether `executor` rejects new tasks, which is its only public sign that the interpreter is exiting.

    An event set in `finally` would not suffice: a traceback can keep the generator open while Python joins the thread.
    """
    try:
        executor.submit(lambda: None).cancel()
    except RuntimeError:
        return True
    return False
