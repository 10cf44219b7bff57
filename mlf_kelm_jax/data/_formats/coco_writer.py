"""Writes images and their boxes in COCO format, in the layout that CVAT imports."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from mlf_kelm_jax._io import atomic
from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.data._formats import output_files

# The JSON values of one image: "image" is its item in COCO's list and "annotations" are its boxes, all without ids.
ImageRecord = dict[str, Any]


def write_image(
    output_directory: Path,
    image: output_files.ExportedImage,
    boxes: Sequence[Box],
    labels: Sequence[int],
    scores: Sequence[float],
) -> ImageRecord:
    """Writes the image file, and returns its record for `write_annotations`."""
    file_name = image.save(output_directory / "images")
    annotations = [
        {
            "category_id": label + 1,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "segmentation": [],
            "iscrowd": 0,
            "score": score,
        }
        for (x1, y1, x2, y2), label, score in zip(boxes, labels, scores, strict=True)
    ]
    width, height = image.pixels.size
    return {"image": {"file_name": file_name, "width": width, "height": height}, "annotations": annotations}


def write_annotations(
    output_directory: Path, class_names: Sequence[str], read_records: Callable[[], Iterable[ImageRecord]]
) -> None:
    """Writes the JSON file in constant memory, with several passes over `read_records()`, unless that is empty."""
    if next(iter(read_records()), None) is None:
        return
    annotations = (
        {"image_id": image_id, **annotation}
        for image_id, record in enumerate(read_records(), 1)
        for annotation in record["annotations"]
    )
    with atomic.atomic_write(output_directory / "annotations" / "instances_default.json") as file:
        file.write(b'{"info": {}')
        _write_list(file, "images", (record["image"] for record in read_records()))
        _write_list(file, "annotations", annotations)
        _write_list(file, "categories", ({"name": name} for name in class_names))
        file.write(b"}\n")


def _write_list(file: BinaryIO, key: str, items: Iterable[dict[str, Any]]) -> None:
    """Writes one more member of a JSON object: a list with one item per line, whose ids count from 1."""
    file.write(f',\n"{key}": ['.encode())
    for item_id, item in enumerate(items, 1):
        file.write(f"{',' if item_id > 1 else ''}\n {json.dumps({'id': item_id, **item})}".encode())
    file.write(b"\n]")
