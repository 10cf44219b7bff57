"""`mlf-kelm export`."""

import logging
from pathlib import Path

from mlf_kelm_jax import export, recognizer
from mlf_kelm_jax._base import device
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.scenes import detector as detectors

_log = logging.getLogger(__name__)


def run(
    report: folders.OnError, model: Path | None, detector: Path | None, no_detector: bool, output: Path, overwrite: bool
) -> None:
    """Exports the recogniser and, without `no_detector`, the detector. The other parameters are the command's flags."""
    loaded_model = recognizer.load(model or DEFAULT_MODEL_PATH)
    loaded_detector = None if no_detector else detectors.load(detector or detectors.DEFAULT_DETECTOR_PATH)
    device.require_compiler_memory()
    exported_files = export.save_with_detector(loaded_model, loaded_detector, output, overwrite=overwrite)

    if loaded_model.calibration is None:
        _log.warning("Note: this model is not calibrated, so its file has no probabilities or unknown. Fit it again.")
    for model_kind, path, byte_count in exported_files:
        printable_path = escape_controls(str(path))
        print(f"Saved the {model_kind} as {printable_path} ({byte_count / 1e6:.1f} MB), checked in ONNX Runtime.")
