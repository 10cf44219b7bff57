"""Finds the training, validation and test splits of a dataset by the names of its files and directories."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.filesystem import Directory, File
from mlf_kelm_jax.data._formats import coco, csv_labels, paths, sidecars, voc, yolo

# The sources of each split, under "train", "val" and "test".
Splits = dict[str, list[Directory | File]]
_MAX_PATH_BYTES = 4096


def find_splits(directory: Directory, files: Sequence[File]) -> Splits:
    """Returns the splits by the first rule that gives two or more, or else nothing. `files` are all of `directory`."""
    for find_by_rule in _find_split_tables, _find_split_coco_files, _find_split_directories, _find_split_lists:
        if len(splits := find_by_rule(directory, files)) > 1:
            return splits
    return {}


def is_image_list(file: File) -> bool:
    """Returns whether `file` is named like train.txt, or is a .txt file that starts with the path of an image."""
    if filesystem.get_suffix(file.name) != ".txt":
        return False
    if file.name.lower() == "trainval.txt" or _parse_stem_split(file):  # Pascal VOC's lists have only stems.
        return True
    first_line = file.read_text(_MAX_PATH_BYTES).strip().partition("\n")[0].strip()
    return filesystem.get_suffix(first_line) in image_io.SUFFIXES


def get_list_root(image_list: File) -> Directory:
    """Returns the dataset's root: the directory of `image_list`, or the one that contains its ImageSets/Main/."""
    root = image_list.directory
    for name in "main", "imagesets":
        if root.name.lower() == name and "imagesets" in (root.name.lower(), root.parent.name.lower()):
            root = root.parent
    return root


def _parse_stem_split(file: File) -> str | None:
    return paths.parse_split_name(file.name.rpartition(".")[0])


def _group_by_split(splits_and_sources: Iterable[tuple[str | None, Directory | File]]) -> Splits:
    splits: Splits = defaultdict(list)
    for split, source in splits_and_sources:
        if split and source not in splits[split]:
            splits[split].append(source)
    return dict(splits)


def _find_split_tables(directory: Directory, files: Sequence[File]) -> Splits:
    """Finds tables such as Train.csv and Test.csv."""
    tables = [file for file in files if filesystem.get_suffix(file.path) in csv_labels.SUFFIXES]
    return _group_by_split((_parse_stem_split(file), file) for file in tables if file.directory == directory)


def _find_split_coco_files(directory: Directory, files: Sequence[File]) -> Splits:
    """Finds files such as annotations/instances_train2017.json."""
    return _group_by_split((paths.parse_file_split(file), file) for file in filter(coco.is_annotation_file, files))


def _find_split_directories(directory: Directory, files: Sequence[File]) -> Splits:
    """Finds directories such as train/ or images/val2017/, and DATA/ with its classes beside TEST/."""
    data_files = list(filter(paths.is_image, files)) or files  # labels/ has splits too.
    subdirectory_paths = sorted({tuple(directory.get_relative_parts(file)[:-1]) for file in data_files} - {()})
    splits_and_sources = []
    for parts in subdirectory_paths:
        for depth, name in enumerate(parts, 1):
            if split := paths.parse_split_name(name):
                splits_and_sources.append((split, directory.join("/".join(parts[:depth]))))
                break
    splits = _group_by_split(splits_and_sources)

    other_paths = [parts for parts in subdirectory_paths if not paths.parse_split_name(parts[0])]
    has_first_level_split = len(other_paths) < len(subdirectory_paths)
    if has_first_level_split and "train" not in splits and all(len(parts) > 1 for parts in other_paths):
        splits |= _group_by_split(("train", directory.join(parts[0])) for parts in other_paths)
    return splits


def _find_split_lists(directory: Directory, files: Sequence[File]) -> Splits:
    """Finds lists of a YOLO or Pascal VOC dataset's images: train.txt, autosplit_val.txt or ImageSets/Main/val.txt."""
    # Ultralytics' autosplit writes its lists above the directory that it divides, which may be in images/.
    roots = [filesystem.make_absolute(root.path) for root in (directory, directory.join("images"))]
    image_lists = [
        file
        for file in files
        if filesystem.get_suffix(file.path) == ".txt"
        and paths.parse_file_split(file)
        and filesystem.make_absolute(get_list_root(file).path) in roots
        and is_image_list(file)
        and file.read_text().strip()
    ]
    is_annotation_file = {".txt": yolo.is_annotation_file, ".xml": voc.is_annotation_file}
    if image_lists and any(
        is_annotation_file[suffix](file)
        for file in [*files, *sidecars.list_mirrored_files(directory)]
        if (suffix := filesystem.get_suffix(file.path)) in is_annotation_file
    ):
        return _group_by_split((paths.parse_file_split(file), file) for file in image_lists)
    return {}
