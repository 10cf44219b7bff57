"""Pairs images with their annotation files in the formats that have one file per image: YOLO, VOC and LabelMe.

An annotation file has its image's stem. It is beside the image, or at the same path with labels/ or annotations/
in place of images/.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._formats import paths
from mlf_kelm_jax.errors import InputError

# images/ or labels/ is looked for this many levels above a directory, as from images/train/camera/.
_MAX_MIRROR_DEPTH = 2
_log = logging.getLogger(__name__)


def list_mirrored_files(directory: Directory) -> list[File]:
    """Returns the annotation files in labels/train for images/train, and the images for the reverse."""
    ancestor, relative_path = directory, ""
    for _ in range(_MAX_MIRROR_DEPTH + 1):
        is_annotation_directory = bool(paths.ANNOTATION_DIRECTORY.fullmatch(ancestor.name))
        if is_annotation_directory or paths.IMAGE_DIRECTORY.fullmatch(ancestor.name):
            mirror_name = paths.IMAGE_DIRECTORY if is_annotation_directory else paths.ANNOTATION_DIRECTORY
            mirrors = [other for other in ancestor.parent.list_subdirectories() if mirror_name.fullmatch(other.name)]
            files = [file for mirror in mirrors for file in mirror.join(relative_path).list_files()]
            return [file for file in files if paths.is_image(file) == is_annotation_directory]
        ancestor, relative_path = ancestor.parent, f"{ancestor.name}/{relative_path}"
    return []


def find_annotation_files(files: Sequence[File], suffix: str, is_annotation: Callable[[File], bool]) -> list[File]:
    """Returns nothing unless one of `files` passes `is_annotation`, and then also the others that have an image.

    The others are empty, or are malformed and must be reported.
    """
    candidates = [file for file in files if filesystem.get_suffix(file.path) == suffix]
    if not any(map(is_annotation, candidates)):
        return []
    matches = match_images(candidates, list(filter(paths.is_image, files)))
    return [file for file in candidates if matches[file] or is_annotation(file)]


def match_images(annotation_files: Sequence[File], images: Sequence[File]) -> dict[File, list[File]]:
    """Returns the images that each annotation file could belong to."""

    @functools.cache
    def get_directory_key(directory_path: str) -> tuple[str, ...]:
        return tuple(
            part
            for part in filesystem.make_absolute(directory_path).parts
            if not paths.IMAGE_DIRECTORY.fullmatch(part) and not paths.ANNOTATION_DIRECTORY.fullmatch(part)
        )

    images_by_key = defaultdict(list)
    for image in images:
        images_by_key[get_directory_key(image.directory.path), paths.get_image_stem(image.name)].append(image)
    matches = {}
    for file in annotation_files:
        stem = file.name.rpartition(".")[0]  # a.jpg.xml leaves a.jpg.
        candidates = images_by_key.get((get_directory_key(file.directory.path), paths.get_image_stem(stem)), [])
        if len(candidates) > 1:
            candidates = [image for image in candidates if stem in (image.name, Path(image.name).stem)] or candidates
        matches[file] = candidates
    return matches


def list_dataset_images(matches: dict[File, list[File]], images: Sequence[File]) -> list[File]:
    """Returns those of `images` that share a directory with a matched image. Others, such as masks, are not data."""
    directories = {image.directory for candidates in matches.values() for image in candidates}
    return [image for image in images if image.directory in directories]


def pair_files(
    annotation_files: Sequence[File], images: Sequence[File], on_error: OnError
) -> tuple[dict[File, File], list[File]]:
    """Returns the image of each annotation file, and all images of the dataset.

    Raises:
      InputError: a file has two images, or no file has one. If only some have none, `on_error` gets one error.
    """
    matches = match_images(annotation_files, images)
    for file, candidates in matches.items():
        if len(candidates) > 1:
            raise InputError(f"{file} could be for {candidates[0]} or {candidates[1]}. Rename one of those images.")
    pairs = {file: candidates[0] for file, candidates in matches.items() if candidates}
    if orphans := [file for file in annotation_files if file not in pairs]:
        others = f" Nor do {len(orphans) - 1:,} more." if len(orphans) > 1 else ""
        error = InputError(
            f"{orphans[0]} has no image of its name, either beside it or in an images/ beside its labels/ or "
            f"annotations/.{others}"
        )
        if not pairs:
            raise error
        on_error(error)
    dataset_images = list_dataset_images(matches, images)
    if unpaired_count := len(set(dataset_images) - set(pairs.values())):
        _log.warning("Note: images with no annotation file count as scenes with no sign: %s.", f"{unpaired_count:,}")
    return pairs, dataset_images


def read_image_list(
    image_list: File, root: Directory, annotation_files: Sequence[File], files: Sequence[File], on_error: OnError
) -> list[File]:
    """Returns the images among the `files` of `root` that `image_list` names, with one path or stem per line."""
    all_images = list(filter(paths.is_image, files))
    index = paths.FileIndex(root, list_dataset_images(match_images(annotation_files, all_images), all_images))
    images, missing_paths = [], []
    for line_number, line in enumerate(image_list.read_text().splitlines(), 1):
        if not (path := line.strip()):
            continue
        if image := index.find_file(path, f"{image_list}, line {line_number}"):
            images.append(image)
        else:
            missing_paths.append(path)
    if missing_paths:
        examples = _class_names.format_examples(missing_paths)
        on_error(InputError(f"{image_list} lists images that cannot be found below {root}: {examples}."))
    return list(dict.fromkeys(images))
