"""Finds and reads the tables of GTSRB, BelgiumTSC and LISA, whose copies differ in nesting, zipping and letter case."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mlf_kelm_jax._io import csv_table, filesystem
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.data._boxes import BoxAnnotation
from mlf_kelm_jax.data._records import Entry
from mlf_kelm_jax.errors import InputError

ROI_COLUMNS = ("Roi.X1", "Roi.Y1", "Roi.X2", "Roi.Y2")

# A dataset is looked for down to this many subdirectories, which bounds the time spent on a wrong path.
_MAX_SEARCH_DEPTH = 7
# A path that starts at a drive, the root or a parent directory was written on another machine.
_FOREIGN_PATH = re.compile(r"[A-Za-z]:/|/|\.\./")


class Tree:
    """A case-insensitive index of the files and directories below `root`. An archive counts as a directory."""

    def __init__(self, root: Path, files: list[File], directories: list[str]) -> None:
        self.root = root
        self.directories = directories
        self._files_by_path = {file.path.lower(): file for file in files}

    def find_files(self, pattern: str) -> list[File]:
        """Returns the files whose lower-case path ends in the regex `pattern`. Unpacked files hide archived ones."""
        search = re.compile(f"/(?:{pattern})$").search
        matches = [file for path, file in self._files_by_path.items() if search(path)]
        return sorted([file for file in matches if not file.archive] or matches, key=str)

    def find_file(self, pattern: str) -> File | None:
        """Returns the only match of `find_files`, or None."""
        matches = self.find_files(pattern)
        self.get_only_directory({file.directory.path for file in matches})
        return matches[0] if matches else None

    def get_only_directory(self, directories: set[str]) -> str | None:
        """Returns the one member of `directories`, or None. Several mean several copies of the dataset."""
        if len(directories) > 1:
            raise InputError(
                f"{self.root} holds more than one copy of the data: {' and '.join(sorted(directories))}. "
                "Name the directory of one of them."
            )
        return next(iter(directories), None)

    def get_file(self, directory: str, path: str, *, listed_in: File | None = None) -> File:
        """Returns the file at `path` below `directory`. Of another machine's path, the longest suffix counts."""
        path = path.replace("\\", "/").removeprefix("./")
        is_foreign = bool(_FOREIGN_PATH.match(path))
        parts = path.split("/") if is_foreign else [path]
        for start in range(len(parts)):
            if file := self._files_by_path.get("/".join((directory, *parts[start:])).lower()):
                return file
        missing_path = path if is_foreign else f"{directory}/{path}"
        raise InputError(f"{missing_path} is missing" + (f", but {listed_in} lists it." if listed_in else "."))


@contextlib.contextmanager
def open_tree(*roots: Path, archive_pattern: str) -> Iterator[Tree]:
    """Indexes directories, files and zip archives. The archives are closed when the context ends.

    Args:
      roots: where to look. Errors name the first.
      archive_pattern: a regex for the names of the archives to open within a directory.
    """
    file_paths: list[str] = []
    directories: list[str] = []
    archive_paths: list[str] = []
    for root in (root.expanduser().resolve() for root in roots):
        if not root.exists():
            raise InputError(f"{root} does not exist.")
        if root.is_file():
            (archive_paths if root.suffix.lower() == ".zip" else file_paths).append(root.as_posix())
            continue
        directories.append(root.as_posix())
        for path, is_directory in filesystem.walk(root.as_posix(), filesystem.ignore_error, _MAX_SEARCH_DEPTH):
            (directories if is_directory else file_paths).append(path)
    is_dataset_archive = re.compile(f"/(?:{archive_pattern})$", re.IGNORECASE).search
    archive_paths += [path for path in file_paths if path[-4:].lower() == ".zip" and is_dataset_archive(path)]
    if not file_paths and not archive_paths:
        raise InputError(f"{roots[0]} is empty: it holds no files.")

    files = [File(path) for path in file_paths]
    with contextlib.ExitStack() as stack:
        for path in archive_paths:
            archive_root = filesystem.open_zip(path)
            assert archive_root.archive
            stack.enter_context(archive_root.archive)
            members = archive_root.list_files()
            files += members
            directories += {member.directory.path for member in members}
        yield Tree(roots[0], files, directories)


def find_class_tables(tree: Tree, parent_pattern: str) -> list[File]:
    """Returns the GT-000CC.csv of every class directory 000CC/ in the directory that `parent_pattern` matches."""
    files = tree.find_files(rf"{parent_pattern}/\d{{5}}/[^/]+")
    parent = tree.get_only_directory({file.path.rsplit("/", 2)[0] for file in files})
    if parent is None:
        return []
    class_directories = filter(re.compile(re.escape(parent) + r"/\d{5}").fullmatch, tree.directories)
    return [tree.get_file(directory, f"GT-{directory[-5:]}.csv") for directory in sorted(class_directories)]


def read_entries(
    tree: Tree,
    table: File,
    *,
    class_count: int,
    image_directory: str | None = None,
    path_column: str = "Filename",
    corner_columns: Sequence[str] = ROI_COLUMNS,
) -> list[Entry[int]]:
    """Reads a table in GTSRB's columns, whose paths start at `image_directory` or else at the table.

    An image's group is its class and its name up to the last underscore, which identify a track or a pole.
    """
    entries = []
    image_directory = image_directory or table.directory.path
    for row in csv_table.read_table(table, path_column, "ClassId", *corner_columns).rows:
        label = row.parse_class_index("ClassId", class_count)
        file = tree.get_file(image_directory, row.get_text(path_column), listed_in=table)
        group = f"{label:05}/{file.name.rsplit('_', 1)[0]}"
        entries.append(Entry(file, label, group, parse_box(row, corner_columns, margin=None)))
    # Sorted, so that every layout and every order of rows trains the same model.
    return sorted(drop_duplicates(entries), key=lambda entry: entry.file.path.lower())


def parse_box(row: csv_table.Row, corner_columns: Sequence[str], *, margin: float | None) -> BoxAnnotation:
    """Returns the box in four integer columns: x1, y1, x2 and y2."""
    x1, y1, x2, y2 = map(row.parse_integer, corner_columns)
    return BoxAnnotation((x1, y1, x2, y2), margin=margin, origin=row.location)


def drop_duplicates(entries: Iterable[Entry[int]]) -> list[Entry[int]]:
    """Drops repeated entries. Raises if two entries for one image, or for one crop of it, differ."""
    entries_by_key: dict[tuple[File, BoxAnnotation | None], Entry[int]] = {}
    for entry in entries:
        is_crop = entry.box is not None and entry.box.margin is not None
        if entries_by_key.setdefault((entry.file, entry.box if is_crop else None), entry) != entry:
            raise InputError(f"{entry.file} is annotated twice, in different ways.")
    return list(entries_by_key.values())
