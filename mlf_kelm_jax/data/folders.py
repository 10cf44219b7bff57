"""Custom datasets: image files, class directories, a zip of them, a CSV table of labels, or scenes with boxes."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io import filesystem, npz, prefetch
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.filesystem import Directory, File, OnError, fail
from mlf_kelm_jax.data import _class_names, _grouping, _loading, _records, splits
from mlf_kelm_jax.data._formats import dispatch, name_tables
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat, Split
from mlf_kelm_jax.errors import InputError

__all__ = ["Entry", "dataset", "find", "listing", "load", "read", "stream"]

# The fraction of each class's groups that `dataset` holds out if the source has no test split.
_TEST_FRACTION = 0.2
_log = logging.getLogger(__name__)


def find(paths: Iterable[str | Path], on_error: OnError = fail, *, videos: bool = False) -> Iterator[Path]:
    """Yields each file of `paths`, and the images anywhere below each directory, in order of name.

    Args:
      paths: files and directories.
      on_error: called with the `InputError` of a directory that is unreadable or has no images. By default it raises.
      videos: whether to yield a directory's videos too.
    """
    suffixes = image_io.SUFFIXES | video_io.SUFFIXES if videos else image_io.SUFFIXES
    for path in map(Path, paths):
        if not path.is_dir():
            yield path
            continue
        matches = (
            Path(child)
            for child, is_directory in filesystem.walk(path.as_posix(), on_error)
            if not is_directory and filesystem.get_suffix(child) in suffixes
        )
        if (first_match := next(matches, None)) is None:
            on_error(InputError(f"{path} holds no images{' or videos' if videos else ''}."))
        else:
            yield from itertools.chain([first_match], matches)


def stream(
    paths: Iterable[Path], image_format: ImageFormat, on_error: OnError = fail
) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Decodes full images in batches, and prefetches the next batch on another thread.

    Args:
      paths: the image files.
      image_format: the size and the channels of the arrays.
      on_error: called with the `InputError` of each unreadable image. By default it raises.

    Yields:
      Up to 512 readable paths, and their (n, size, size, channels) uint8 images.
    """
    for batch_paths, images, _ in _loading.stream_full_images(paths, image_format, on_error):
        yield batch_paths, images


def listing(
    source: str | Path,
    on_error: OnError = fail,
    *,
    class_names: str | Path | bool | None = None,
    known: Sequence[str] = (),
    unnamed: bool = False,
) -> list[Entry[str]]:
    """Lists the labelled images of a source, without decoding them.

    Args:
      source: a directory or a zip with one subdirectory per class, or a CSV file of paths, labels and perhaps boxes.
        Boxes in YOLO, COCO, Pascal VOC, LabelMe, CVAT or GTSDB format are found in a directory or a zip, or named by
        their file.
      on_error: called with an `InputError` for images that are missing or have no label. By default it raises.
      class_names: the path of a table that gives each label a name. It takes the place of YOLO's `data.yaml` or
        `classes.txt`. With None or False, the labels are the names. With None, numbered classes beside such a
        table are an error.
      known: the class names of the model that the images are for. If they are numbers, a table whose labels could
        be either those names or the model's class indices is an error.
      unnamed: whether to keep the signs that `detect` exported as `_unknown`, which is not a class.

    Returns:
      An entry for each image, or for each box.

    Raises:
      InputError: the source cannot be read, or can be read in more than one way.

    Example:
      >>> import pathlib, tempfile
      >>> from PIL import Image
      >>> from mlf_kelm_jax.data import folders
      >>> with tempfile.TemporaryDirectory() as root:
      ...     pathlib.Path(root, "Stop").mkdir()
      ...     Image.new("RGB", (40, 40), "red").save(f"{root}/Stop/a.png")
      ...     [(entry.path.name, entry.label) for entry in folders.listing(root)]
      [('a.png', 'Stop')]
    """
    return read_listing(source, on_error, class_names=class_names, known=known, unnamed=unnamed).entries


