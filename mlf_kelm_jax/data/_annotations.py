"""Full images with all their boxes, for training and evaluating a detector."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.filesystem import File, OnError
from mlf_kelm_jax.data import _boxes
from mlf_kelm_jax.data._boxes import BoxAnnotation
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.errors import InputError

# The number of images that `are_cropped` decodes.
_CROP_SAMPLE_SIZE = 16
# If at least this fraction of those images are crops of one sign, the data is not used for detection.
_MIN_CROP_FRACTION = 0.8


class AnnotatedImage(NamedTuple):
    """An image file with all its ground-truth boxes, as x1, y1, x2, y2 in pixels of the EXIF-oriented image.

    Attributes:
      file: the image, on disk or in a zip.
      boxes: (n, 4) boxes of the signs. A background image has none.
      labels: (n,) class names as loaded, or class indices once the caller has encoded them.
      ignored_boxes: (k, 4) regions, such as COCO's crowds, in which a detection is neither right nor wrong.
    """

    file: File
    boxes: np.ndarray
    labels: np.ndarray
    ignored_boxes: np.ndarray = np.empty((0, 4), int)

    def read_rgb_image(self) -> Image.Image:
        """Decodes the file as an EXIF-oriented RGB image."""
        return image_io.remove_alpha(image_io.apply_orientation(_read_raw_image(self.file)), "RGB")


def has_boxes(entries: Sequence[Entry[str]]) -> bool:
    """Returns whether every sign in the entries' images has a box. A video's table lists each in one frame only."""
    return all(entry.box and entry.file.time is None for entry in entries)


def are_cropped(entries: Sequence[Entry[str]]) -> bool:
    """Returns whether the images of readable `entries` are crops, as GTSRB's are: one box spans half of each axis."""
    entry_groups = list(_group_by_image(entries).values())
    sample = entry_groups[:: len(entry_groups) // _CROP_SAMPLE_SIZE + 1]

    def is_crop(image_entries: list[Entry[str]]) -> bool:
        annotated_image, raw_image = _load_image(image_entries[0].file, image_entries, ())
        box, *other_boxes = annotated_image.boxes
        return not other_boxes and bool((2 * (box[2:] - box[:2]) >= image_io.apply_orientation(raw_image).size).all())

    return bool(np.mean([is_crop(image_entries) for image_entries in sample]) >= _MIN_CROP_FRACTION)


def list_image_files(listing: Listing) -> list[File]:
    """Returns each image of `listing` once, with or without boxes, in order of absolute path."""
    files = [*listing.background_files, *(entry.file for entry in listing.entries)]
    files_by_path = {filesystem.make_absolute(file.path): file for file in files}
    return [files_by_path[path] for path in sorted(files_by_path)]


def load_annotated_images(
    listing: Listing, on_error: OnError = filesystem.fail
) -> Iterator[tuple[AnnotatedImage, Image.Image]]:
    """Decodes the images of `list_image_files` one at a time, and converts their boxes to pixels.

    Args:
      listing: from `folders.read_listing`, or `Listing(entries)`.
      on_error: called with the `InputError` of an unreadable image or an invalid box. That image is then skipped.

    Yields:
      Each annotated image, and its pixels as decoded, before the EXIF orientation is applied.
    """
    entries_by_path = _group_by_image(listing.entries)
    ignored_by_path = defaultdict(list)
    for file, annotation in listing.ignored_regions:
        ignored_by_path[filesystem.make_absolute(file.path)].append(annotation)
    for file in list_image_files(listing):
        path = filesystem.make_absolute(file.path)
        try:
            yield _load_image(file, entries_by_path.get(path, []), ignored_by_path[path])
        except InputError as error:
            on_error(error)


def _group_by_image(entries: Iterable[Entry[str]]) -> dict[Path, list[Entry[str]]]:
    entries_by_path = defaultdict(list)
    for entry in entries:
        entries_by_path[filesystem.make_absolute(entry.file.path)].append(entry)
    return entries_by_path


def _read_raw_image(file: File) -> Image.Image:
    return image_io.read_image(io.BytesIO(file.read()), file)


def _load_image(
    file: File, entries: Sequence[Entry[str]], ignored_regions: Sequence[BoxAnnotation]
) -> tuple[AnnotatedImage, Image.Image]:
    raw_image = _read_raw_image(file)
    oriented_size = image_io.apply_orientation(raw_image).size

    def resolve_boxes(annotations: Iterable[BoxAnnotation]) -> np.ndarray:
        boxes = [_boxes.resolve_box(annotation, raw_image, oriented_size, file) for annotation in annotations]
        return np.array(boxes, int).reshape(-1, 4)

    boxes = resolve_boxes(entry.box for entry in entries if entry.box)
    labels = np.array([entry.label for entry in entries if entry.box], str)
    return AnnotatedImage(file, boxes, labels, resolve_boxes(ignored_regions)), raw_image
