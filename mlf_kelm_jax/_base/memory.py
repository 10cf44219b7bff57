"""Host memory: the amount available, the peak usage, and out-of-memory errors. This module does not import JAX."""

import errno
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from mlf_kelm_jax._base import cgroups
from mlf_kelm_jax.errors import InputError

# XLA's status code, then the messages of C and C++ allocators, of the dynamic loader and of Python's threads.
_OUT_OF_MEMORY_PATTERN = re.compile(
    "RESOURCE_EXHAUSTED|out of memory|bad_alloc|cannot allocate memory|memory allocation (error|fail)"
    "|failed to allocate|ALLOC_FAILED|failed to map segment|can't start new thread",
    re.IGNORECASE,
)


def get_available_memory() -> int:
    """Returns the bytes that this process can still allocate, given the machine, its cgroups and its rlimits."""
    headrooms = [psutil.virtual_memory().available, *cgroups.read_headrooms(), *_read_rlimit_headrooms()]
    return max(min(headrooms), 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether `error` reports a failed allocation, on the host or on a device."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if isinstance(error, InputError):  # Its message contains file and class names, which may match the pattern.
        return False
    # JAX raises a RuntimeError on a function's first call, and may raise a ValueError on later ones.
    may_be_allocation_error = isinstance(error, RuntimeError | ValueError | OSError | ImportError)
    return may_be_allocation_error and _OUT_OF_MEMORY_PATTERN.search(str(error)) is not None


def get_peak_memory() -> int:
    """Returns the peak resident set size of this process, in bytes."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    # On Linux, `ru_maxrss` starts at the size of the parent process, so VmHWM is used.
    status_path = Path("/proc/self/status")
    if status_path.exists() and (match := re.search(rb"VmHWM:\s*(\d+)", status_path.read_bytes())):
        return 1024 * int(match[1])
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _read_rlimit_headrooms() -> Iterator[int]:
    """Yields the free bytes under each resource limit that applies to large arrays."""
    if sys.platform == "win32":
        return
    import resource

    usage_fields = {resource.RLIMIT_AS: "vms"}
    if sys.platform == "linux":  # Only Linux counts mapped memory, which holds large arrays, towards RLIMIT_DATA.
        usage_fields[resource.RLIMIT_DATA] = "data"
    for resource_id, usage_field in usage_fields.items():
        soft_limit, _ = resource.getrlimit(resource_id)
        if soft_limit != resource.RLIM_INFINITY:
            yield soft_limit - getattr(psutil.Process().memory_info(), usage_field)
