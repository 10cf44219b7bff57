"""Resource limits on this process's memory."""

import contextlib
import sys

import psutil
import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")


@contextlib.contextmanager
def limit_memory(headroom_bytes, limit_name="RLIMIT_AS"):
    """Sets the rlimit `limit_name` so that the process can allocate only `headroom_bytes` more."""
    import resource

    resource_id = getattr(resource, limit_name)
    memory_info = psutil.Process().memory_info()
    used_bytes = memory_info.vms if limit_name == "RLIMIT_AS" else memory_info.data
    soft_limit, hard_limit = resource.getrlimit(resource_id)
    resource.setrlimit(resource_id, (used_bytes + headroom_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource_id, (soft_limit, hard_limit))