def read_listing(
    source: str | Path,
    on_error: OnError = fail,
    *,
    class_names: str | Path | bool | None = None,
    known: Sequence[str] = (),
    unnamed: bool = False,
) -> Listing:
    """Returns the entries of `listing`, with the source's format, background images and ignored regions."""
    names_file = dispatch.open_file(Path(class_names).expanduser()) if isinstance(class_names, str | Path) else None
    opened_source = dispatch.open_source(Path(source).expanduser())
    source_listing = dispatch.read_source(opened_source, on_error, known=known, keep_class_indices=bool(names_file))
    if class_names is None:
        name_tables.check_no_unused_table(opened_source, source_listing.entries, known)
    entries = name_tables.rename_labels(source_listing.entries, names_file) if names_file else source_listing.entries
    return source_listing._replace(entries=entries if unnamed else _drop_unnamed(entries))


def read(
    entries: Iterable[Entry[str]], image_format: ImageFormat, on_error: OnError = fail
) -> Iterator[tuple[list[Entry[str]], np.ndarray]]:
    """Decodes entries in batches and crops them to their boxes. It prefetches the next batch on another thread.

    An image is decoded once however many boxes it has, so its entries come together.

    Args:
      entries: from `listing`.
      image_format: the size and the channels of the arrays. Unless its `crop` is set, a box gets a margin of 10%.
      on_error: called with the `InputError` of each unreadable image or invalid box. By default it raises.

    Yields:
      Up to 512 readable entries, and their (n, size, size, channels) uint8 images.
    """
    for batch in prefetch.prefetch_batches(_loading.read_samples(entries, image_format, on_error)):
        yield [sample.entry for sample in batch], np.array([sample.image for sample in batch])


def load(
    entries: Sequence[Entry[str]], image_format: ImageFormat, on_error: OnError = fail
) -> tuple[Split, tuple[str, ...]]:
    """Decodes entries into a split, in which near-duplicates share a group.

    Args:
      entries: from `listing`.
      image_format: the size and the channels of the arrays.
      on_error: called with the `InputError` of each unreadable image. By default it raises.

    Returns:
      The readable entries as a split, and its class names in natural order.

    Raises:
      InputError: no image can be read.

    Example:
      >>> import pathlib, tempfile
      >>> from mlf_kelm_jax.data import folders, synthetic
      >>> from mlf_kelm_jax.data.dataset import ImageFormat
      >>> with tempfile.TemporaryDirectory() as root:
      ...     for label, name in enumerate(["10", "2"]):
      ...         pathlib.Path(root, name).mkdir()
      ...         synthetic.draw(label).save(f"{root}/{name}/a.png")
      ...     split, class_names = folders.load(folders.listing(root), ImageFormat(32))
      >>> split.images.shape, class_names
      ((2, 32, 32, 1), ('2', '10'))
    """
    return load_with_entries(entries, image_format, on_error)[:2]


def load_with_entries(
    entries: Sequence[Entry[str]], image_format: ImageFormat, on_error: OnError
) -> tuple[Split, tuple[str, ...], list[Entry[str]]]:
    """Returns what `load` does, and the entry of each image."""
    readable_entries, image_batches, sizes = [], [], []
    with progress.make_bar(label="Reading", total=len(entries), unit="image") as progress_bar:
        for batch in prefetch.prefetch_batches(_loading.read_samples(entries, image_format, on_error)):
            readable_entries += [sample.entry for sample in batch]
            sizes += [sample.size for sample in batch]
            image_batches.append(np.array([sample.image for sample in batch]))
            progress_bar.update(len(batch))
    if not readable_entries:
        raise InputError(f"None of the {len(entries):,} images could be read.")
    images = np.concatenate(image_batches)
    class_names, labels = _class_names.encode_names([entry.label for entry in readable_entries])
    names_by_spelling = {entry.label: class_names[label] for entry, label in zip(readable_entries, labels, strict=True)}
    if merged := [f"{spelling} as {name}" for spelling, name in names_by_spelling.items() if spelling != name]:
        examples = _class_names.format_examples(merged)
        _log.warning("Note: names that differ only in spelling are one class: %s.", examples)
    groups = _grouping.compute_groups(images, labels, readable_entries)
    return Split(images, labels, groups, np.array(sizes, np.int32)), class_names, readable_entries


