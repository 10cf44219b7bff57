from pathlib import Path

import pytest
from PIL import Image

from helpers.detection_layouts import (
    COLOURS,
    SCENES,
    move_to_zip,
    write_coco,
    write_csv,
    write_gtsdb,
    write_images,
    write_voc,
    write_yolo,
)
from helpers.layouts import touch_files
from mlf_kelm_jax.data import _annotations, folders

pytestmark = pytest.mark.usefixtures("working_directory")


def load_by_stem(listing, *arguments):
    images = _annotations.load_annotated_images(listing, *arguments)
    return {Path(image.file.path).stem: image for image, _ in images}


@pytest.mark.parametrize("store", [str, move_to_zip])
@pytest.mark.parametrize(
    ("write", "annotations", "source"),
    [
        (write_yolo, "labels", ""),
        (write_yolo, "labels", "/images"),
        (write_voc, "annotations", "/annotations"),
        (write_coco, "annotations/boxes.json", ""),
        (write_coco, "images/boxes.json", "/images/boxes.json"),
        (write_gtsdb, "images/gt.txt", ""),
        (write_gtsdb, "images/gt.txt", "/images/gt.txt"),
        (write_csv, "boxes.csv", "/boxes.csv"),
    ],
)
def test_load_annotated_images_includes_backgrounds(write, annotations, source, store):
    write("set/images", f"set/{annotations}")
    if write in (write_coco, write_csv):
        write_images("set/images", {"unlisted": []})
    actual = load_by_stem(folders.read_listing(store(f"set{source}")))
    expected = {stem: [corners for _, *corners in signs] for stem, signs in SCENES.items()}
    assert {stem: image.boxes.tolist() for stem, image in actual.items()} == expected
    assert actual["a"].ignored_boxes.tolist() == ([[0, 0, 80, 40]] if write is write_coco else [])


def test_load_annotated_images_skips_reported_image():
    write_voc("set", "set")
    touch_files("set/b.png")
    errors = []
    actual = load_by_stem(folders.read_listing("set"), errors.append)
    assert {stem: image.labels.tolist() for stem, image in actual.items()} == {"a": ["stop", "no"], "c": []}
    assert ["b.png" in str(error) for error in errors] == [True]


def test_load_annotated_images_orients_boxes_with_image():
    write_voc("set", "set", {"a": SCENES["a"]})
    (exif := Image.Exif())[274] = 6
    Image.open("set/a.png").copy().save("set/a.png", exif=exif)
    actual = load_by_stem(folders.read_listing("set"))["a"]
    assert actual.boxes.tolist() == [[20, 8, 36, 24], [10, 40, 30, 60]]
    assert actual.read_rgb_image().crop((20, 8, 36, 24)).getcolors() == [(256, COLOURS["stop"])]


@pytest.mark.parametrize(("corners", "expected"), [((5, 5, 75, 35), True), ((5, 5, 35, 35), False)])
def test_are_cropped_requires_half_of_each_axis(corners, expected):
    write_voc("set", "set", {"a": [("stop", *corners)]})
    assert _annotations.are_cropped(folders.listing("set")) is expected
