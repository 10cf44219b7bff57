"""JAX's persistent compilation cache, for the commands. Importing this module changes no setting.

An entry is machine code. JAX's own file store has no checksum, does not write atomically and never replaces a corrupt
entry, so `ChecksummedStore` takes its place.
"""

import contextlib
import hashlib
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import jax
from jax._src import compilation_cache as jax_cache

# Past this size, the least recently used entries are deleted.
MAX_BYTES = 256 * 2**20
# Eviction leaves this fraction of the limit in use, so that the next writes need not list the directory again.
_FRACTION_AFTER_EVICTION = 0.75
_DIGEST_BYTES = hashlib.sha256().digest_size
_CPU_INFO = Path("/proc/cpuinfo")
_CPU_MODEL_LINE = re.compile(r"^(?:model|model name|cpu family|flags|CPU part|Features)\s*:.*", re.MULTILINE)


class ChecksummedStore:
    """The `get` and `put` of a JAX cache. Any failure to read or write an entry is a cache miss.

    Args:
      directory: holds one file per entry: a SHA-256 digest followed by the value.
      machine: identifies the CPU. Entries of another one are never read, but count towards `max_bytes`.
      max_bytes: the limit on the directory's size.
    """

    def __init__(self, directory: Path, machine: str, max_bytes: int = MAX_BYTES) -> None:
        self._path = directory  # JAX logs this attribute.
        self._machine, self._max_bytes = machine, max_bytes
        self._used_bytes: int | None = None

    def get(self, key: str) -> bytes | None:
        """Returns the value of `key`, or None if its entry is missing, unreadable or corrupt."""
        path = self._get_entry_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        digest, value = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != _compute_digest(path, value):
            return None
        with contextlib.suppress(OSError):  # A read-only cache still serves its entries.
            os.utime(path)
        return value

    def put(self, key: str, value: bytes) -> None:
        """Writes an entry atomically, replacing a corrupt one, and keeps the directory within its limit."""
        path = self._get_entry_path(key)
        with contextlib.suppress(OSError):
            descriptor, temporary_name = tempfile.mkstemp(dir=self._path)
            with open(descriptor, "wb") as file:  # noqa: PTH123
                size = file.write(_compute_digest(path, value) + value)
            Path(temporary_name).replace(path)
            if self._used_bytes is None or self._used_bytes + size > self._max_bytes:
                self._used_bytes = self._evict_entries()
            else:
                self._used_bytes += size

    def _get_entry_path(self, key: str) -> Path:
        return self._path / hashlib.sha256(f"{self._machine}\0{key}".encode()).hexdigest()

    def _evict_entries(self) -> int:
        """Deletes the least recently used files if the directory is over its limit, and returns the bytes left."""
        statuses = {path: path.stat() for path in self._path.iterdir()}
        used_bytes = sum(status.st_size for status in statuses.values())
        if used_bytes > self._max_bytes:
            for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns):
                if used_bytes <= _FRACTION_AFTER_EVICTION * self._max_bytes:
                    break
                path.unlink(missing_ok=True)
                used_bytes -= statuses[path].st_size
        return used_bytes


def enable_compilation_cache() -> None:
    """Makes this process keep its compiled programs in the user's cache directory.

    It does nothing if the user has set `JAX_COMPILATION_CACHE_DIR` or `JAX_ENABLE_COMPILATION_CACHE=false`, or if the
    directory cannot be created or could be written by another user.
    """
    if jax.config.values["jax_compilation_cache_dir"] or not jax.config.values["jax_enable_compilation_cache"]:
        return
    import platformdirs  # Here, so that a checkout runs without it wherever the cache is switched off.

    directory = platformdirs.user_cache_path("mlf-kelm-jax", appauthor=False) / "compiled"
    if not _make_private_directory(directory):
        return
    store = ChecksummedStore(directory, describe_cpu())
    jax_cache.get_file_cache = lambda path: (store, path)  # type: ignore[assignment, return-value]
    jax.config.update("jax_compilation_cache_dir", str(directory))
    # The solvers call many programs that each compile in under JAX's default threshold of a second.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # XLA would write its GPU caches beside the entries, with no bound on their size.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def describe_cpu() -> str:
    """Returns the CPU's model, instruction sets and core count. Where the model is unknown, the host name stands in."""
    model_lines = _CPU_MODEL_LINE.findall(_CPU_INFO.read_text(errors="replace")) if _CPU_INFO.exists() else []
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return repr((platform.machine(), sorted(set(model_lines)) or platform.node(), core_count))


def _make_private_directory(directory: Path) -> bool:
    """Creates `directory` if it is missing, and returns whether only this user has access to it."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except OSError:
        return False
    # On Windows, the user's cache directory is private through its access control list.
    return sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)


def _compute_digest(path: Path, value: bytes) -> bytes:
    """The digest covers the file's name, so that one entry's content is not accepted for another key."""
    return hashlib.sha256(path.name.encode() + value).digest()
