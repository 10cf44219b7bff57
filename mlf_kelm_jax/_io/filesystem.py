"""Files and directories with one interface, whether they are on disk or in a zip archive."""

import io
import math
import os
import posixpath
import weakref
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax.errors import InputError

OnError = Callable[[InputError], None]

# Hidden files, and the metadata directories of macOS and Synology.
_IGNORED_PREFIXES = (".", "__MACOSX", "@eaDir")
# For each directory of an archive, its children's names and member names. A subdirectory has no member name.
_ArchiveTree = dict[str, dict[str, str | None]]
_archive_trees = weakref.WeakKeyDictionary[zipfile.ZipFile, _ArchiveTree]()


def fail(error: InputError) -> None:
    """The default `on_error` callback, which raises `error`."""
    raise error


def ignore_error(error: InputError) -> None:
    """An `on_error` callback that discards `error`."""


class File(NamedTuple):
    """A file on disk or in a zip archive.

    Attributes:
      path: its path, with forward slashes. An archive counts as a directory.
      archive: the open archive that contains it, if any.
      member: its name in `archive`.
      time: for a video, the time of one frame in seconds. The file then reads as that frame's image.
      stream: the index of that frame's video stream, which is optional if there is only one.
    """

    path: str
    archive: zipfile.ZipFile | None = None
    member: str = ""
    time: float | None = None
    stream: int | None = None

    def __str__(self) -> str:
        if self.time is None:
            return self.path
        return f"{self.path} at {self.time:.3f} s" + (f" of stream {self.stream}" if self.stream else "")

    @property
    def directory(self) -> "Directory":
        directory_path, slash, _ = self.path.rpartition("/")
        return Directory(directory_path or slash or ".", self.archive)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read(self, max_bytes: int = -1) -> bytes:
        if self.time is not None:
            buffer = io.BytesIO()
            video_io.read_frame_at(self.path, self.time, self.stream).save(buffer, "BMP")
            return buffer.getvalue()
        try:
            with self.archive.open(self.member) if self.archive else Path(self.path).open("rb") as stream:
                return stream.read(max_bytes)
        except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:  # RuntimeError: it has a password.
            raise InputError(f"Cannot read {self}: {error}") from error

    def read_text(self, max_bytes: int = -1) -> str:
        return self.read(max_bytes).decode("utf-8-sig", errors="replace")

    def get_cache_key(self) -> tuple[object, ...]:
        """Returns metadata that changes whenever the content does, without reading the content."""
        if self.archive:
            member = self.archive.getinfo(self.member)
            return self.path, member.file_size, member.CRC
        try:
            status = os.stat(self.path)  # noqa: PTH116 (twice as fast over 50,000 files)
        except OSError as error:
            raise InputError(f"Cannot read {self}: {error}") from error
        return str(self), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Directory(NamedTuple):
    """A directory on disk or in a zip `archive`. One that does not exist is empty."""

    path: str
    archive: zipfile.ZipFile | None = None

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return make_absolute(self.path).name

    @property
    def parent(self) -> "Directory":
        """The directory above. For a symbolic link, that is the one that contains the link."""
        return self._with_path(posixpath.normpath(f"{self.path}/.."))

    def join(self, path: str) -> "Directory":
        """Returns the directory at `path`, which is absolute or relative to this one."""
        return self._with_path(Path(self.path, path).as_posix())

    def get_relative_parts(self, file: File) -> list[str]:
        """Returns the path components from this directory to a `file` from its `list_files`."""
        return file.path[len(self.path.removesuffix("/")) + 1 :].split("/")

    def list_files(self, max_depth: float = math.inf, on_error: OnError = ignore_error) -> list[File]:
        """Returns the files down to `max_depth` subdirectories below this one, in the order of `walk`."""
        if not self.archive:
            return [File(path) for path, is_directory in walk(self.path, on_error, max_depth) if not is_directory]
        files = []
        for name, member in self._list_archive_children().items():
            if member is not None:
                files.append(File(f"{self.path}/{name}", self.archive, member))
            elif max_depth > 0:
                files += self.join(name).list_files(max_depth - 1)
        return files

    def list_subdirectories(self) -> list["Directory"]:
        if self.archive:
            return [self.join(name) for name, member in self._list_archive_children().items() if member is None]
        return [self.join(child.name) for child in _scan_directory(self.path, ignore_error) if _is_directory(child)]

    def _with_path(self, path: str) -> "Directory":
        is_in_archive = self.archive and make_absolute(path).is_relative_to(make_absolute(str(self.archive.filename)))
        return Directory(path, self.archive if is_in_archive else None)

    def _list_archive_children(self) -> dict[str, str | None]:
        assert self.archive
        if self.archive not in _archive_trees:
            _archive_trees[self.archive] = _build_archive_tree(self.archive)
        relative_parts = make_absolute(self.path).relative_to(make_absolute(str(self.archive.filename))).parts
        return _archive_trees[self.archive].get("/".join(relative_parts), {})


def get_suffix(name: str) -> str:
    """Returns the extension of `name` in lower case, with its dot."""
    _, dot, extension = name.rpartition(".")
    return dot + extension.lower() if dot else ""


def make_absolute(path: str) -> Path:
    """Returns an absolute path without resolving symbolic links, since images/ is often a link beside labels/."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def walk(directory: str, on_error: OnError, depth: float = math.inf) -> Iterator[tuple[str, bool]]:
    """Yields each path down to `depth` subdirectories below `directory`, and whether it is a directory.

    Paths come in order of name, without hidden files. Symbolic links are followed unless they lead to an ancestor.
    """

    def walk_subtree(parent: str, real_ancestors: tuple[Path, ...]) -> Iterator[tuple[str, bool]]:
        for child in _scan_directory(parent, on_error):
            path = f"{parent.removesuffix('/')}/{child.name}"
            if not _is_directory(child):
                yield path, False
                continue
            real_path = Path(path).resolve() if child.is_symlink() else real_ancestors[-1] / child.name
            is_cycle = any(ancestor.is_relative_to(real_path) for ancestor in real_ancestors)
            if len(real_ancestors) <= depth and not is_cycle:
                yield path, True
                yield from walk_subtree(path, (*real_ancestors, real_path))

    return walk_subtree(directory, (Path(directory).resolve(),))


def open_zip(path: str) -> Directory:
    """Returns the root of an archive, which stays open until it is closed or nothing refers to it."""
    try:
        return Directory(path, zipfile.ZipFile(path, metadata_encoding="utf-8"))
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged or incomplete ({error}). Download it again.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The file names in {path} are not UTF-8. Unpack it, and name the directory.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _scan_directory(directory: str, on_error: OnError) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as children:
            visible_children = [child for child in children if not child.name.startswith(_IGNORED_PREFIXES)]
    except OSError as error:
        on_error(InputError(f"Cannot read {directory}: {error.strerror}."))
        return []
    return sorted(visible_children, key=lambda child: child.name)


def _is_directory(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # A symbolic link to itself.
        return False


def _build_archive_tree(archive: zipfile.ZipFile) -> _ArchiveTree:
    tree: _ArchiveTree = defaultdict(dict)
    for member in archive.namelist():
        # Some Windows programs write backslashes.
        parts = [part for part in member.replace("\\", "/").split("/") if part not in ("", ".")]
        if member.endswith(("/", "\\")) or any(part.startswith(_IGNORED_PREFIXES) for part in parts):
            continue
        for depth, name in enumerate(parts):
            tree["/".join(parts[:depth])][name] = member if depth == len(parts) - 1 else None
    return {directory: dict(sorted(children.items())) for directory, children in tree.items()}
