"""`.npz` files of arrays with a JSON header and no pickle, and a cache of such files."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlf_kelm_jax._io.atomic import atomic_write
from mlf_kelm_jax.errors import InputError

Arrays = dict[str, np.ndarray]

_HEADER_KEY = "header.json"
# Hexadecimal digits in a fingerprint. Changing it invalidates every cache file and checkpoint.
_FINGERPRINT_LENGTH = 20
_logger = logging.getLogger(__name__)


def save_arrays(
    path: Path, arrays: Mapping[str, Any], header: Mapping[str, Any] | None = None, *, replace: bool = True
) -> None:
    """Writes `arrays` and a JSON `header` as one `.npz` file. `replace` is that of `atomic_write`."""
    entries: dict[str, Any] = {_HEADER_KEY: np.array(json.dumps(header or {})), **arrays}
    with atomic_write(path, replace=replace) as file:
        np.savez(file, allow_pickle=False, **entries)


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """Returns the arrays and the header that `save_arrays` wrote, after checking their CRCs.

    Raises:
      InputError: if the content is not such a file.
      MemoryError: if an array cannot be allocated.
      OSError: if the file cannot be opened.
    """
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = dict(json.loads(arrays.pop(_HEADER_KEY).item()))
        except MemoryError as error:
            raise MemoryError(f"Cannot read {path}: {error}") from error
        except Exception as error:  # zipfile, zlib and NumPy's parser raise many exception types on a corrupt file.
            raise InputError(f"{path} is corrupt, or was not written by mlf-kelm-jax ({error}).") from error
    return arrays, header


def load_if_intact(path: Path | None) -> tuple[Arrays, dict[str, Any]] | None:
    """Like `load_arrays` for a cache file or checkpoint, but returns None if `path` is None, missing or corrupt."""
    if path is None or not path.exists():
        return None
    try:
        return load_arrays(path)
    except InputError as error:
        _logger.warning("%s Computing it again.", error)
        return None


def load_or_compute(path: Path | None, compute: Callable[[], Arrays]) -> Arrays:
    """Returns the arrays cached at `path`, or calls `compute` and caches its result there.

    The file name is the only cache key, so it should contain a `compute_fingerprint` of the inputs. With a `path` of
    None, nothing is cached.
    """
    if cached := load_if_intact(path):
        arrays, _ = cached
        return arrays
    arrays = compute()
    if path is not None:
        save_arrays(path, arrays)
    return arrays


def compute_fingerprint(*values: object) -> str:
    """Returns a hexadecimal digest of `values`: of the shape, dtype and content of arrays, and the `repr` of others."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(repr((value.shape, value.dtype.str)).encode())
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(repr(value).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]
