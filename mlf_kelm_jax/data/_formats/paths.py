"""The conventional names of a dataset's directories, and the resolution of the image paths that a file lists."""

import functools
import logging
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.errors import InputError

IMAGE_DIRECTORY = re.compile(r"(jpeg)?images?|imgs?|pictures|photos|frames", re.IGNORECASE)
ANNOTATION_DIRECTORY = re.compile(r"labels?|annotations?|annots?|anns?|xmls?", re.IGNORECASE)
_SPLIT_NAME = re.compile(
    r"(?:gt.)?(?:final.)?(?:(train)(?:ing)?|(test)(?:ing)?|(val)(?:id(?:ation)?)?)"
    r"(?:.?(?:set|data|images|labels))?(?:[_-]?(?:19|20)\d\d)?",
    re.IGNORECASE,
)
_log = logging.getLogger(__name__)


def is_image(file: File) -> bool:
    return filesystem.get_suffix(file.path) in image_io.SUFFIXES


def fold_case(name: str) -> str:
    """Returns a key that ignores letter case and the decomposed accents of macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def get_image_stem(name: str) -> str:
    """Returns the case-folded `name`, without its extension if that is an image's."""
    return fold_case(name.rpartition(".")[0] if filesystem.get_suffix(name) in image_io.SUFFIXES else name)


@functools.lru_cache(maxsize=4096)
def parse_split_name(name: str) -> str | None:
    """Returns "train", "val" or "test" for a name such as Training, val2017 or test_set, and otherwise None."""
    match = _SPLIT_NAME.fullmatch(name)
    return match[match.lastindex or 0].lower() if match else None


def parse_file_split(file: File) -> str | None:
    """Returns the split that a word of the file's name states, as in instances_train2017.json."""
    return next(filter(None, map(parse_split_name, re.split(r"[\W_]", file.name))), None)


def find_image_root(annotation_file: File) -> Directory:
    """Returns the directory below which the images of a table or a COCO file are searched for.

    That is the file's directory or, from annotations/, the one above. If that directory or its images/ has a
    subdirectory that the file is named for, such as val2017/ for instances_val2017.json, it is that subdirectory.
    """
    root = annotation_file.directory
    if ANNOTATION_DIRECTORY.fullmatch(root.name) and not any(map(is_image, root.list_files())):
        root = root.parent
    subdirectories = root.list_subdirectories()
    for image_directory in [child for child in subdirectories if IMAGE_DIRECTORY.fullmatch(child.name)]:
        subdirectories.remove(image_directory)
        subdirectories += image_directory.list_subdirectories()
    subdirectories = [child for child in subdirectories if not ANNOTATION_DIRECTORY.fullmatch(child.name)]

    subset_name = fold_case(annotation_file.name).rpartition(".")[0].removeprefix("instances_")
    matches = [child for child in subdirectories if fold_case(child.name) == subset_name]
    if not matches and (split := parse_file_split(annotation_file)):
        matches = [child for child in subdirectories if parse_split_name(child.name) == split]
    return matches[0] if len(matches) == 1 else root


class FileIndex:
    """Finds files below `root` by the end of their paths, in any letter case, and images also by their stems."""

    def __init__(self, root: Directory, files: Iterable[File]) -> None:
        self._by_name: dict[str, list[tuple[list[str], File]]] = defaultdict(list)
        self._by_stem: dict[str, list[tuple[list[str], File]]] = defaultdict(list)
        for file in files:
            *directory_parts, name = map(fold_case, root.get_relative_parts(file))
            self._by_name[name].append((directory_parts, file))
            if is_image(file):
                self._by_stem[get_image_stem(name)].append((directory_parts, file))

    def find_file(self, path: str, location: str) -> File | None:
        """Returns the file whose path below the root is the longest suffix of `path`, or else ends with `path`.

        Raises:
          InputError: two files match equally well. The message starts with `location`.
        """
        *directory_parts, name = _split_path(path) or [""]
        matches = _match_suffixes(directory_parts, self._by_name.get(name, ()))
        matches = matches or _match_suffixes(directory_parts, self._by_stem.get(get_image_stem(name), ()))
        if len(matches) > 1:
            raise InputError(
                f"{location}: {path} could be {matches[0]} or {matches[1]}. Write each path relative to the file."
            )
        return matches[0] if matches else None


