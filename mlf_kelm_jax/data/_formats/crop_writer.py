"""Writes cropped signs in the ImageFolder layout."""

from pathlib import Path

from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.data import _boxes
from mlf_kelm_jax.data._formats import output_files


def write_crop(output_directory: Path, image: output_files.ExportedImage, box: Box, name: str, number: int) -> None:
    """Writes `box`, with its margin, in the subdirectory of the class `name`. `number` is unique within `image`."""
    crop, _ = _boxes.crop_box(image.pixels, box)
    output_files.write_image(
        output_directory / output_files.sanitise_file_name(name) / f"{image.stem}-{number}.png", crop
    )
