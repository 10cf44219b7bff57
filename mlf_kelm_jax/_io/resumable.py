"""Output directories whose run can be interrupted at any point, and resumed.

During a run, each directory has a hidden marker, and the first has the journal. The journal names the inputs, so it is
deleted with the markers when the run completes.
"""

import contextlib
import hashlib
import logging
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlf_kelm_jax
from mlf_kelm_jax._io import atomic, output_paths
from mlf_kelm_jax._io.journal import Journal
from mlf_kelm_jax.errors import InputError

MARKER_NAME = ".mlf-kelm-incomplete"
_JOURNAL_NAME = ".mlf-kelm-journal"
_LOCK_NAME = ".mlf-kelm-lock"
# A digest only has to detect a mistake, and is shown in error messages.
_DIGEST_LENGTH = 16
_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_run(directories: Sequence[Path], settings: Mapping[str, Any], *, resume: bool) -> Iterator[Journal]:
    """Locks the output `directories`, and yields their journal. The run is complete if the block raises nothing.

    In the block, SIGTERM and SIGHUP raise `SystemExit`, so that `finally` clauses run as they do on Ctrl-C.

    Args:
      directories: at least one, in the same order in every run.
      settings: as in `Journal`.
      resume: whether to continue an interrupted run, if there is one.

    Raises:
      InputError: as `validate_directories` and `Journal` do, or if another process is using a directory.
    """
    validate_directories(directories, resume=resume)
    journal_path = directories[0] / _JOURNAL_NAME
    settings = {"the version of mlf-kelm": mlf_kelm_jax.__version__, **settings}
    with contextlib.ExitStack() as stack:
        stack.enter_context(_exit_on_termination())
        for directory in directories:
            stack.enter_context(_lock_directory(directory))
        journal = Journal(journal_path, settings)
        is_complete = False
        try:
            with contextlib.closing(journal):
                for directory in directories:
                    if _has_progress(journal) and not (directory / MARKER_NAME).exists():
                        raise InputError(f"Cannot resume: the interrupted run's files are no longer in {directory}.")
                for directory in directories:
                    (directory / MARKER_NAME).touch()
                yield journal
            is_complete = True
        finally:
            # A run that stopped before its first result can be repeated without --resume.
            if is_complete or not (_has_progress(journal) or any(map(_has_visible_files, directories))):
                _remove_run_files(directories, journal_path)
            else:
                _logger.info("Note: the run is incomplete. To continue it, repeat the command with --resume.")


def validate_directories(directories: Sequence[Path], *, resume: bool) -> None:
    """Raises `InputError` unless each directory is new or empty, or belongs to a run that is being resumed."""
    has_journal = (directories[0] / _JOURNAL_NAME).exists()
    for directory in directories:
        is_incomplete = (directory / MARKER_NAME).exists() or (directory / _JOURNAL_NAME).exists()
        if is_incomplete and resume and has_journal:
            continue
        if is_incomplete and (has_journal or _has_visible_files(directory)):
            raise InputError(
                f"{directory} holds a run that is interrupted or still in progress. To continue it, repeat its "
                "command, with the same output directories, and add --resume. Otherwise choose a new directory."
            )
        if resume and _has_visible_files(directory):
            raise InputError(
                f"Cannot resume: {directory} is not empty, but holds no interrupted run. If the last run in it "
                "finished, its files are complete."
            )
        output_paths.validate_output_directory(directory, ignored_names=(MARKER_NAME, _LOCK_NAME))


def hash_file(path: Path) -> str:
    """Returns a setting that identifies the content of a file, such as a model."""
    with path.open("rb") as file:
        return f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()[:_DIGEST_LENGTH]}"


def fingerprint_files(paths: Iterable[str | Path]) -> str:
    """Returns a setting that changes with the order, the paths, the sizes or the modification times of files."""
    digest, file_count = hashlib.sha256(), 0
    for path in paths:
        file_count += 1
        digest.update(os.fsencode(path) + b"\0")
        with contextlib.suppress(OSError):  # The run reports an unreadable file when it reaches it.
            status = os.stat(path)  # noqa: PTH116
            digest.update(f"{status.st_size} {status.st_mtime_ns}\0".encode())
    return f"{file_count:,} with checksum {digest.hexdigest()[:_DIGEST_LENGTH]}"


def _remove_run_files(directories: Sequence[Path], journal_path: Path) -> None:
    for directory in directories:
        atomic.remove_partial_files(directory)
    journal_path.unlink()
    for directory in directories:
        (directory / MARKER_NAME).unlink(missing_ok=True)


def _has_progress(journal: Journal) -> bool:
    return any(True for _ in journal.read())


def _has_visible_files(directory: Path) -> bool:
    return directory.is_dir() and any(not path.name.startswith(".") for path in directory.iterdir())


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    import filelock  # It imports asyncio, which a run without output directories does not need.

    directory.mkdir(parents=True, exist_ok=True)
    file_lock = filelock.FileLock(directory / _LOCK_NAME, blocking=False)
    try:
        file_lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {directory}. Wait for it, or choose a new directory.") from None
    try:
        yield
    finally:
        file_lock.release()
        # An interrupted run keeps its lock file, so that two processes that resume it lock the same file.
        if not (directory / MARKER_NAME).exists():
            (directory / _LOCK_NAME).unlink(missing_ok=True)


@contextlib.contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Makes the termination signals exit with the shell's status for them. One that `nohup` ignores stays ignored."""
    numbers = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received_number, frame: sys.exit(128 + received_number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
