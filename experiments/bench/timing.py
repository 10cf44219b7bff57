"""Times a workload in this process."""

import statistics
import sys
import time
from typing import Any

import jax

from experiments.bench.stages import Workload
from mlf_kelm_jax._base import memory

# Warm runs are repeated until they total this long, and at least once.
_MIN_WARM_SECONDS = 1.5
# A peer whose cold run takes longer gets no warm run, because its one-time costs are then negligible.
_MAX_REPEATED_PEER_SECONDS = 10


def time_workload(workload: Workload, *, is_peer: bool = False) -> dict[str, Any]:
    """Returns the fields of a row: the cold time, the median warm time, the peak memory and the workload's own."""
    cold_seconds, result = _time_one_run(workload)
    warm_seconds: list[float] = []
    if workload.repeatable and not (is_peer and cold_seconds > _MAX_REPEATED_PEER_SECONDS):
        while not warm_seconds or sum(warm_seconds) < _MIN_WARM_SECONDS:
            del result  # Otherwise it would count towards the next run's peak memory.
            seconds, result = _time_one_run(workload)
            warm_seconds.append(seconds)
    # The memory is read before the evaluation, which may compute a float64 reference.
    fields = {
        "cold_seconds": cold_seconds,
        "warm_seconds": statistics.median(warm_seconds) if warm_seconds else None,
        "peak_host_gib": memory.get_peak_memory() / 2**30,
        "peak_device_gib": _get_peak_device_bytes() / 2**30 or None,
    }
    return fields | workload.metadata | (workload.evaluate(result) if workload.evaluate else {})


def _time_one_run(workload: Workload) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = jax.block_until_ready(workload.run())
    return time.perf_counter() - start_time, result


def _get_peak_device_bytes() -> int:
    """Returns the peak accelerator memory of JAX or PyTorch, whichever is larger, or 0 on a CPU."""
    peak_bytes = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        peak_bytes = max(peak_bytes, torch.cuda.max_memory_allocated())
    return peak_bytes
