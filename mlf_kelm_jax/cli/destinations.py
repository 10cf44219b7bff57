"""The output paths of models and detectors. `_io.output_paths` has the overwrite policy."""

import functools
import itertools
import zipfile
from pathlib import Path
from typing import Any

from mlf_kelm_jax import countries, recognizer
from mlf_kelm_jax._io.output_paths import OutputKind, is_empty_file, validate_output_path
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.scenes import detector


def _has_array(path: Path, key: str) -> bool:
    """Returns whether `path` is an `.npz` file with an array named `key`."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{key}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


MODEL = OutputKind("model", functools.partial(_has_array, key="classifier/alpha"), pretrained_path=DEFAULT_MODEL_PATH)
DETECTOR = OutputKind(
    "detector", functools.partial(_has_array, key="params/stem/kernel"), pretrained_path=detector.DEFAULT_DETECTOR_PATH
)


def load_source_model(
    model_path: Path | None, output_path: Path | None, name_suffix: str, *, overwrite: bool
) -> tuple[recognizer.Recognizer, Path]:
    """Loads the model that `add` or `edit` starts from, and returns it with the validated path for the result.

    Args:
      model_path: the file of `--model` or `--country`, or None for the pretrained model.
      output_path: `--output`, or None for `model_path` with `name_suffix` appended to its stem.
      name_suffix: such as "added".
      overwrite: `--overwrite`.
    """
    if output_path is None:
        if model_path is None or model_path.parent == countries.DIRECTORY:
            raise InputError("--output is required without --model: it names the new model's file.")
        output_path = model_path.with_stem(f"{model_path.stem}-{name_suffix}")
    source_model = recognizer.load(model_path or DEFAULT_MODEL_PATH)
    if model_path and output_path.exists() and output_path.samefile(model_path):
        raise InputError(f"--output must be another file than --model, which is never modified, got {output_path}.")
    validate_output_path(output_path, MODEL, replace=overwrite)
    return source_model, output_path


def save_model(model: recognizer.Recognizer | detector.Detector, path: Path, *, overwrite: bool) -> None:
    """Saves a model or a detector. If `path` was created since its validation, saves to NAME-2 and raises."""
    save: Any = detector.save if isinstance(model, detector.Detector) else recognizer.save
    try:
        save(model, path, replace=overwrite or is_empty_file(path))
    except FileExistsError:
        numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        fallback_path = next(numbered_path for numbered_path in numbered_paths if not numbered_path.exists())
        save(model, fallback_path, replace=False)
        raise InputError(f"Another process created {path}, so this model was saved as {fallback_path}.") from None
