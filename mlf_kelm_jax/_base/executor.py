"""Maps a function over batches of input files, in this process or on a Dask cluster, with the same ordered results."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from mlf_kelm_jax.errors import InputError


class Executor(Protocol):
    def run[Context, Item, Result](
        self,
        function: Callable[[Context, Iterable[Item], Callable[[Result], object]], None],
        context: Context,
        batches: Iterable[Sequence[Item]],
        get_paths: Callable[[Item], Iterable[Path]],
        on_result: Callable[[Result], object],
    ) -> None:
        """Has the effect of `function(context, items, on_result)` on the items of all `batches`.

        Args:
          function: defined at module level. In this process it is called once, so that it can overlap the batches.
            On a cluster it is called for each batch, and again if a worker dies, so its writes must be idempotent.
          context: what all batches share, such as the models. It is pickled, and sent to a cluster once.
          batches: picklable items. They are consumed only a bounded number ahead of the results.
          get_paths: returns the absolute paths that an item needs. One that exists here must exist for the worker.
          on_result: called in this process with each picklable result, in order.

        Raises:
          InputError: if a cluster's worker lacks a path or this release, or the cluster fails.
        """


class _LocalExecutor:
    def run[Context, Item, Result](
        self,
        function: Callable[[Context, Iterable[Item], Callable[[Result], object]], None],
        context: Context,
        batches: Iterable[Sequence[Item]],
        get_paths: Callable[[Item], Iterable[Path]],
        on_result: Callable[[Result], object],
    ) -> None:
        function(context, itertools.chain.from_iterable(batches), on_result)


def open_executor(scheduler_address: str | None) -> contextlib.AbstractContextManager[Executor]:
    """Connects to the Dask scheduler at `scheduler_address`. With None, the executor runs in this process."""
    if scheduler_address is None:
        return contextlib.nullcontext(_LocalExecutor())
    try:
        from mlf_kelm_jax._base import dask_executor
    except ModuleNotFoundError as error:
        raise InputError(
            """--scheduler needs the dask extra. In the project's directory, run: python -m pip install ".[dask]\""""
        ) from error
    return dask_executor.connect(scheduler_address)
