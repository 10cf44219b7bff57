"""Opens what `--data_dir` names, identifies its annotation format and calls that format's reader.

A file's format follows from its extension. A directory's follows from one marker per format, which each format's
module defines. Markers of two formats are an error, and a directory with none is read as one subdirectory per class.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.csv_table import MissingColumnError
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data._formats import (
    coco,
    csv_labels,
    cvat,
    gtsdb,
    image_folder,
    labelme,
    paths,
    sidecars,
    split_layouts,
    unsupported,
    voc,
    yolo,
)
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

_ACCEPTED_INPUTS = (
    "Expected a directory or a .zip with one subdirectory per class, a .csv or .tsv table of paths and labels, or "
    "boxes in YOLO, COCO, Pascal VOC, LabelMe, CVAT or GTSDB format."
)
_ANNOTATION_SUFFIXES = (*csv_labels.SUFFIXES, ".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels")
_log = logging.getLogger(__name__)


def open_source(path: Path) -> Directory | File:
    """Opens a directory, a zip, an annotation file, or a path inside a zip such as data.zip/train."""
    if path.is_dir():
        return Directory(path.as_posix())
    if not path.exists():
        return _open_zip_member(path)
    if path.suffix.lower() == ".zip":
        return _skip_wrapper_directories(filesystem.open_zip(path.as_posix()))
    if path.suffix.lower() not in _ANNOTATION_SUFFIXES:
        raise InputError(
            f"{path} is not a supported input. {_ACCEPTED_INPUTS} Save a spreadsheet as CSV UTF-8, and unpack any "
            "other archive."
        )
    return File(path.as_posix())


def open_file(path: Path) -> File:
    """Opens a file as `open_source` does, but raises `InputError` for a directory or a zip."""
    file = open_source(path)
    if not isinstance(file, File):
        raise InputError(f"Expected a file, but {path} is a directory or a zip.")
    return file


def find_splits(source: Directory | File) -> split_layouts.Splits:
    """Returns the sources of each split, or nothing if `source` is not divided into splits."""
    if isinstance(source, File):
        return find_splits(source.directory) if _is_names_file(source) else {}
    return split_layouts.find_splits(source, source.list_files())


def read_source(
    source: Directory | File, on_error: OnError, *, known: Sequence[str] = (), keep_class_indices: bool = False
) -> Listing:
    """Reads one split.

    Args:
      source: from `open_source` or `find_splits`.
      on_error: called with the `InputError` of images that are missing or unlabelled, and of boxes with no area.
      known: the class names of the model that the data is for.
      keep_class_indices: whether YOLO's and GTSDB's class indices stay the labels, because the caller names them.

    Raises:
      InputError: the source has no labelled image, has several splits, or can be read in two ways.
    """
    reader = _SourceReader(on_error, known, keep_class_indices)
    listing = reader.read_file(source) if isinstance(source, File) else reader.read_directory(source)
    if not listing.entries:
        if listing.annotation_format:
            raise InputError(f"{source} is in {listing.annotation_format} format, but has no labelled images or boxes.")
        raise InputError(f"{source} has no labelled images. {_ACCEPTED_INPUTS}")
    return listing


class _SourceReader:
    """Calls a format's reader with the options of `read_source`."""

    def __init__(self, on_error: OnError, known: Sequence[str], keep_class_indices: bool) -> None:
        self._on_error = on_error
        self._known = known
        self._keep_class_indices = keep_class_indices

    def read_file(self, file: File) -> Listing:
        suffix = filesystem.get_suffix(file.name)
        if _is_names_file(file):
            return self.read_directory(file.directory, names_file=file)
        if suffix == ".json":
            if not coco.has_lists(file):
                if labelme.is_annotation_file(file):
                    return self._read_sidecar(labelme.FORMAT, file)
                unsupported.check_no_annotation_file([file])
            return self._read_format(coco.FORMAT, [file])
        if suffix == ".xml":
            if cvat.is_annotation_file(file):
                return self._read_format(cvat.FORMAT, [file])
            if not voc.is_annotation_file(file):
                raise InputError(f"{file} has no tag <annotation>, so it is not Pascal VOC. {_ACCEPTED_INPUTS}")
            return self._read_sidecar(voc.FORMAT, file)
        if suffix == ".txt" and not _is_label_table(file):
            if gtsdb.is_annotation_file(file):
                return self._read_format(gtsdb.FORMAT, [file])
            if yolo.is_annotation_file(file):
                return self._read_sidecar(yolo.FORMAT, file)
            if split_layouts.is_image_list(file):
                return self._read_image_list(file)
        return self._read_format(csv_labels.FORMAT, [file])

    def read_directory(self, directory: Directory, names_file: File | None = None) -> Listing:
        """Reads a directory. If the user named YOLO's `names_file`, only that format counts."""
        local_files = directory.list_files(on_error=self._on_error)
        _check_has_one_split(directory, local_files)
        files = local_files + sidecars.list_mirrored_files(directory)
        images = list(filter(paths.is_image, files))
        if names_file:
            if not (yolo_files := _find_sidecar_markers(files)[yolo.FORMAT]):
                raise InputError(f"{names_file} has no YOLO annotations beside it. Name the directory that has them.")
            return self._read_format(yolo.FORMAT, yolo_files, images, names_file)

        tables = csv_labels.find_label_tables(directory.list_files(max_depth=0), images)
        markers = _find_sidecar_markers(files) | {
            # A prediction may be uncorrected, so it counts only when the user names it.
            csv_labels.FORMAT: [table.table.file for table in tables if not table.is_prediction],
            coco.FORMAT: list(filter(coco.is_annotation_file, files)) or coco.find_external_files(directory),
            gtsdb.FORMAT: [f for f in files if f.name.lower() == gtsdb.FILE_NAME and gtsdb.is_annotation_file(f)],
        }
        # A labelling program's own files often remain beside what was exported from them.
        if marker := _select_marker(directory, markers) or _select_marker(
            directory, _find_native_markers(directory, files)
        ):
            annotation_format, annotation_files = marker
            location = annotation_files[0] if len(annotation_files) == 1 else directory
            _log.info("Note: the annotations are read from %s, in %s format.", location, annotation_format)
            listing = self._read_format(annotation_format, annotation_files, images)
            _check_not_class_directories(directory, local_files, listing, annotation_files)
            return listing
        unsupported.check_no_annotation_file(files)
        csv_labels.check_no_unread_table(directory, images)
        listing = image_folder.read_listing(directory, local_files, self._on_error)
        if tables and not listing.entries:
            raise InputError(
                f"{directory} has no subdirectory per class. To use predict's table, name {tables[0].table.file}."
            )
        return listing

    def _read_format(
        self,
        annotation_format: str,
        annotation_files: Sequence[File],
        images: Sequence[File] = (),
        names_file: File | None = None,
    ) -> Listing:
        """Reads `annotation_files`. `images` are those of the directory that the user named, if any."""
        on_error = self._on_error
        match annotation_format:
            case yolo.FORMAT:
                return yolo.read_listing(
                    annotation_files,
                    images,
                    on_error,
                    keep_class_indices=self._keep_class_indices,
                    names_file=names_file,
                )
            case voc.FORMAT:
                return voc.read_listing(annotation_files, images, on_error)
            case labelme.FORMAT:
                return labelme.read_listing(annotation_files, images, on_error)
            case cvat.FORMAT:
                return cvat.read_listing(annotation_files, images, on_error)
            case coco.FORMAT:
                return coco.read_listing(annotation_files, on_error)
            case gtsdb.FORMAT:
                return gtsdb.read_listing(annotation_files, on_error, has_custom_classes=self._keep_class_indices)
        if len(annotation_files) > 1:
            tables = _class_names.format_examples([file.path for file in annotation_files])
            raise InputError(f"There are several tables of labels: {tables}. Name one of them.")
        return csv_labels.read_listing(csv_labels.parse_label_table(annotation_files[0]), on_error, self._known)

    def _read_sidecar(self, annotation_format: str, file: File) -> Listing:
        """Reads the annotation file of one image."""
        nearby_files = file.directory.list_files(max_depth=0) + sidecars.list_mirrored_files(file.directory)
        images = sidecars.match_images([file], list(filter(paths.is_image, nearby_files)))[file]
        return self._read_format(annotation_format, [file], images)

    def _read_image_list(self, image_list: File) -> Listing:
        """Reads the images of a YOLO or Pascal VOC dataset that a file such as train.txt lists, one per line."""
        root = split_layouts.get_list_root(image_list)
        files = root.list_files(on_error=self._on_error) + sidecars.list_mirrored_files(root)
        if not (marker := _select_marker(root, _find_sidecar_markers(files))):
            raise InputError(f"{image_list} has no header, and {root} has no YOLO or Pascal VOC annotations.")
        annotation_format, annotation_files = marker
        images = sidecars.read_image_list(image_list, root, annotation_files, files, self._on_error)
        matches = sidecars.match_images(annotation_files, images)
        return self._read_format(annotation_format, [file for file in annotation_files if matches[file]], images)


