"""An append-only file of the results of a sequence of inputs, which stays valid wherever its writer is killed.

Each line is JSON. The first holds the run's settings, and each later one a record, whether it completes an input,
and a checkpoint from which that input can continue.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mlf_kelm_jax._io import atomic
from mlf_kelm_jax.errors import InputError

# A record survives the process as soon as it is appended. A power failure loses at most this many seconds of them.
_SYNC_INTERVAL_SECONDS = 1


class Journal:
    """Creates the journal at `path`, or continues it after its last complete input or checkpoint.

    The caller must hold a lock.

    Args:
      path: the file.
      settings: the JSON values that determine the results. Each key is a phrase for error messages, such as "--model".

    Attributes:
      completed_count: the number of inputs whose records are all in the journal.
      checkpoint: the last checkpoint of the next input when the journal was opened, or None.

    Raises:
      InputError: if the file was created with other `settings`. It is then not modified.
    """

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self._path = path
        if not path.exists():
            atomic.write_text(path, json.dumps(settings) + "\n")
        with path.open("rb") as file:
            self._check_settings(file.readline(), json.loads(json.dumps(settings)))
            self._header_bytes = file.tell()
        self.completed_count, valid_bytes = 0, self._header_bytes
        self.checkpoint: Any = None
        for (_, is_last, checkpoint), end_offset in self._read_lines():
            if is_last or checkpoint is not None:
                self.completed_count += is_last
                self.checkpoint, valid_bytes = checkpoint, end_offset
        os.truncate(path, valid_bytes)
        self._file = path.open("ab")
        self._last_sync_time = time.monotonic()

    def append(self, record: Any, *, is_last: bool = True, checkpoint: Any = None) -> None:
        """Adds a JSON `record` of the current input, which is complete if `is_last`.

        Otherwise a resumed run drops the record, unless it or a later one has a JSON `checkpoint`.
        """
        try:
            self._file.write(json.dumps([record, is_last, checkpoint], separators=(",", ":")).encode() + b"\n")
            self._file.flush()
            if time.monotonic() - self._last_sync_time >= _SYNC_INTERVAL_SECONDS:
                os.fsync(self._file.fileno())
                self._last_sync_time = time.monotonic()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        self.completed_count += is_last

    def read(self) -> Iterator[Any]:
        """Yields every record in order, in constant memory."""
        return (record for (record, _, _), _ in self._read_lines())

    def close(self) -> None:
        try:
            with self._file:
                os.fsync(self._file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    def _read_lines(self) -> Iterator[tuple[tuple[Any, bool, Any], int]]:
        """Yields the arguments of each `append` and the end offset of its line, up to the first incomplete line."""
        with self._path.open("rb") as file:
            offset = file.seek(self._header_bytes)
            for line in file:
                try:
                    record, is_last, checkpoint = json.loads(line)
                except (ValueError, TypeError):
                    return
                if not line.endswith(b"\n"):
                    return
                offset += len(line)
                yield (record, is_last, checkpoint), offset

    def _check_settings(self, header: bytes, settings: dict[str, Any]) -> None:
        try:
            saved_settings = dict(json.loads(header))
        except (ValueError, TypeError):
            raise InputError(f"Cannot resume: {self._path} is corrupt. Start again in new directories.") from None
        differences = [
            f"{key} ({_format_setting(saved_settings.get(key))} then, {_format_setting(settings.get(key))} now)"
            for key in settings | saved_settings
            if saved_settings.get(key) != settings.get(key)
        ]
        if differences:
            raise InputError(
                f"Cannot resume, since the interrupted run in {self._path.parent} differs in {'; '.join(differences)}. "
                "Repeat its command with --resume, or start again in new directories."
            )


def _format_setting(value: Any) -> str:
    return "unset" if value is None else str(value)
