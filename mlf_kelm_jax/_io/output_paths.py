"""The overwrite policy: which paths may be written, checked before any expensive work starts."""

import errno
import os
import stat
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from mlf_kelm_jax.errors import InputError


class OutputKind(NamedTuple):
    """A type of file that a command writes. A file can only be replaced by one of the same kind.

    Attributes:
      name: the noun for error messages, such as "model".
      matches_file: returns whether an existing, non-empty file is of this kind.
      suffix: the required extension in lower case with its dot, or None to accept any.
      pretrained_path: the file of this kind that is bundled with the package, which is never replaced.
    """

    name: str
    matches_file: Callable[[Path], bool]
    suffix: str | None = None
    pretrained_path: Path | None = None


def validate_output_path(path: Path, kind: OutputKind | None = None, *, replace: bool = True) -> bool:
    """Checks that a file may be written at `path`.

    A read-only file, a directory and a device are never replaced.

    Args:
      path: the file to write. Its parent directories need not exist.
      kind: what a command is about to write. If given, an existing file must be of this kind, or empty.
      replace: whether an existing file may be replaced. With a `kind`, this is the command's `--overwrite`, which an
        empty file does not need.

    Returns:
      Whether a file exists at `path`, which is the `replace` argument for the later `atomic.atomic_write`.

    Raises:
      InputError: if `kind` is given and does not permit `path`.
      FileExistsError: if `kind` is None, the file exists and `replace` is false.
      OSError: if `path` is read-only or not a regular file, or its directory is not writable.
    """
    if kind is not None:
        _check_name(path, kind)
    file_exists = _check_writable(path)
    if kind is None:
        if file_exists and not replace:
            raise FileExistsError(errno.EEXIST, "File already exists", str(path))
        return file_exists

    if file_exists and not is_empty_file(path):
        if not kind.matches_file(path):
            raise InputError(f"{path} already exists and is not a {kind.name}. Choose another file.")
        if not replace:
            raise InputError(
                f"{path} already exists. Choose another file, or add --overwrite to replace that {kind.name}."
            )
    _check_file_creation(path)
    return file_exists


def validate_output_directory(directory: Path, ignored_names: Collection[str] = ()) -> None:
    """Raises `InputError` unless `directory` is new or has only `ignored_names`, and is writable."""
    if directory.exists() and (
        not directory.is_dir() or any(path.name not in ignored_names for path in directory.iterdir())
    ):
        raise InputError(f"{directory} already exists and is not an empty directory. Choose a new directory.")
    _check_file_creation(directory)


def is_empty_file(path: Path) -> bool:
    """Returns whether `path` is a regular file of zero bytes, such as `mktemp` creates."""
    return path.is_file() and path.stat().st_size == 0


def _check_name(path: Path, kind: OutputKind) -> None:
    if kind.suffix is not None and path.suffix.lower() != kind.suffix:
        raise InputError(f"The name of a {kind.name} must end in {kind.suffix}, got {path}.")
    if kind.pretrained_path is not None and path.resolve() == kind.pretrained_path.resolve():
        raise InputError(f"{path} is the pretrained {kind.name}. Choose another file.")
    if kind.pretrained_path is not None and kind.pretrained_path.resolve().parent in path.resolve().parents:
        raise InputError(f"{path} is among the package's pretrained models. Choose another directory.")
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the path of a file for the {kind.name}.")


def _check_writable(path: Path) -> bool:
    """Raises `OSError` unless the file type and the permissions allow writing. Returns whether `path` exists."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None:
        if not stat.S_ISREG(mode):
            error_code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL
            raise OSError(error_code, "Not a regular file", str(path))
        # os.access alone is always true for the superuser.
        has_write_bit = mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
        if not (has_write_bit and os.access(path, os.W_OK)):
            raise PermissionError(errno.EACCES, "File is read-only", str(path))
    if not os.access(_find_existing_directory(path), os.W_OK):
        raise PermissionError(errno.EACCES, "Its directory is not writable", str(path))
    return mode is not None


def _check_file_creation(path: Path) -> None:
    """Creates a temporary file at or above `path`, since permissions do not show quotas or virtual file systems."""
    try:
        tempfile.TemporaryFile(dir=path if path.is_dir() else _find_existing_directory(path)).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _find_existing_directory(path: Path) -> Path:
    """Returns the nearest ancestor of `path` that exists, or the root of its drive if none does."""
    resolved_path = path.resolve()
    return next((parent for parent in resolved_path.parents if parent.exists()), Path(resolved_path.anchor))
