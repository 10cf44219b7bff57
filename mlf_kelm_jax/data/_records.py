"""The records that readers return, and their conversion to a `Split` through the cache of decoded arrays."""

import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import npz
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.data import _boxes
from mlf_kelm_jax.data._boxes import BoxAnnotation
from mlf_kelm_jax.data.dataset import ImageFormat, Split

# Part of every cache key: increase it when decoding or `resize_to_format` gives other pixels.
_DECODER_VERSION = 2


class Entry[Label: (int, str)](NamedTuple):
    """A labelled image, or one labelled box in an image.

    Attributes:
      file: the image file, on disk or in a zip. `path` gives it as a `Path`.
      label: the class name or, in a dataset with numbered classes, the class index.
      group: a name shared by the images of one physical sign.
      box: the sign's box annotation, if it has one.
    """

    file: File
    label: Label
    group: str
    box: BoxAnnotation | None = None

    @property
    def path(self) -> Path:
        return Path(self.file.path)


class Listing(NamedTuple):
    """What a reader finds in a source.

    Attributes:
      entries: the labelled images or boxes.
      background_files: the images of a detection dataset that have no box.
      ignored_regions: the regions whose signs have no boxes of their own, each with its image.
      annotation_format: the name of the source's format.
    """

    entries: list[Entry[str]]
    background_files: Sequence[File] = ()
    ignored_regions: Sequence[tuple[File, BoxAnnotation]] = ()
    annotation_format: str = ""


class DecodedSample(NamedTuple):
    """A decoded image of one sign, with its class index, its group name and its box in that image."""

    image: Image.Image
    label: int
    group: str
    box: image_io.Box | None = None


def build_split(
    samples: Iterable[DecodedSample],
    count: int,
    image_format: ImageFormat,
    *,
    cache_dir: Path | None = None,
    source: object = None,
) -> Split:
    """Resizes `count` samples into a split. `source` is the cache key, and must change whenever the samples do."""

    def compute_arrays() -> npz.Arrays:
        images = np.empty((count, *image_format.shape), np.uint8)
        labels, sizes = np.empty((2, count), np.int32)
        group_names = []
        progress_bar = progress.make_bar(samples, "Decoding", total=count, unit="image")
        for index, (image, label, group_name, box) in enumerate(progress_bar):
            x1, y1, x2, y2 = box or (0, 0, *image.size)
            images[index] = image_io.resize_to_format(image, image_format, box)
            labels[index], sizes[index] = label, max(x2 - x1, y2 - y1)
            group_names.append(group_name)
        groups = np.unique(group_names, return_inverse=True)[1].astype(np.int32)
        return Split(images, labels, groups, sizes)._asdict()

    return load_cached_split(compute_arrays, image_format, cache_dir, source)


def load_cached_split(
    compute_arrays: Callable[[], npz.Arrays], image_format: ImageFormat, cache_dir: Path | None, source: object
) -> Split:
    """Returns the split from `cache_dir` if `source` is unchanged, and otherwise computes and stores it."""
    key = npz.compute_fingerprint(_DECODER_VERSION, Image.__version__, image_format, source)
    return Split(**npz.load_or_compute(cache_dir and Path(cache_dir) / f"images-{key}.npz", compute_arrays))


def get_cache_key(entries: Sequence[Entry[int]] | Sequence[Entry[str]]) -> list[tuple[object, ...]]:
    """Returns a value that changes whenever an entry or its file does."""
    return [(entry.file.get_cache_key(), entry.label, entry.group, entry.box) for entry in entries]


def decode_entries(entries: Sequence[Entry[int]], image_format: ImageFormat, cache_dir: Path | None = None) -> Split:
    """Decodes the entries of a published dataset, in order."""
    return build_split(
        map(decode_entry, entries), len(entries), image_format, cache_dir=cache_dir, source=get_cache_key(entries)
    )


def decode_entry(entry: Entry[int]) -> DecodedSample:
    """Decodes one entry of a published dataset, whose images have no EXIF orientation."""
    image = image_io.read_image(io.BytesIO(entry.file.read()), entry.file)
    if not entry.box:
        return DecodedSample(image, entry.label, entry.group)
    box = _boxes.resolve_box(entry.box, image, image.size, entry.file)
    crop, box_in_crop = _boxes.crop_box(image, box, entry.box.margin)
    return DecodedSample(crop, entry.label, entry.group, box_in_crop)
