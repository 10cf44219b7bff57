from pathlib import Path

import pytest

from helpers.detection_layouts import DATA_YAML, SCENES, SIGNS, read_signs, write_yolo
from helpers.layouts import touch_files, write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture(autouse=True)
def yolo_dataset(working_directory):
    write_yolo("images", "labels")
    write_text("data.yaml", DATA_YAML)


def test_pair_files_reports_annotation_without_image():
    write_text("labels/z.txt", "0 0.5 0.5 0.2 0.2")
    errors = []
    assert len(folders.listing(".", errors.append)) == len(SIGNS)
    assert ["z.txt has no image" in str(error) for error in errors] == [True]


def test_pair_files_raises_if_no_annotation_has_image():
    Path("images").rename("shots")
    with pytest.raises(InputError, match=r"a\.txt has no image of its name.* Nor do 1 more"):
        folders.listing(".", lambda error: None)


def test_pair_files_rejects_two_images_with_one_stem():
    touch_files("images/a.jpg")
    with pytest.raises(InputError, match=r"a\.txt could be for"):
        folders.listing(".")


def test_pair_files_accepts_image_extension_in_annotation_name():
    touch_files("images/a.jpg")
    Path("labels/a.txt").rename("labels/a.png.txt")
    assert read_signs(".") == SIGNS


def test_pair_files_counts_unannotated_images_but_not_masks(caplog):
    touch_files("images/d.png", "masks/a.png")
    assert [file.name for file in folders.read_listing(".").background_files] == ["c.png", "d.png"]
    assert "count as scenes with no sign: 1" in caplog.text


def test_read_sidecar_reads_only_its_image():
    listing = folders.read_listing("labels/b.txt")
    assert ([entry.path.name for entry in listing.entries], listing.background_files) == (["b.png"], [])


def test_read_image_list_distinguishes_directories():
    write_yolo("images/night", "labels/night", {"a": SCENES["b"], "e": []})
    listing = folders.read_listing(write_text("val.txt", "images/night/a.png\n\nimages/night/e.png\n"))
    assert [entry.path.as_posix() for entry in listing.entries] == ["images/night/a.png"]
    assert [file.name for file in listing.background_files] == ["e.png"]


def test_read_image_list_reports_missing_image():
    with pytest.raises(InputError, match=r"cannot be found .*: images/z\.png"):
        folders.listing(write_text("val.txt", "images/a.png\nimages/z.png\n"))