def resolve_image_paths(
    rows: Sequence[Row], column: str, on_error: OnError, *, base_column: str | None = None, allow_search: bool = True
) -> list[File | None]:
    """Returns the image of each row of one annotation file, or None if it is missing.

    A path is relative to the directory in `base_column`; or else to the annotation file; or else, with
    `allow_search`, it has one match in a `FileIndex` of `find_image_root`. Rows whose paths have the same directory
    use the first rule that finds any of them, so a missing image is not replaced by another of its name.

    Raises:
      InputError: a path is ambiguous, or no image is found. If only some are missing, `on_error` gets one error.
    """
    if not rows:
        return []
    annotation_file = rows[0].file
    paths = [row.get_text(column).replace("\\", "/").removeprefix("file://") for row in rows]
    row_bases = [row.cells[base_column] if base_column else "" for row in rows]
    default_base = next(filter(None, row_bases), "")  # For the rows that a user has added.
    indices_by_directory = defaultdict(list)
    for index, (base, path) in enumerate(zip(row_bases, paths, strict=True)):
        indices_by_directory[base or default_base, posixpath.dirname(path)].append(index)

    images: list[File | None] = [None] * len(rows)
    unresolved_indices = []
    for (base, directory_path), indices in indices_by_directory.items():
        bases = [Directory(base), annotation_file.directory] if base else [annotation_file.directory]
        for base_directory in bases:
            find_sibling = _make_directory_lookup(base_directory.join(directory_path))
            for index in indices:
                images[index] = find_sibling(posixpath.basename(paths[index]), rows[index].location)
            if any(images[index] for index in indices):
                break
        else:
            unresolved_indices += indices

    advice = "Its paths must be relative to its column `folder`, or else to the table."
    if allow_search and not all(images):
        root = find_image_root(annotation_file)
        advice = f"Paths must be relative to that file, or match the end of one path below {root}."
        matches = _search_images(root, [(rows[index], paths[index]) for index in unresolved_indices])
        for index, image in zip(unresolved_indices, matches, strict=True):
            images[index] = image

    missing_rows = [row for row, image in zip(rows, images, strict=True) if not image]
    if missing_rows:
        first = missing_rows[0]
        error = InputError(
            f"{annotation_file}: the images of {len(missing_rows):,} of its {len(rows):,} rows cannot be found, the "
            f"first being {first.cells[column]} ({first.unit} {first.position}). {advice}"
        )
        if len(missing_rows) == len(rows):
            raise error
        on_error(error)
    return images


def _split_path(path: str) -> list[str]:
    return [part for part in fold_case(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _match_suffixes(directory_parts: list[str], candidates: Iterable[tuple[list[str], File]]) -> list[File]:
    """Returns the deepest candidates whose directory ends `directory_parts`, or else all whose directory it ends."""
    shorter_by_depth, longer = defaultdict(list), []
    for candidate_parts, file in candidates:
        if all(a == b for a, b in zip(reversed(candidate_parts), reversed(directory_parts), strict=False)):
            if len(candidate_parts) <= len(directory_parts):
                shorter_by_depth[len(candidate_parts)].append(file)
            else:
                longer.append(file)
    return shorter_by_depth[max(shorter_by_depth)] if shorter_by_depth else longer


def _make_directory_lookup(directory: Directory) -> Callable[[str, str], File | None]:
    """Returns a function that finds a file in `directory` by name. It lists the directory only after a miss."""
    get_index = functools.cache(lambda: FileIndex(directory, directory.list_files(max_depth=0)))

    def find_sibling(name: str, location: str) -> File | None:
        path = f"{directory.path}/{name}"
        if not directory.archive and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
            return File(path.removeprefix("./"))
        file = get_index().find_file(name, location)
        return file and file._replace(path=file.path.removeprefix("./"))

    return find_sibling


def _search_images(root: Directory, rows_and_paths: Sequence[tuple[Row, str]]) -> list[File | None]:
    """Returns each path's match below `root`. Paths from different directories must not match the same file."""
    if not rows_and_paths:
        return []
    index = FileIndex(root, root.list_files())
    images = []
    first_paths: dict[File, str] = {}
    for row, path in rows_and_paths:
        images.append(image := index.find_file(path, row.location))
        if not image:
            continue
        if not first_paths:
            _log.info("Note: %s lists %s, which is read as %s, and likewise for the others.", row.file, path, image)
        first_path = first_paths.setdefault(image, path)
        if _split_path(first_path)[:-1] != _split_path(path)[:-1]:
            raise row.make_error(f"{first_path} and {path} both match only {image}; write paths relative to the file")
    return images
