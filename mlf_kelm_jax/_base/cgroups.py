"""The memory limits of Linux control groups (cgroups), which containers, systemd and Slurm set."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PROCESS = Path("/proc/self")
# cgroup v1 reports an absent limit as a number near 2**63, so limits from this value up are ignored.
_UNLIMITED_BYTES = 2**60


class _MemoryInterface(NamedTuple):
    """The files with a cgroup's limit and usage, and the keys of `memory.stat` that the kernel can reclaim."""

    limit_file: str
    usage_file: str
    reclaimable_keys: tuple[str, ...]


_V1 = _MemoryInterface("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))
_V2 = _MemoryInterface("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable"))


def read_headrooms() -> Iterator[int]:
    """Yields the free bytes under each limit on this process's cgroups and their ancestors. Only Linux has any."""
    for directory, interface in _find_cgroup_directories():
        with contextlib.suppress(OSError, ValueError):  # The cgroup has no such file, or its limit is "max".
            limit_bytes = int((directory / interface.limit_file).read_bytes())
            if limit_bytes < _UNLIMITED_BYTES:
                yield limit_bytes - _read_unreclaimable_bytes(directory, interface)


def _read_unreclaimable_bytes(directory: Path, interface: _MemoryInterface) -> int:
    statistics = dict(line.split() for line in _read_lines(directory / "memory.stat"))
    reclaimable_bytes = sum(int(statistics.get(key, 0)) for key in interface.reclaimable_keys)
    used_bytes = int((directory / interface.usage_file).read_bytes())
    return max(used_bytes - reclaimable_bytes, 0)


def _find_cgroup_directories() -> Iterator[tuple[Path, _MemoryInterface]]:
    """Yields the mounted directory of each of this process's memory cgroups, and those of their ancestors."""
    cgroup_paths = _read_cgroup_paths()
    for line in _read_lines(_PROCESS / "mountinfo"):
        if " - cgroup" not in line:
            continue
        _, _, _, mount_root, mount_point, *_, file_system_type, _, options = line.split(" ")
        interface = _V2 if file_system_type == "cgroup2" else _V1
        if interface not in cgroup_paths or (interface is _V1 and "memory" not in options.split(",")):
            continue
        # A container's mount shows only its own cgroup and the descendants.
        cgroup_path = cgroup_paths[interface]
        relative_path = cgroup_path.relative_to(mount_root) if cgroup_path.is_relative_to(mount_root) else Path()
        for path in relative_path, *relative_path.parents:
            yield mount_point / path, interface


def _read_cgroup_paths() -> dict[_MemoryInterface, Path]:
    """Returns this process's cgroup in the v2 hierarchy and in v1's memory hierarchy, where they exist."""
    cgroup_paths = {}
    for line in _read_lines(_PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths[_V2] = Path(path)
        elif "memory" in controllers.split(","):
            cgroup_paths[_V1] = Path(path)
    return cgroup_paths


def _read_lines(path: Path) -> list[str]:
    """Returns the lines of a file, or none if it cannot be read."""
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