def dataset(source: str | Path, image_format: ImageFormat, *, seed: int, cache_dir: Path | None = None) -> Dataset:
    """Reads any source of `listing`, or a directory of such splits, as a training and a test split.

    Args:
      source: a directory, a zip or a table. Subdirectories or tables named like `train` and `test` are those splits.
        Otherwise a fifth of each class's groups is held out as the test split.
      image_format: the size and the channels of the arrays.
      seed: chooses the held-out groups.
      cache_dir: where decoded arrays are cached, if anywhere.

    Returns:
      The dataset. Its `notes` say where the test split came from.

    Raises:
      InputError: an image cannot be read, or the test split has a class that the training split lacks.
    """
    path = Path(source).expanduser()
    opened_source = dispatch.open_source(path)
    name = path.resolve().stem if path.is_file() else path.resolve().name
    split_sources = dispatch.find_splits(opened_source)
    if "train" not in split_sources:
        samples, class_names = _load_split([opened_source], image_format, cache_dir)
        test_mask = splits.hold_out(samples.labels, samples.groups, fraction=_TEST_FRACTION, seed=seed)
        note = f"The data has no test split, so a fifth of each class's groups was held out as one, with seed {seed}."
        return Dataset(name, samples.take(~test_mask), samples.take(test_mask), class_names, notes=(note,))

    train, class_names = _load_split(split_sources["train"], image_format, cache_dir)
    test, test_names = _load_split(split_sources.get("test") or split_sources["val"], image_format, cache_dir)
    all_names, train_labels_of_test_classes = _class_names.encode_names(test_names, known=class_names)
    if missing_names := all_names[len(class_names) :]:
        raise InputError(
            f"The test split of {path} has classes that the training split lacks: "
            f"{_class_names.format_examples(missing_names)}."
        )
    test = test._replace(labels=train_labels_of_test_classes[test.labels], groups=test.groups + train.groups.max() + 1)

    notes = []
    if "test" not in split_sources:
        notes.append("Scored on the validation split, since there is no test split.")
    elif "val" in split_sources:
        notes.append("The data's validation split is not used: validation holds out groups of the training split.")
    train_hashes = {hash(image.tobytes()) for image in train.images}
    if leaked_count := sum(hash(image.tobytes()) in train_hashes for image in test.images):
        notes.append(f"{leaked_count:,} of the {len(test.labels):,} test images are also in the training split.")
    return Dataset(name, train, test, class_names, notes=tuple(notes))


def _drop_unnamed(entries: list[Entry[str]]) -> list[Entry[str]]:
    named_entries = [entry for entry in entries if entry.label != _class_names.UNNAMED]
    if not named_entries:
        raise InputError(f"Every sign is still filed under {_class_names.UNNAMED}. Give them their classes first.")
    if skipped_count := len(entries) - len(named_entries):
        _log.warning(
            "Note: skipped the signs that are still filed under %s: %s.", _class_names.UNNAMED, f"{skipped_count:,}"
        )
    return named_entries


def _load_split(
    sources: Sequence[Directory | File], image_format: ImageFormat, cache_dir: Path | None
) -> tuple[Split, tuple[str, ...]]:
    """Reads `sources` as one split, through the cache, and returns it with its class names."""
    entries = _drop_unnamed([entry for source in sources for entry in dispatch.read_source(source, fail).entries])

    def compute_arrays() -> npz.Arrays:
        return load(entries, image_format)[0]._asdict()

    cache_key = _grouping.VERSION, _records.get_cache_key(entries)
    split = _records.load_cached_split(compute_arrays, image_format, cache_dir, cache_key)
    return split, _class_names.encode_names([entry.label for entry in entries])[0]
