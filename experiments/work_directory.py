"""An experiment's work directory: locked by one command at a time, and holding the output files of one run.

The manifest, `run-files.json`, records the run's settings and the SHA-256 of each file that it wrote. A file is deleted
or replaced only if its content matches the manifest, so users' files and edits are never lost.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import jax
import numpy as np

import mlf_kelm_jax
from mlf_kelm_jax._io import atomic, npz
from mlf_kelm_jax._io.output_paths import validate_output_path
from mlf_kelm_jax.errors import InputError

if TYPE_CHECKING:
    from experiments.pipeline import Run

# The exact model, and the compressed one that a run with Nyström centres also saves.
MODEL_FILE_NAMES = ("model.npz", "compact.npz")

_MANIFEST_NAME = "run-files.json"
_LOCK_NAME = ".run.lock"
_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def acquire_lock(directory: Path) -> Iterator[None]:
    """Creates `directory` if it is missing, and holds an exclusive lock on it until the context or the process ends.

    Raises:
      InputError: if another command holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    file_lock = filelock.FileLock(directory / _LOCK_NAME, blocking=False)
    try:
        file_lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is using {directory}. Wait for it, or use another --workdir.") from None
    try:
        yield
    finally:
        file_lock.release()


class Outputs:
    """Writes a run's files to its locked work directory, and deletes an earlier run's once the first is complete.

    Create it before training, so that a conflict with an existing model is reported early.

    Args:
      run: provides the directory, the settings and `--overwrite`.
      saves_model: whether the run will write model files.

    Attributes:
      directory: the work directory.
      models: the names of the model files that the run writes.

    Raises:
      InputError: if the run would delete or replace a model without `--overwrite`.
    """

    def __init__(self, run: "Run", *, saves_model: bool = True) -> None:
        self.directory = run.config.workdir
        self.models: tuple[str, ...] = ()
        if saves_model:
            self.models = MODEL_FILE_NAMES if run.config.recipe.centres else MODEL_FILE_NAMES[:1]
        self._run = run
        self._settings = _collect_settings(run)

        manifest = _read_json_object(self.directory / _MANIFEST_NAME)
        self._recorded_settings = manifest.get("settings", {})
        self._recorded_fingerprint = manifest.get("fingerprint")
        # The digest of each file in the manifest that has not been modified since.
        self._digests: dict[str, str] = {}
        for name, recorded_digests in manifest.get("files", {}).items():
            is_inside_directory = Path(name).name == name
            if is_inside_directory and (digest := _hash_file(self.directory / name)) and digest in recorded_digests:
                self._digests[name] = digest
        self._check_existing_models()

    def has_file(self, name: str) -> bool:
        """Returns whether the file `name` is unmodified, and from this run or an earlier one of the same model."""
        return self._is_same_run() and name in self._digests

    def read_json(self, name: str) -> dict[str, Any]:
        """Returns the content of the file `name` if `has_file(name)`, and otherwise an empty dict."""
        return _read_json_object(self.directory / name) if self.has_file(name) else {}

    def write_json(self, name: str, value: Any) -> None:
        """Writes `value` as the JSON file `name`."""
        with self.stage_file(name) as path:
            atomic.write_json(path, value)

    @contextlib.contextmanager
    def stage_file(self, name: str) -> Iterator[Path]:
        """Yields a staging path to write to, and then records that file in the manifest and renames it to `name`."""
        target_path = self.directory / name
        staging_path = self.directory / f".new-{name}"
        validate_output_path(target_path)
        try:
            yield staging_path
            if not self._is_same_run():
                self._remove_previous_run()
            self._back_up_if_unrecorded(target_path)
            digest = _hash_file(staging_path)
            self._write_manifest(name, digest)
            staging_path.replace(target_path)
            self._digests[name] = digest
        except OSError as error:
            if error.filename == str(staging_path):
                error.filename = str(target_path)
            raise
        finally:
            staging_path.unlink(missing_ok=True)

    def _write_manifest(self, name: str, new_digest: str) -> None:
        """Lists both the current and the new digest of `name`, so that a kill around the rename leaves it recorded."""
        files = {file_name: [digest] for file_name, digest in self._digests.items()}
        files.setdefault(name, []).append(new_digest)
        manifest = {"settings": self._settings, "fingerprint": self._run.fingerprint, "files": files}
        atomic.write_json(self.directory / _MANIFEST_NAME, manifest)

    def _check_existing_models(self) -> None:
        changed_settings = [key for key, value in self._settings.items() if self._recorded_settings.get(key) != value]
        for name in MODEL_FILE_NAMES:
            if name in self._digests and changed_settings:
                self._validate_model_path(name, f"was made with other settings ({', '.join(changed_settings)})")
            elif name not in self._digests and name in self.models:
                self._validate_model_path(name, "is not a file that a run wrote here, or has changed since")

    def _validate_model_path(self, name: str, conflict: str) -> None:
        """Raises an error that states `conflict` if the model file `name` exists and may not be replaced."""
        path = self.directory / name
        try:
            validate_output_path(path, replace=self._run.config.overwrite)
        except FileExistsError:
            raise InputError(f"{path} {conflict}. Use another --workdir, or add --overwrite to replace it.") from None

    def _is_same_run(self) -> bool:
        return self._recorded_settings == self._settings and self._recorded_fingerprint == self._run.fingerprint

    def _matches_manifest(self, path: Path) -> bool:
        # The file is hashed again, since it may have been modified during training.
        return self._digests.get(path.name) == _hash_file(path)

    def _remove_previous_run(self) -> None:
        for name in self._digests:
            if name in MODEL_FILE_NAMES and name not in self.models:
                self._validate_model_path(name, "has other weights than this run's")
        for name in self._digests:
            if self._matches_manifest(self.directory / name):
                (self.directory / name).unlink()
        self._digests = {}
        self._recorded_settings = self._settings
        self._recorded_fingerprint = self._run.fingerprint

    def _back_up_if_unrecorded(self, path: Path) -> None:
        """Renames a file that no run wrote to NAME.kept-DIGEST, unless it is a model that `--overwrite` replaces."""
        is_overwritten_model = path.name in MODEL_FILE_NAMES and self._run.config.overwrite
        if path.is_file() and not is_overwritten_model and not self._matches_manifest(path):
            backup_path = path.replace(path.with_stem(f"{path.stem}.kept-{_hash_file(path)[:8]}"))
            _logger.warning("Note: %s is not as a run wrote it, so it is kept as %s.", path, backup_path.name)


def _collect_settings(run: "Run") -> dict[str, str]:
    """Returns the `repr` of every setting that determines the model and its scores, and is known before training."""
    config, dataset = run.config, run.dataset
    settings = {
        "release": mlf_kelm_jax.__version__,
        "data": npz.compute_fingerprint(*dataset.train, *dataset.test, dataset.class_names),
        "architecture": type(config.network).__name__,
        "validation_fraction": config.validation_fraction,
        "validation_seed": config.validation_seed,
        "mirror": run.mirrored is not None,
    }
    if run.designs:
        settings["catalogue"] = run.catalogue_fingerprint
    if run.start:
        settings["start"] = npz.compute_fingerprint(*map(np.asarray, jax.tree.leaves(run.start)))
    for section in config.image_format, config.network, config.training, config.recipe:
        settings |= {field.name: getattr(section, field.name) for field in dataclasses.fields(section) if field.repr}
    return {name: repr(value) for name, value in settings.items()}


def _read_json_object(path: Path) -> dict[str, Any]:
    """Returns the JSON object in `path`, or an empty dict if the file is missing or holds anything else."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def _hash_file(path: Path) -> str:
    """Returns the hexadecimal SHA-256 of a file, or "" if `path` is not a regular file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