def _is_label_table(file: File) -> bool:
    try:
        csv_labels.parse_label_table(file)
    except MissingColumnError:
        return False
    return True


def _is_names_file(file: File) -> bool:
    return yolo.is_names_file(file) and not (filesystem.get_suffix(file.name) == ".txt" and _is_label_table(file))


def _find_sidecar_markers(files: Sequence[File]) -> dict[str, list[File]]:
    return {
        yolo.FORMAT: sidecars.find_annotation_files(files, ".txt", yolo.is_annotation_file),
        voc.FORMAT: sidecars.find_annotation_files(files, ".xml", voc.is_annotation_file),
    }


def _find_native_markers(directory: Directory, files: Sequence[File]) -> dict[str, list[File]]:
    return {
        labelme.FORMAT: sidecars.find_annotation_files(files, ".json", labelme.is_annotation_file),
        cvat.FORMAT: list(filter(cvat.is_annotation_file, files)) or cvat.find_external_files(directory),
    }


def _select_marker(directory: Directory, markers: dict[str, list[File]]) -> tuple[str, list[File]] | None:
    """Returns the one format that has annotation files, with those files."""
    present_markers = [(annotation_format, files) for annotation_format, files in markers.items() if files]
    if len(present_markers) > 1:
        formats = " and ".join(f"{name} format ({files[0]})" for name, files in present_markers)
        raise InputError(
            f"{directory} has annotations in {formats}. Name the file or the directory of one, or move the others away."
        )
    return present_markers[0] if present_markers else None


