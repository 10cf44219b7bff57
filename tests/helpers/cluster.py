"""A Dask cluster on the loopback interface, and functions for its workers."""

import os
from pathlib import Path

import distributed
import pytest

from helpers import squares

# A worker that is given an image of this size dies, if it is the first to delete `DetectionMock.kill_path`.
FATAL_IMAGE_SIZE = (33, 33)


def start_cluster(*, processes):
    address = "127.0.0.1:0"
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": address},
    )


class DetectionMock(distributed.WorkerPlugin):
    """Makes each worker process detect squares."""

    def __init__(self, kill_path):
        self.kill_path = Path(kill_path).absolute()

    def setup(self, worker):
        squares.mock_models(pytest.MonkeyPatch(), self.detect_squares)

    def detect_squares(self, model, image):
        if image.size == FATAL_IMAGE_SIZE and self.kill_path.exists():
            self.kill_path.unlink()
            os._exit(1)
        return squares.detect_squares(model, image)


class CountedContext:
    """Counts how often it is pickled in this process."""

    pickle_count = 0

    def __reduce__(self):
        CountedContext.pickle_count += 1
        return CountedContext, ()


def report_items(context, items, on_result):
    for item in items:
        on_result(item)
        on_result(-item)
