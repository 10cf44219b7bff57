"""Recognises annotation files that no reader supports, so that their images' directories are not taken for classes."""

import re
from collections.abc import Sequence

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.errors import InputError

# The first format whose pattern matches the start of a JSON file counts.
_MARKERS = {
    "Label Studio's JSON format": r'"(from_name|completed_by|rectanglelabels|polygonlabels|lead_time)"\s*:',
    "VGG Image Annotator's format": r'"(shape_attributes|_via_settings)"\s*:',
    "Supervisely's format": r'"classTitle"\s*:',
    "Datumaro's format": r'"label_id"\s*:|"dm_format_version"\s*:',
    "an unknown format": r'"(bbox(es)?|bndbox|box2d|bounding_?[bB]ox(es)?|polygon|xmin)"\s*:|"coordinates"\s*:\s*\{',
}
_GEOJSON_MARKER = re.compile(r'"type"\s*:\s*"Feature')
_MARKER_BYTES = 2**16


def check_no_annotation_file(files: Sequence[File]) -> None:
    """Raises `InputError` if one of `files` is JSON with annotations. Call it after the supported formats' markers."""
    for file in files:
        if filesystem.get_suffix(file.name) not in (".json", ".jsonl", ".ndjson"):
            continue
        text = file.read_text(_MARKER_BYTES)
        name = next((name for name, pattern in _MARKERS.items() if re.search(pattern, text)), None)
        if name and not _GEOJSON_MARKER.search(text):
            raise InputError(
                f"{file} has annotations in {name}, which is not read. Export them as COCO or YOLO, with the images. "
                "If the images are crops in one subdirectory per class, move that file away."
            )
