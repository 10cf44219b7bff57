"""Decodes users' images, which may be large and EXIF-rotated, into arrays."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import prefetch
from mlf_kelm_jax._io.filesystem import File, OnError
from mlf_kelm_jax.data import _boxes
from mlf_kelm_jax.data._records import Entry
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

# A large JPEG is decoded at reduced size, which is faster, but at no less than this multiple of the array's size.
_MIN_OVERSAMPLING = 8
# A streamed image is reduced by an integer factor to no less than this size, which bounds the memory of a batch.
_MIN_REDUCED_SIZE = 96


class Sample(NamedTuple):
    """An entry, its array, and the longer side of the sign in decoded pixels."""

    entry: Entry[str]
    image: np.ndarray
    size: int


def decode_full_image(file: File, image_format: ImageFormat) -> Image.Image:
    """Returns an EXIF-oriented image. A large JPEG is reduced, but keeps several times the size of `image_format`."""
    return image_io.apply_orientation(_decode_file(file, _MIN_OVERSAMPLING * image_format.size))


def read_full_image(file: File, image_format: ImageFormat) -> np.ndarray:
    """Returns the array of a full image."""
    return _convert_to_array(decode_full_image(file, image_format), image_format, None, file)


def stream_full_images(
    paths: Iterable[Path], image_format: ImageFormat, on_error: OnError
) -> Iterator[tuple[list[Path], np.ndarray, list[Image.Image]]]:
    """Implements `folders.stream`, and also yields the decoded images, reduced if they are large."""

    def read_images() -> Iterator[tuple[Path, np.ndarray, Image.Image] | None]:
        for path in paths:
            file = File(str(path))
            try:
                image = decode_full_image(file, image_format)
                yield path, _convert_to_array(image, image_format, None, file), _reduce_image(image)
            except InputError as error:
                on_error(error)
                yield None

    for batch in prefetch.prefetch_batches(read_images()):
        batch_paths, arrays, images = zip(*batch, strict=True)
        yield list(batch_paths), np.array(arrays), list(images)


def _reduce_image(image: Image.Image) -> Image.Image:
    factors = max(image.width // _MIN_REDUCED_SIZE, 1), max(image.height // _MIN_REDUCED_SIZE, 1)
    return image if factors == (1, 1) else image_io.remove_alpha(image, "RGB").reduce(factors)


def read_samples(
    entries: Iterable[Entry[str]], image_format: ImageFormat, on_error: OnError
) -> Iterator[Sample | None]:
    """Yields each entry cropped to its box, image by image, so that every file is decoded once.

    It yields None for an unreadable file, so that a prefetching thread can be stopped within a run of them.
    """
    entries_by_file = defaultdict(list)
    for entry in entries:
        entries_by_file[entry.file].append(entry)
    for file, file_entries in entries_by_file.items():
        # Boxes refer to the full resolution.
        min_size = None if any(entry.box for entry in file_entries) else _MIN_OVERSAMPLING * image_format.size
        try:
            raw_image = _decode_file(file, min_size)
            oriented_image = image_io.apply_orientation(raw_image)
        except InputError as error:
            on_error(error)
            yield None
            continue
        for entry in file_entries:
            try:
                sample = _make_sample(entry, raw_image, oriented_image, image_format)
            except InputError as error:
                on_error(error)
            else:
                yield sample


def _make_sample(
    entry: Entry[str], raw_image: Image.Image, oriented_image: Image.Image, image_format: ImageFormat
) -> Sample:
    if not entry.box:
        return Sample(entry, _convert_to_array(oriented_image, image_format, None, entry.file), max(raw_image.size))
    x1, y1, x2, y2 = box = _boxes.resolve_box(entry.box, raw_image, oriented_image.size, entry.file)
    crop, box_in_crop = _boxes.crop_box(oriented_image, box, entry.box.margin)
    return Sample(entry, _convert_to_array(crop, image_format, box_in_crop, entry.file), max(x2 - x1, y2 - y1))


def _decode_file(file: File, min_size: int | None) -> Image.Image:
    source = io.BytesIO(file.read()) if file.archive or file.time is not None else Path(file.path)
    return image_io.read_image(source, file, min_size=min_size)


def _convert_to_array(
    image: Image.Image, image_format: ImageFormat, box: image_io.Box | None, file: File
) -> np.ndarray:
    try:
        return image_io.resize_to_format(image, image_format, box)
    except (ValueError, OSError, TypeError) as error:
        raise InputError(f"{file} cannot be converted from its mode {image.mode} ({error}).") from error
