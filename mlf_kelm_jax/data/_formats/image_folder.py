"""torchvision's ImageFolder layout: each first-level subdirectory is a class, and each image is a crop of one sign."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data import _class_names, _grouping
from mlf_kelm_jax.data._formats import paths
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "ImageFolder"

_log = logging.getLogger(__name__)


def read_listing(directory: Directory, files: Sequence[File], on_error: OnError) -> Listing:
    """Labels each image among the `files` of `directory` with the name of its first-level subdirectory."""
    parts_by_image = {file: directory.get_relative_parts(file) for file in files if paths.is_image(file)}
    subdirectory_paths = {tuple(parts[:-1]) for parts in parts_by_image.values() if len(parts) > 1}
    if not subdirectory_paths:
        return Listing([])
    _check_first_level_is_classes(directory, subdirectory_paths)
    if unlabelled := [image for image, parts in parts_by_image.items() if len(parts) == 1]:
        others = f" Nor do {len(unlabelled) - 1:,} more." if len(unlabelled) > 1 else ""
        on_error(InputError(f"{unlabelled[0]} is in no class's subdirectory, so it has no label.{others}"))
    _log_layout(directory, files, subdirectory_paths)
    entries = [
        Entry(image, parts[0], _grouping.get_group_name(image, parts[0]))
        for image, parts in parts_by_image.items()
        if len(parts) > 1
    ]
    return Listing(entries, annotation_format=FORMAT)


def _check_first_level_is_classes(directory: Directory, subdirectory_paths: set[tuple[str, ...]]) -> None:
    """Raises if the classes could be further down. `subdirectory_paths` are the directories that contain images."""
    first_level = sorted({parts[0] for parts in subdirectory_paths})
    for name in first_level:
        is_only_class = len(first_level) == 1
        if (name,) not in subdirectory_paths and (is_only_class or paths.parse_split_name(name)):
            raise InputError(
                f"{directory.join(name)} has only subdirectories. If those are the classes, name that directory. "
                "If it is one class, put its images directly in it."
            )
        if name.lower() in ("images", "jpegimages") or (is_only_class and paths.IMAGE_DIRECTORY.fullmatch(name)):
            raise InputError(
                f"{directory.join(name)} is not a class, but its images have no annotations in CSV, YOLO, COCO, "
                "Pascal VOC, LabelMe, CVAT or GTSDB format. Export them in one of those, or name the annotation file."
            )

    parents_by_name = defaultdict(set)
    spellings = {}
    for parts in sorted(subdirectory_paths):
        if len(parts) > 1:
            key = _class_names.normalise_name(parts[1])
            parents_by_name[key].add(parts[0])
            spellings[key] = parts[1]
    if repeated_names := [spellings[key] for key, parents in parents_by_name.items() if len(parents) > 1]:
        raise InputError(
            f"In {directory}, the classes could be the first level ({_class_names.format_examples(first_level)}) or "
            f"the second, whose names repeat ({_class_names.format_examples(repeated_names)}). For the first, give the "
            "second-level directories distinct names. For the second, merge the first-level directories or name one. "
            "Or list the paths and labels in a CSV file."
        )


def _log_layout(directory: Directory, files: Sequence[File], subdirectory_paths: set[tuple[str, ...]]) -> None:
    """Logs the files that are not images, the subdirectories without images, and the classes with subdirectories."""
    suffix_counts = Counter(
        filesystem.get_suffix(file.name) or "no extension" for file in files if not paths.is_image(file)
    )
    if file_count := suffix_counts.total():
        examples = [f"{count:,} {suffix}" for suffix, count in suffix_counts.most_common()]
        skipped = "1 file that is not an image" if file_count == 1 else f"{file_count:,} files that are not images"
        _log.warning("Note: skipped %s in %s (%s).", skipped, directory, _class_names.format_examples(examples))
    class_names = {parts[0] for parts in subdirectory_paths}
    for subdirectory in directory.list_subdirectories():
        if subdirectory.name not in class_names:
            _log.warning("Note: %s has no images, so it is not a class.", subdirectory)
    if nested_classes := sorted({parts[0] for parts in subdirectory_paths if len(parts) > 1}):
        examples_text = _class_names.format_examples(nested_classes)
        _log.info("Note: each of these is one class, with all its subdirectories: %s.", examples_text)
