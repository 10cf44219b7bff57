"""Atomic file writes: a file appears under its name only when it is complete and flushed to disk."""

import contextlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from mlf_kelm_jax._io.output_paths import validate_output_path

# A partial file that has not been modified for this long is taken to be from a killed process, and is deleted. It is
# also the interval at which one process scans a directory again. Lower values risk deleting a slow writer's file.
_ABANDONED_AFTER_SECONDS = 3600
_PARTIAL_NAME_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")

# The time at which this process last scanned each directory for abandoned partial files.
_last_scan_times: dict[Path, float] = {}


@contextlib.contextmanager
def atomic_write(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """Opens a temporary file for writing, and renames it to `path` if the block succeeds.

    Missing parent directories are created, a symbolic link is followed, and a replaced file keeps its permissions.

    Args:
      path: the destination.
      replace: if false, an existing file is never replaced, even one that another process creates during the write.

    Raises:
      OSError: from `validate_output_path` or the file system, with `path` as its `filename`.
    """
    validate_output_path(path, replace=replace)
    target_path = path.resolve()
    partial_path = target_path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_files(target_path.parent)
        with partial_path.open("xb") as file:
            with contextlib.suppress(OSError):  # The target does not exist, or the file system has no permissions.
                shutil.copymode(target_path, partial_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        validate_output_path(path, replace=replace)
        if replace:
            partial_path.replace(target_path)
        else:
            _move_if_absent(partial_path, target_path)
    except OSError as error:
        if error.filename is not None and str(error.filename) not in (str(partial_path), str(target_path)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial_path.unlink()


def write_text(path: Path, text: str) -> None:
    """Writes `text` atomically as UTF-8."""
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    """Writes `value` atomically as JSON. NaN and infinity raise `ValueError`."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def remove_partial_files(directory: Path) -> None:
    """Deletes what killed writers left at any depth in `directory`, to which no process may be writing."""
    for partial_path in directory.rglob(".*.partial"):
        if _PARTIAL_NAME_PATTERN.fullmatch(partial_path.name):
            partial_path.unlink(missing_ok=True)


def _remove_abandoned_files(directory: Path) -> None:
    """Deletes the partial files of killed processes, unless `directory` was scanned recently.

    A scan lists the directory, so scanning at every write would make writing n files take O(n²) time.
    """
    current_time = time.time()
    expiry_time = current_time - _ABANDONED_AFTER_SECONDS
    if directory in _last_scan_times and _last_scan_times[directory] > expiry_time:
        return
    _last_scan_times[directory] = current_time
    for partial_path in directory.glob(".*.partial"):
        with contextlib.suppress(OSError):  # Another process removed it, or it belongs to another user.
            if _PARTIAL_NAME_PATTERN.fullmatch(partial_path.name) and partial_path.stat().st_mtime < expiry_time:
                partial_path.unlink()


def _move_if_absent(partial_path: Path, target_path: Path) -> None:
    """Gives the partial file the name `target_path`, or raises `FileExistsError`, without a race between the two."""
    try:
        os.link(partial_path, target_path)
    except FileExistsError:
        raise
    except OSError:  # FAT and many network drives have no hard links, so an empty file reserves the name.
        target_path.touch(exist_ok=False)
        try:
            partial_path.replace(target_path)
        except OSError:
            target_path.unlink()
            raise
