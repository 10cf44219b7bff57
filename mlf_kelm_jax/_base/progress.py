"""Progress bars, which are shown only on a terminal."""

import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# A bar appears only after this long, so short tasks print nothing.
_DELAY_SECONDS = 2
# The minimum time between two redraws.
_REFRESH_SECONDS = 1


class _ProgressBar(tqdm):
    """A bar with a thread lock. tqdm's default is a multiprocessing lock, which starts a resource tracker process."""


_ProgressBar.set_lock(threading.RLock())


def make_bar(
    items: Iterable[Any] | None = None, label: str | None = None, *, show: bool = True, **options: Any
) -> tqdm:
    """Returns a tqdm bar on stderr with `options`. It is disabled if `show` is false or stderr is not a terminal."""
    disable = None if show else True  # With None, tqdm tests for a terminal.
    return _ProgressBar(items, label, delay=_DELAY_SECONDS, mininterval=_REFRESH_SECONDS, disable=disable, **options)
