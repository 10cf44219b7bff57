import pytest

from helpers.detection_layouts import SCENES, SIGNS, write_voc, write_yolo
from helpers.layouts import write_text
from mlf_kelm_jax.data import folders

pytestmark = pytest.mark.usefixtures("working_directory")


def test_listing_builder_skips_box_with_two_labels(caplog):
    write_yolo("images", "labels", {"a": [*SCENES["a"], ("no", 8, 4, 24, 20)]})
    assert [entry.label for entry in folders.listing(".")] == ["1"]
    assert "a.txt, line 3 is both '0' and '1'" in caplog.text


def test_listing_builder_groups_boxes_of_image_and_its_copies():
    write_voc("set", "set", {"a_png.rf.1f": SCENES["a"], "a_png.rf.2e": SCENES["b"], "b": SCENES["a"]})
    groups = [entry.group for entry in folders.listing("set")]
    assert [groups.index(group) for group in groups] == [0, 0, 0, 3, 3]


def test_listing_builder_reports_empty_box_and_continues():
    write_yolo("images", "labels")
    write_text("labels/c.txt", "0 0.5 0.5 0 0.2")
    errors = []
    assert len(folders.listing(".", errors.append)) == len(SIGNS)
    assert ["c.txt, line 1" in str(error) and "no area" in str(error) for error in errors] == [True]