def _check_has_one_split(directory: Directory, files: Sequence[File]) -> None:
    if splits := split_layouts.find_splits(directory, files):
        names = " and ".join(sources[0].name for sources in splits.values())
        example = splits.get("train", next(iter(splits.values())))[0]
        raise InputError(f"{directory} holds the splits {names}. Name one of them, such as {example}.")


def _check_not_class_directories(
    directory: Directory, files: Sequence[File], listing: Listing, annotation_files: Sequence[File]
) -> None:
    """Raises if the subdirectories could be classes, and the annotations cover only some of their images."""
    parts_by_image = {file: directory.get_relative_parts(file) for file in files if paths.is_image(file)}
    images = [image for image, parts in parts_by_image.items() if len(parts) > 1]
    if len({parts_by_image[image][0] for image in images}) < 2:
        return
    if listing.annotation_format in (yolo.FORMAT, voc.FORMAT, labelme.FORMAT):
        covered = [image for matches in sidecars.match_images(annotation_files, images).values() for image in matches]
        remedy = "move the annotation files to labels/ and the images to images/"
    else:
        covered = [*(entry.file for entry in listing.entries), *listing.background_files]
        remedy = "name the annotation file"
    covered_paths = {filesystem.make_absolute(image.path) for image in covered}
    covered_images = [image for image in images if filesystem.make_absolute(image.path) in covered_paths]
    covered_directories = {name for image in covered_images for name in parts_by_image[image][:-1]}
    if 0 < len(covered_images) < len(images) and not any(map(paths.IMAGE_DIRECTORY.fullmatch, covered_directories)):
        raise InputError(
            f"In {directory}, {len(covered_images):,} of {len(images):,} images have annotations in "
            f"{listing.annotation_format} format ({annotation_files[0]}), but the subdirectories could be the classes. "
            f"To use the annotations, {remedy}. To use the subdirectories, move the annotations away."
        )


def _open_zip_member(path: Path) -> Directory | File:
    for archive_path in path.parents:
        if archive_path.suffix.lower() == ".zip" and archive_path.is_file():
            member = filesystem.open_zip(archive_path.as_posix()).join(path.relative_to(archive_path).as_posix())
            children: list[Directory | File] = [*member.parent.list_subdirectories(), *member.parent.list_files(0)]
            for child in children:
                if child.name == path.name:
                    return child
    raise InputError(f"{path} does not exist.")


def _skip_wrapper_directories(directory: Directory) -> Directory:
    """Descends into the directory that a zip was made from. A directory of only images is a class, not a wrapper."""

    def has_annotations(candidate: Directory) -> bool:
        names = (file.name.lower() for file in candidate.list_files(max_depth=0))
        return any(name.endswith(_ANNOTATION_SUFFIXES) and not name.startswith(("readme", "licen")) for name in names)

    while len(subdirectories := directory.list_subdirectories()) == 1:
        if has_annotations(directory) or any(map(paths.is_image, directory.list_files(max_depth=0))):
            break
        if not subdirectories[0].list_subdirectories() and not has_annotations(subdirectories[0]):
            break
        directory = subdirectories[0]
    return directory
