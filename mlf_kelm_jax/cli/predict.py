"""`mlf-kelm predict`."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlf_kelm_jax import recognizer, values
from mlf_kelm_jax._base import device, progress
from mlf_kelm_jax._io import contact_sheet as sheet_io
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.filesystem import OnError
from mlf_kelm_jax._io.output_paths import validate_output_path
from mlf_kelm_jax.cli import output
from mlf_kelm_jax.data import _loading, folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH

# An image with a lower confidence may be a full scene instead of a crop. Higher values run the detector more often.
_SCENE_CHECK_CONFIDENCE = 0.9
_logger = logging.getLogger(__name__)


def run(
    on_error: OnError, paths: list[Path], model: Path | None, format: str, top_k: int, contact_sheet: Path | None
) -> None:
    """Prints the predicted class of each image in `paths`."""
    loaded_model = recognizer.load(model or DEFAULT_MODEL_PATH)
    device.require_compiler_memory()
    if contact_sheet:
        validate_output_path(contact_sheet, sheet_io.OUTPUT_KIND)
    output.warn_if_uncalibrated(loaded_model)
    directory_column = output.make_directory_column(paths, format)
    write_rows = output.make_row_writer(format)

    sheet_predictions: list[tuple[np.ndarray, output.Row]] = []
    low_confidence_paths: list[Path] = []
    image_paths = _list_images(paths, contact_sheet, on_error)
    with progress.make_bar(label="Labelling", unit="image") as bar:
        for batch_paths, images, crops in _loading.stream_full_images(image_paths, loaded_model.image_format, on_error):
            results, numbers = values.read_crops(loaded_model, crops, recognizer.recognize(loaded_model, images))
            rows = output.make_prediction_rows(batch_paths, results, loaded_model, top_k)
            bar.clear()
            write_rows(output.add_values([row | directory_column for row in rows], numbers))
            bar.update(len(rows))
            for path, image, row in zip(batch_paths, images, rows, strict=True):
                if len(sheet_predictions) < sheet_io.MAX_IMAGE_COUNT:
                    sheet_predictions.append((image, row))
                if row["confidence"] is None or row["confidence"] < _SCENE_CHECK_CONFIDENCE:
                    low_confidence_paths.append(path)

    if low_confidence_paths:
        _warn_if_scene(loaded_model, low_confidence_paths)
    if contact_sheet and sheet_predictions:
        sheet_io.save_predictions(sheet_predictions, contact_sheet)


def _list_images(paths: list[Path], sheet_path: Path | None, on_error: OnError) -> Iterator[Path]:
    """Returns the images in `paths`, except an earlier contact sheet. Each video is reported to `on_error`."""
    video_paths = [path for path in paths if video_io.is_video(path) and not path.is_dir()]
    for path in video_paths:
        on_error(InputError(f"{path} is a video. To detect and classify the signs in it, use mlf-kelm detect."))
    image_paths = folders.find((path for path in paths if path not in video_paths), on_error)
    if sheet_path is None or not sheet_path.exists():
        return image_paths
    return (path for path in image_paths if path.name != sheet_path.name or path.resolve() != sheet_path.resolve())


def _warn_if_scene(model: recognizer.Recognizer, paths: list[Path]) -> None:
    from mlf_kelm_jax.scenes import _scene_check  # Imported here because most runs do not need the detector.

    if scene_path := _scene_check.find_full_scene(model, paths):
        _logger.warning(
            "Note: %s is a whole scene, and predict only classifies images that are cropped to one sign. "
            "To detect and classify the signs in it, use mlf-kelm detect.",
            scene_path,
        )
