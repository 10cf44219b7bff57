"""Writes images and their boxes in Ultralytics' YOLO format, in the layout that CVAT imports."""

from collections.abc import Sequence
from pathlib import Path

from mlf_kelm_jax._io import atomic
from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.data._formats import output_files

_SUBSET = "train"


def write_image(
    output_directory: Path, image: output_files.ExportedImage, boxes: Sequence[Box], labels: Sequence[int]
) -> None:
    """Writes the label file and then the image, since an image without one would be read as having no sign."""
    width, height = image.pixels.size
    lines = []
    for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
        centre = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
        size = (x2 - x1) / width, (y2 - y1) / height
        lines.append(f"{label} {' '.join(f'{number:.6f}' for number in (*centre, *size))}\n")
    atomic.write_text(output_directory / "labels" / _SUBSET / f"{image.stem}.txt", "".join(lines))
    image.save(output_directory / "images" / _SUBSET)


def write_data_yaml(output_directory: Path, class_names: Sequence[str]) -> None:
    """Writes the class names, unless the file exists."""
    import yaml

    if not (path := output_directory / "data.yaml").exists():
        # Ultralytics requires "val". If it named the same images, CVAT would import each box twice.
        content = {"train": f"images/{_SUBSET}", "val": [], "names": dict(enumerate(class_names))}
        atomic.write_text(path, yaml.safe_dump(content, allow_unicode=True, sort_keys=False))
