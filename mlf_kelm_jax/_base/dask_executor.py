"""The `Executor` for a Dask cluster. Importing it needs the `dask` extra."""

import concurrent.futures
import contextlib
import functools
import importlib
import logging
import os
import pickle
import stat
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import distributed

import mlf_kelm_jax
from mlf_kelm_jax._base.compilation_cache import enable_compilation_cache
from mlf_kelm_jax.errors import InputError

# Tasks that are submitted but not yet consumed, per worker thread. More keep the workers busy behind a slow task, but
# hold more results in memory, and repeat more work after an interruption.
_MAX_TASKS_PER_THREAD = 4
_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def connect(scheduler_address: str) -> Iterator["DaskExecutor"]:
    """Yields an executor. Leaving the block cancels its tasks, and leaves the cluster running."""
    try:
        client = distributed.Client(scheduler_address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot connect to --scheduler={scheduler_address}: {error}") from error
    with contextlib.closing(client):
        executor = DaskExecutor(client, scheduler_address)
        with executor.translate_errors():
            if not client.nthreads():
                _logger.warning("Note: waiting for a worker to join %s.", scheduler_address)
            # The workers that are known to be unusable are reported before any output is created.
            client.run(_make_version_check())
        yield executor


class DaskExecutor:
    """Runs each batch as one task. Dask runs a task again if its worker dies."""

    def __init__(self, client: distributed.Client, scheduler_address: str) -> None:
        self._client, self._scheduler_address = client, scheduler_address

    def run[Context, Item, Result](
        self,
        function: Callable[[Context, Iterable[Item], Callable[[Result], object]], None],
        context: Context,
        batches: Iterable[Sequence[Item]],
        get_paths: Callable[[Item], Iterable[Path]],
        on_result: Callable[[Result], object],
    ) -> None:
        """See `Executor.run`."""
        for pickled_results in self._map_batches(function, context, batches, get_paths):
            for result in pickle.loads(pickled_results):
                on_result(result)

    def _map_batches(
        self,
        function: Callable[..., None],
        context: Any,
        batches: Iterable[Sequence[Any]],
        get_paths: Callable[[Any], Iterable[Path]],
    ) -> Iterator[bytes]:
        with self.translate_errors():
            # Unlike scattered data, a task's result is recomputed if every worker that holds it dies.
            with warnings.catch_warnings(action="ignore"):  # Dask warns about a task of over 10 MB.
                context_future = self._submit("context", bytes, pickle.dumps(context))
            pending: deque[distributed.Future] = deque()
            for batch in batches:
                paths = dict.fromkeys(path for item in batch for path in get_paths(item))
                task = pickle.dumps((function, batch, list(filter(_check_shareable, paths))))
                pending.append(self._submit("batch", _run_batch, context_future, task))
                # Workers can join and leave during a run.
                max_task_count = _MAX_TASKS_PER_THREAD * max(sum(self._client.nthreads().values()), 1)
                while pending and (len(pending) >= max_task_count or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Reports the failures of the cluster as `InputError`."""
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(
                f"Several workers of {self._scheduler_address} died on the same batch of files, the last at "
                f"{error.last_worker.address}. Check their logs and their memory limit."
            ) from error
        except (concurrent.futures.CancelledError, distributed.comm.CommClosedError) as error:
            raise InputError(f"The connection to --scheduler={self._scheduler_address} was lost.") from error
        except ModuleNotFoundError as error:
            raise InputError(
                f"A worker of {self._scheduler_address} lacks the module {error.name}. Install mlf-kelm-jax "
                f"{mlf_kelm_jax.__version__} on the scheduler and on every worker."
            ) from error

    def _submit(self, name: str, function: Callable[..., Any], *arguments: Any) -> distributed.Future:
        return self._client.submit(function, *arguments, key=f"mlf-kelm-{name}-{uuid.uuid4().hex}")


def _check_shareable(path: Path) -> bool:
    """Returns whether `path` exists. Raises `InputError` for a pipe or a device, which a worker cannot share."""
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116
    except OSError:
        return False
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise InputError(f"{path} is not a regular file, so the workers of --scheduler cannot read it.")
    return True


def _make_version_check() -> Callable[[], None]:
    """Returns a function that is pickled by value, so that it also runs on a worker with another release."""
    expected_version = mlf_kelm_jax.__version__

    def check_version() -> None:
        actual_version = importlib.import_module("mlf_kelm_jax").__version__
        if actual_version != expected_version:
            raise InputError(f"A worker has mlf-kelm-jax {actual_version}, but this command is {expected_version}.")

    return check_version


@functools.lru_cache(maxsize=1)
def _load_context(pickled_context: bytes) -> Any:
    enable_compilation_cache()
    return pickle.loads(pickled_context)


def _run_batch(pickled_context: bytes, pickled_task: bytes) -> bytes:
    """Runs on a worker. Dask would traverse and rebuild arguments and results that are not bytes."""
    function, batch, paths = pickle.loads(pickled_task)
    for path in paths:
        if not path.exists():
            raise InputError(
                f"The worker at {distributed.get_worker().address} cannot access {path}. With --scheduler, every "
                "worker needs the inputs and the output directories at the same absolute paths as this command."
            )
    results: list[Any] = []
    function(_load_context(pickled_context), batch, results.append)
    return pickle.dumps(results)
