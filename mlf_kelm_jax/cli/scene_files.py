"""Passes the rows of `detect` to the writers that --coco, --yolo, --crops and --annotated select."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from PIL import Image

from mlf_kelm_jax import values
from mlf_kelm_jax.cli import output
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._formats import coco_writer, crop_writer, output_files, yolo_writer
from mlf_kelm_jax.data._formats.coco_writer import ImageRecord
from mlf_kelm_jax.data._formats.output_files import ExportedImage
from mlf_kelm_jax.scenes import _visualization


@dataclasses.dataclass(frozen=True)
class SceneWriter:
    """Writes to each output directory that is set. It has no state, so any process can write any image, even twice.

    Attributes:
      model_class_names: the model's classes. Signs that are flagged unknown get the extra class `_unknown`.
    """

    model_class_names: Sequence[str]
    coco: Path | None = None
    yolo: Path | None = None
    crops: Path | None = None
    annotated: Path | None = None

    @property
    def directories(self) -> list[Path]:
        return [directory for directory in (self.coco, self.yolo, self.crops, self.annotated) if directory]

    @property
    def _class_names(self) -> list[str]:
        return [*self.model_class_names, _class_names.UNNAMED]

    def write_image(
        self, path: Path, raw_image: Image.Image, stem: str, rows: Sequence[output.Row]
    ) -> list[ImageRecord]:
        """Writes every output of `raw_image`, as decoded from `path`, and returns what `write_labels` does."""
        if not self.directories:
            return []
        image = output_files.prepare_image(path, raw_image, stem)
        for number, row in enumerate(rows, 1):
            self.write_crop(image, row, number)
        if self.annotated:
            output_files.write_image(self.annotated / (image.stem + image.suffix), draw_rows(image.pixels, rows))
        return self.write_labels(image, rows)

    def write_crop(self, image: ExportedImage, row: output.Row, number: int) -> None:
        if self.crops:
            name = _class_names.UNNAMED if row["unknown"] else row["name"]
            crop_writer.write_crop(self.crops, image, output.get_box(row), name, number)

    def write_labels(self, image: ExportedImage, rows: Sequence[output.Row]) -> list[ImageRecord]:
        """Writes `image` with the boxes of `rows`. Returns its record for `write_coco_annotations`, or none."""
        rows = _split_at_seam(rows, image.pixels.width)
        boxes = list(map(output.get_box, rows))
        labels = [len(self.model_class_names) if row["unknown"] else row["label"] for row in rows]
        if self.yolo:
            yolo_writer.write_data_yaml(self.yolo, self._class_names)
            yolo_writer.write_image(self.yolo, image, boxes, labels)
        if not self.coco:
            return []
        return [coco_writer.write_image(self.coco, image, boxes, labels, [row["score"] for row in rows])]

    def write_coco_annotations(self, read_records: Callable[[], Iterable[ImageRecord]]) -> None:
        if self.coco:
            coco_writer.write_annotations(self.coco, self._class_names, read_records)


def _format_name(row: output.Row) -> str:
    """Returns the name of a row's class, followed by its value unless the name states it."""
    value = values.format_value(row.get("value"))
    return row["name"] if not value or value in row["name"].split() else f"{row['name']}: {value}"


def draw_rows(image: Image.Image, rows: Sequence[output.Row]) -> Image.Image:
    """Returns a copy of an RGB image with the box and the caption of each row."""
    detections = [
        _visualization.Detection(output.get_box(row), _format_name(row), row["confidence"], bool(row["unknown"]))
        for row in _split_at_seam(rows, image.width)
    ]
    return _visualization.draw_detections(image, detections)


def _split_at_seam(rows: Sequence[output.Row], image_width: int) -> list[output.Row]:
    """Replaces each box that wraps around a panorama's right edge by its two parts."""
    parts = []
    for row in rows:
        parts.append(row | {"x2": min(row["x2"], image_width)})
        if row["x2"] > image_width:
            parts.append(row | {"x1": 0, "x2": row["x2"] - image_width})
    return parts
