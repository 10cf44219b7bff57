"""GTSRB (Stallkamp, Schlipsing, Salmen and Igel, 2011) in the official, Kaggle and torchvision layouts."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from mlf_kelm_jax._io import csv_table
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.data import _benchmark_files, _records
from mlf_kelm_jax.data._benchmark_files import Tree
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat, Split
from mlf_kelm_jax.errors import InputError

__all__ = ["CLASS_NAMES", "MIRRORED", "is_present", "load"]

TRAIN_IMAGES = 39_209
TEST_IMAGES = 12_630
# The training set of the online competition, which torchvision ships.
COMPETITION_IMAGES = 26_640

CLASS_NAMES = (
    *(f"Speed limit {limit}" for limit in (20, 30, 50, 60, 70, 80)),
    "End of speed limit 80",
    "Speed limit 100",
    "Speed limit 120",
    "No overtaking",
    "No overtaking by lorries",
    "Priority at next junction",
    "Priority road",
    "Give way",
    "Stop",
    "No vehicles",
    "No lorries",
    "No entry",
    "General danger",
    "Bend to the left",
    "Bend to the right",
    "Double bend",
    "Uneven road",
    "Slippery road",
    "Road narrows on the right",
    "Road works",
    "Traffic lights",
    "Pedestrians",
    "Children",
    "Cyclists",
    "Ice or snow",
    "Wild animals",
    "End of all restrictions",
    "Turn right ahead",
    "Turn left ahead",
    "Ahead only",
    "Ahead or right",
    "Ahead or left",
    "Keep right",
    "Keep left",
    "Roundabout",
    "End of no overtaking",
    "End of no overtaking by lorries",
)

# Model-labelled, from the signs' drawings: the class of each class's mirror image, or -1.
_SYMMETRIC_CLASSES = (11, 12, 13, 15, 17, 18, 22, 26, 30, 35)
_MIRROR_PAIRS = ((19, 20), (33, 34), (36, 37), (38, 39))
_MIRRORED_LABELS = {
    **{label: label for label in _SYMMETRIC_CLASSES},
    **dict(_MIRROR_PAIRS),
    **{second: first for first, second in _MIRROR_PAIRS},
}
MIRRORED = tuple(_MIRRORED_LABELS.get(label, -1) for label in range(len(CLASS_NAMES)))

# Any of these paths identifies a copy as GTSRB, however much else it lacks.
_MARKER_PATH = re.compile(
    r"/(gtsrb_final_[^/]*\.zip|gtsrb-training[^/]*\.zip|gt-final_test\.csv|gtsrb/training/\d{5}/[^/]+"
    r"|final_(training|test)/images(/.+)?)$",
    re.IGNORECASE,
)

Records = list[_records.Entry[int]]


def load(data_dir: str | Path, image_format: ImageFormat, *, cache_dir: Path | None = None) -> Dataset:
    """Reads GTSRB, zipped or unpacked.

    Args:
      data_dir: a directory or a zip in the official, Kaggle's or torchvision's layout.
      image_format: the size and the channels of the arrays.
      cache_dir: where decoded arrays are cached, if anywhere.

    Returns:
      The dataset, grouped by track, with a note if it is not the complete benchmark.

    Raises:
      InputError: a table or an image is missing or corrupt.
    """
    with open_entries(Path(data_dir)) as split_entries:
        train, test = (_records.decode_entries(entries, image_format, cache_dir) for entries in split_entries)
    return make_dataset(train, test)


def is_present(path: str | Path) -> bool:
    """Returns whether a directory or a zip has one of GTSRB's layouts, even a corrupt or incomplete copy.

    A directory of class directories that is named by itself, such as `Final_Training/Images`, does not.

    Example:
      >>> from mlf_kelm_jax.data import gtsrb
      >>> gtsrb.is_present("no such directory")
      False
    """
    root = Path(path).expanduser().resolve()
    if root.is_file() and root.suffix.lower() != ".zip":
        return False
    if _MARKER_PATH.search(f"/{root.name}"):
        return True
    try:
        # The official archives are recognised by name and not opened, so that a corrupt one counts too.
        with _benchmark_files.open_tree(root, archive_pattern=r"(gtsrb(?!_final_)[^/]*|archive)\.zip") as tree:
            root_length = len(root.as_posix())
            if any(_MARKER_PATH.search(file.path, root_length) for file in tree.find_files(r"[^/]+")):
                return True
            return any(map(_is_kaggle_table, tree.find_files(r"(train|test)\.csv")))
    except InputError:
        return root.name.lower().startswith("gtsrb") or any(root.glob("gtsrb*.zip", case_sensitive=False))


def make_dataset(train: Split, test: Split) -> Dataset:
    """Returns two splits as the dataset GTSRB, with a note if they are not the complete benchmark."""
    train_count, test_count = len(train.labels), len(test.labels)
    notes: tuple[str, ...] = ()
    if (train_count, test_count) != (TRAIN_IMAGES, TEST_IMAGES):
        origin = " (torchvision ships the competition's set)" if train_count == COMPETITION_IMAGES else ""
        notes = (
            f"This copy has {train_count:,} training{origin} and {test_count:,} test images; the benchmark has "
            f"{TRAIN_IMAGES:,} and {TEST_IMAGES:,}. Results are not comparable with published ones.",
        )
    return Dataset("GTSRB", train, test, CLASS_NAMES, notes=notes, mirrored=MIRRORED)


@contextlib.contextmanager
def open_entries(root: Path, *other_roots: Path) -> Iterator[tuple[Records, Records]]:
    """Lists the training and the test entries. Their files can be read until the context ends."""
    root = root.expanduser()
    child_names = {child.name.lower() for child in root.iterdir()} if root.is_dir() else set()
    if "final_test" in child_names and "gt-final_test.csv" not in child_names:
        # The official archives put the test labels beside GTSRB/, not in it.
        siblings = [*root.resolve().parent.iterdir(), *root.absolute().parent.iterdir()]
        other_roots += tuple(path for path in siblings if path.name.lower() == "gt-final_test.csv")[:1]
    with _benchmark_files.open_tree(root, *other_roots, archive_pattern=r"(gtsrb[^/]*|archive)\.zip") as tree:
        yield _read_official_layout(tree) or _read_kaggle_layout(tree)


def _is_kaggle_table(table: File) -> bool:
    try:
        csv_table.read_table(table, "Path", "ClassId", *_benchmark_files.ROI_COLUMNS)
    except InputError as error:
        return not isinstance(error, csv_table.MissingColumnError)
    return True


def _read_table(tree: Tree, table: File, image_directory: str | None = None, path_column: str = "Filename") -> Records:
    entries = _benchmark_files.read_entries(
        tree, table, class_count=len(CLASS_NAMES), image_directory=image_directory, path_column=path_column
    )
    if not entries:
        raise InputError(f"{table} lists no images.")
    return entries


def _read_official_layout(tree: Tree) -> tuple[Records, Records] | None:
    """Reads the official layout or torchvision's. Returns None if `tree` has the training tables of neither."""
    train_tables = _benchmark_files.find_class_tables(tree, "final_training/images")
    train_tables = train_tables or _benchmark_files.find_class_tables(tree, "gtsrb/training")
    if not train_tables:
        return None
    test_images = tree.find_files(r"final_test/images/\d+\.\w+")
    test_directory = tree.get_only_directory({file.directory.path for file in test_images})
    if test_directory is None:
        raise InputError(f"{tree.root} has no test images in GTSRB/Final_Test/Images. Add GTSRB_Final_Test_Images.zip.")
    # Users often copy the labels next to the images. Such a copy takes precedence.
    test_table = tree.find_file(r"final_test/images/gt-final_test\.csv") or tree.find_file(r"gt-final_test\.csv")
    if test_table is None:
        raise InputError(
            f"{tree.root} lacks the test labels, GT-final_test.csv. Add that file, or GTSRB_Final_Test_GT.zip, "
            "which holds it. GT-final_test.test.csv has no labels."
        )
    train_entries = [entry for table in train_tables for entry in _read_table(tree, table)]
    return train_entries, _read_table(tree, test_table, test_directory)


def _read_kaggle_layout(tree: Tree) -> tuple[Records, Records]:
    train_table = tree.find_file(r"train\.csv")
    if train_table is None:
        raise InputError(
            f"{tree.root} holds no GTSRB training images. Expected GTSRB_Final_Training_Images.zip, "
            "GTSRB/Final_Training/Images, Kaggle's Train.csv or torchvision's GTSRB/Training."
        )
    train_entries = sorted(_read_table(tree, train_table, path_column="Path"), key=lambda entry: entry.label)
    test_table = tree.get_file(train_table.directory.path, "Test.csv")
    return train_entries, _read_table(tree, test_table, path_column="Path")
