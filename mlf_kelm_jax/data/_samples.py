"""The synthetic images that `mlf-kelm samples` writes, as input for trying the other commands."""

from pathlib import Path

import numpy as np
from PIL import Image

from mlf_kelm_jax._io import atomic
from mlf_kelm_jax._io.output_paths import validate_output_directory
from mlf_kelm_jax.data import _synthetic_drive, _synthetic_street, synthetic

# The pretrained model knows all but "Parking", which therefore demonstrates the unknown flag.
_CLASS_NAMES = ("Give way", "No vehicles", "Parking", "Priority road")
# Images per class under signs/, the training data for trying `fit`.
_TRAINING_IMAGES_PER_CLASS = 10
# The quality of street.jpg. It affects the scores that the README shows for it.
_JPEG_QUALITY = 92


def write_samples(output_directory: Path) -> int:
    """Writes the samples to a new or empty `output_directory`, and returns the number of files."""
    validate_output_directory(output_directory)
    images = _draw_samples()
    for relative_path, image in images.items():
        with atomic.atomic_write(output_directory / relative_path, replace=False) as file:
            file_format = "JPEG" if relative_path.endswith(".jpg") else "PNG"
            image.save(file, file_format, quality=_JPEG_QUALITY, exif=image.info.get("exif", b""))
    return len(images)


def _draw_samples() -> dict[str, Image.Image]:
    """Returns each image by its relative path. The result is deterministic."""
    rng = np.random.default_rng(0)

    def render_sign(label: int) -> Image.Image:
        return next(synthetic.generate_track(label, rng))[0]

    images = {"street.jpg": _synthetic_street.draw_street()}
    for index, image in enumerate(_synthetic_drive.generate_photographs()):
        images[f"drive/{index:02}.jpg"] = image
    for class_name in _CLASS_NAMES:
        label = synthetic.CLASS_NAMES.index(class_name)
        stem = class_name.lower().replace(" ", "-")
        images[f"photos/{stem}.png"] = render_sign(label)
        images[f"drawings/{class_name}.png"] = synthetic.draw(label)
        for index in range(_TRAINING_IMAGES_PER_CLASS):
            images[f"signs/{class_name}/{stem}-{index}.png"] = render_sign(label)
    return images
