"""Downloads GTSDB, divides its images into splits, and adds boxes for the signs that it does not annotate."""

import csv
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from mlf_kelm_jax._io import download, filesystem
from mlf_kelm_jax.data import _annotations, folders
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.evaluation._detection import UNLABELLED
from mlf_kelm_jax.scenes._training.copy_paste import Sources

URL = "https://sid.erda.dk/public/archives/ff17dc924eba88d5d01a807357d6614c/FullIJCNN2013.zip"
# Images are numbered from 0, and the benchmark's training images come first.
TRAIN_IMAGE_COUNT = 600
TEST_IMAGE_COUNT = 300
# Model-labelled boxes in the training images, none of which GTSDB annotates. The kind of each is "sign", "negative", or
# "ignored" if the object is unclear or its box is inexact.
_EXTRA_BOXES_PATH = Path(__file__).with_name("extra_boxes.csv")


def load_splits(source: Path, validation_fraction: float) -> dict[str, list[AnnotatedImage]]:
    """Returns the "train", "validation" and "test" images, including those with no sign. Labels are GTSRB's indices."""
    listing = folders.read_listing(source, class_names=False)
    boxes_by_path, labels_by_path = defaultdict(list), defaultdict(list)
    for entry in listing.entries:
        if not (entry.box and entry.label.isdecimal() and Path(entry.file.name).stem.isdecimal()):
            raise InputError(f"{source} is not GTSDB: expected its gt.txt, and images with numbers as their names.")
        path = filesystem.make_absolute(entry.file.path)
        boxes_by_path[path].append(entry.box.corners)
        labels_by_path[path].append(int(entry.label))

    images_by_number = {}
    for file in _annotations.list_image_files(listing):
        if (stem := Path(file.name).stem).isdecimal():
            path = filesystem.make_absolute(file.path)
            boxes = np.array(boxes_by_path[path], float).reshape(-1, 4)
            images_by_number[int(stem)] = AnnotatedImage(file, boxes, np.array(labels_by_path[path], int))
    numbers = sorted(images_by_number)
    train_images = [images_by_number[number] for number in numbers if number < TRAIN_IMAGE_COUNT]
    test_images = [images_by_number[number] for number in numbers if number >= TRAIN_IMAGE_COUNT]
    # Consecutive images can show the same signs, so the validation images are a contiguous range.
    train_count = len(train_images) - round(validation_fraction * len(train_images))
    return {"train": train_images[:train_count], "validation": train_images[train_count:], "test": test_images}


def add_extra_boxes(sources: Sources) -> Sources:
    """Returns `sources`, whose images are GTSDB's, with the extra signs, ignored boxes and hard negatives.

    GTSDB annotates only its 43 classes. Without these boxes, its plates and boards would be learnt as background.
    """
    boxes_by_key = defaultdict(list)
    with _EXTRA_BOXES_PATH.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            boxes_by_key[int(row["image"]), row["kind"]].append([int(row[name]) for name in ("x1", "y1", "x2", "y2")])

    def get_boxes(image: AnnotatedImage, kind: str) -> np.ndarray:
        return np.array(boxes_by_key[int(Path(image.file.name).stem), kind], float).reshape(-1, 4)

    images = [
        image._replace(
            boxes=np.vstack([image.boxes, get_boxes(image, "sign")]),
            labels=np.pad(image.labels, (0, len(get_boxes(image, "sign"))), constant_values=UNLABELLED),
            ignored_boxes=get_boxes(image, "ignored"),
        )
        for image in sources.images
    ]
    return Sources(images, sources.drawings, [get_boxes(image, "negative") for image in images])


def download_archive(cache_dir: Path) -> Path:
    """Returns the official archive, which is downloaded once. Each member's CRC is checked when it is read."""
    path = cache_dir / "gtsdb" / URL.rpartition("/")[2]
    if path.exists():
        return path
    try:
        download.download_file(URL, path)
        if not zipfile.is_zipfile(path):
            path.unlink()
            raise download.DownloadError(f"{URL} did not return a zip archive.")
    except download.DownloadError as error:
        raise InputError(f"{error} Download the file by other means, and pass it as --data_dir.") from error
    return path
