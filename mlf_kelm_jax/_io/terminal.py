"""Terminal output in which file names and class names cannot inject control sequences."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import Any, TextIO


def escape_controls(text: str) -> str:
    """Returns `text` with each non-printable character, including newlines, replaced by its backslash escape."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_error(error: BaseException) -> str:
    """Returns the message of `error` as one printable line."""
    if isinstance(error, OSError) and error.filename:
        return escape_controls(f"{error.filename}: {error.strerror}.")
    return escape_controls(str(error))


def prepare_streams() -> None:
    """Makes stdout escape characters that its encoding lacks, as stderr does, instead of raising an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class DiscardingStream:
    """Wraps stdout, and discards the rest of the output once the reader of its pipe, such as `head`, has exited."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except BrokenPipeError:
            redirect_to_null(self._stream)
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            redirect_to_null(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def redirect_to_null(stream: TextIO) -> None:
    """Sends everything that `stream` has buffered or is given later to the null device."""
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


def log_to_stderr(*logger_names: str) -> None:
    """Sends these loggers' messages of level INFO and above to stderr, each as one printable line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    for logger in map(logging.getLogger, logger_names):
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(record.getMessage())
