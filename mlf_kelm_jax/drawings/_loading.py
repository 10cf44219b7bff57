"""Loads a directory of drawings as RGBA arrays with class labels."""

import contextlib
import logging
import queue
import re
import unicodedata
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.drawings import _segmentation, _svg
from mlf_kelm_jax.errors import InputError

_SVG_SUFFIXES = frozenset({".svg", ".svgz"})
# These vector formats are listed so that such a drawing is reported, not silently skipped.
_UNSUPPORTED_SUFFIXES = frozenset({".ai", ".cdr", ".dxf", ".emf", ".eps", ".pdf", ".wmf"})
_SUFFIXES = image_io.SUFFIXES | _SVG_SUFFIXES | _UNSUPPORTED_SUFFIXES
# Drawings that are read concurrently. Each thread that meets an SVG file uses a separate worker process.
_THREAD_COUNT = 2
_log = logging.getLogger(__name__)


class Drawings(NamedTuple):
    """Signs that are segmented from their drawings.

    Attributes:
      images: (n, 64, 64, 4) uint8 RGBA. Each sign is centred, keeps its aspect ratio and spans the width or the height.
      labels: (n,) indices into `class_names`.
      class_names: the name of each class.
      paths: the file of each drawing.
    """

    images: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    paths: tuple[Path, ...]


def load(folder: str | Path, on_error: filesystem.OnError = filesystem.fail) -> Drawings:
    """Reads drawings in SVG or any raster format.

    Args:
      folder: a directory with, for each class, a file `NAME.svg` or `NAME.png`, a subdirectory `NAME/` of such files,
        or both. A single file is one class.
      on_error: called with the `InputError` of each unusable file, which is then skipped. The default raises it.

    Returns:
      The drawings, with their classes in natural sort order.

    Raises:
      InputError: if there is no usable drawing.

    Example:
      >>> import pathlib, tempfile
      >>> from mlf_kelm_jax import drawings
      >>> with tempfile.TemporaryDirectory() as directory:
      ...     disc = '<svg viewBox="0 0 10 10"><circle cx="5" cy="5" r="4" fill="blue"/></svg>'
      ...     _ = pathlib.Path(directory, "disc.svg").write_text(disc)
      ...     templates = drawings.load(directory)
      >>> templates.class_names, templates.images.shape
      (('disc',), (1, 64, 64, 4))
    """
    root = Path(folder).expanduser()
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    paths = _list_drawings(root, on_error) if root.is_dir() else [root]
    if not paths:
        raise InputError(f"{root} holds no drawings. Expected NAME.svg, NAME.png or a directory NAME/ for each class.")
    images_by_path = _read_drawings(paths, on_error)
    if not images_by_path:
        raise InputError(f"No drawing in {root} could be used.")
    class_names, labels = _class_names.encode_names(_name_classes(list(images_by_path), root))
    return Drawings(np.stack(list(images_by_path.values())), labels, class_names, tuple(images_by_path))


def _list_drawings(root: Path, on_error: filesystem.OnError) -> list[Path]:
    """Returns the drawings below `root`, and logs each class directory that has none."""
    children = [(Path(path), is_directory) for path, is_directory in filesystem.walk(root.as_posix(), on_error)]
    paths = [path for path, is_directory in children if not is_directory and path.suffix.lower() in _SUFFIXES]
    class_keys = {_class_names.normalise_name(_get_class_name(path, root)) for path in paths}
    for path, is_directory in children:
        if is_directory and path.parent == root and _class_names.normalise_name(path.name) not in class_keys:
            _log.warning("Note: %s holds no drawings, so it is not a class.", path)
    return paths


def _read_drawings(paths: list[Path], on_error: filesystem.OnError) -> dict[Path, np.ndarray]:
    """Reads `paths` concurrently. Results and calls of `on_error` are in the order of `paths`."""
    idle_rasterisers: queue.SimpleQueue[_svg.Rasteriser] = queue.SimpleQueue()

    def read_with_idle_rasteriser(path: Path) -> np.ndarray:
        rasteriser = idle_rasterisers.get()
        try:
            return _read_drawing(path, rasteriser)
        finally:
            idle_rasterisers.put(rasteriser)

    images_by_path = {}
    with contextlib.ExitStack() as stack:
        for _ in range(_THREAD_COUNT):
            idle_rasterisers.put(stack.enter_context(_svg.Rasteriser()))
        executor = ThreadPoolExecutor(_THREAD_COUNT)
        stack.callback(executor.shutdown, cancel_futures=True)
        futures = {path: executor.submit(read_with_idle_rasteriser, path) for path in paths}
        for path, future in progress.make_bar(futures.items(), "Drawings"):
            try:
                images_by_path[path] = future.result()
            except InputError as error:
                on_error(error)
    return images_by_path


def _read_drawing(path: Path, rasteriser: _svg.Rasteriser) -> np.ndarray:
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path} has the unsupported format {path.suffix}. Export it as SVG or PNG.")
    if path.suffix.lower() in _SVG_SUFFIXES:
        image = rasteriser.rasterise(path)
    else:
        raw_image = image_io.read_image(path, path, min_size=_segmentation.MAX_WORKING_SIZE)
        image = image_io.apply_orientation(raw_image)
    return _segmentation.segment_sign(image, path)


def _name_classes(paths: list[Path], root: Path) -> list[str]:
    """Returns each drawing's class name. A sign whose name would be taken for another's gets a number, as "A1 (2)".

    A subdirectory joins the class of any spelling of its name. Two files are one class only if their formats differ
    and their names differ at most in letter case and the kind of separator, as `Give way.svg` and `give_way.png` do.
    """
    formats_by_name = defaultdict(set)
    for path in paths:
        if path.parent == root:
            formats_by_name[path.stem].add(path.suffix.lower())

    classes_by_key: dict[str, list[list[str]]] = defaultdict(list)
    class_names = {}
    for name in sorted(formats_by_name):
        classes = classes_by_key[_class_names.normalise_name(name)]
        for spellings in classes:
            has_other_format = all(formats_by_name[other].isdisjoint(formats_by_name[name]) for other in spellings)
            if has_other_format and _fold_separators(spellings[0]) == _fold_separators(name):
                spellings.append(name)
                break
        else:
            classes.append(spellings := [name])
        class_number = classes.index(spellings) + 1
        class_names[name] = name if class_number == 1 else f"{name} ({class_number})"
        if class_number > 1:
            _log.warning(
                "Note: %s and %s are two classes, and the second is named %s. To make them one, put both in one "
                "subdirectory.",
                classes[0][0],
                name,
                class_names[name],
            )
    return [class_names.get(name, name) for name in (_get_class_name(path, root) for path in paths)]


def _fold_separators(name: str) -> str:
    return re.sub(r"[\s_-]", " ", unicodedata.normalize("NFC", name).casefold())


def _get_class_name(path: Path, root: Path) -> str:
    parts = path.relative_to(root).parts
    return parts[0] if len(parts) > 1 else path.stem
