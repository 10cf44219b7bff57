import json
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from helpers.detection_layouts import SCENES, SIGNS, move_to_zip, read_signs, write_coco, write_images
from helpers.layouts import write_text
from mlf_kelm_jax.data import _annotations, folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"category_id": 9}, "category_id is 9"),
        ({"image_id": 9}, "image_id is 9"),
        ({"bbox": [90, 4, 9, 9]}, ".* lies outside"),
        ({"bbox": [1, None, 9, 9]}, "the box's y is empty"),
        ({"bbox": [8, 4, 24, 20], "area": 256}, r"the bbox .* contradicts the area 256"),
        ({"area": 1024}, r"the bbox .* contradicts the area 1024"),
        ({"bbox": []}, "expected a bbox"),
    ],
)
def test_read_listing_rejects_invalid_annotation(changes, message):
    write_coco("set", "set/boxes.json", **changes)
    with pytest.raises(InputError, match=f"boxes.json, annotation id 70: {message}"):
        read_signs("set")


def test_read_listing_rescales_boxes_to_resized_image():
    write_coco("set", "set/boxes.json", {"b": SCENES["b"]})
    Image.new("RGB", (160, 80)).save("set/b.png")
    [(actual, _)] = _annotations.load_annotated_images(folders.read_listing("set"))
    assert actual.boxes.tolist() == [[40, 40, 80, 72]]
    assert actual.ignored_boxes.tolist() == [[0, 0, 160, 80]]


def test_read_listing_rejects_truncated_json():
    write_images("images")
    write_text("_annotations.coco.json", '{"images": [{"file_name": "a.png"')
    with pytest.raises(InputError, match=r"not valid JSON .*line 1"):
        folders.listing(".")


def test_read_listing_rejects_two_files_in_one_directory():
    write_coco("images", "annotations/first.json")
    write_coco("images", "annotations/second.json")
    with pytest.raises(InputError, match="several COCO files"):
        folders.listing(".")


def test_read_listing_ignores_keypoint_file():
    write_coco("images", "annotations/instances.json")
    write_coco("images", "annotations/person_keypoints_all.json")
    assert read_signs(".") == SIGNS


def test_read_listing_does_not_take_missing_image_from_other_split():
    for split in "train", "valid":
        write_coco(f"set/{split}", f"set/{split}/_annotations.coco.json")
    Path("set/train/b.png").unlink()
    errors = []
    assert len(folders.listing(move_to_zip("set/train"), errors.append)) == 2
    assert ["b.png (image id 1)" in str(error) for error in errors] == [True]


def edit_json(path, edit):
    content = json.loads(Path(path).read_text())
    edit(content)
    write_text(path, json.dumps(content))


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"area": 0}, id="no area"),
        pytest.param({"area": 130}, id="area of a triangle"),
        pytest.param({"area": 9, "segmentation": [[8, 4, 24, 20, 23, 20]]}, id="one thin mask"),
        pytest.param({"iscrowd": 1, "segmentation": {"counts": []}, "attributes": {"occluded": False}}, id="CVAT mask"),
    ],
)
def test_read_listing_accepts_annotation_variant(changes):
    write_coco("set", "set/boxes.json", **changes)
    assert read_signs("set") == SIGNS


def test_read_listing_rejects_file_of_corners():
    write_coco("set", "set/boxes.json", {"b": SCENES["b"]}, bbox=[20, 20, 40, 36], area=320, segmentation=[[0]])
    edit_json("set/boxes.json", lambda content: content["annotations"].pop())
    with pytest.raises(InputError, match="contradicts the area 320"):
        folders.listing("set", lambda error: None)


def test_read_listing_reads_file_of_only_masks():
    write_coco("set", "set/boxes.json", {"b": SCENES["b"]}, iscrowd=1)
    edit_json("set/boxes.json", lambda content: content["annotations"].pop())
    assert read_signs("set") == [("b", "no")]


def test_read_listing_keeps_categories_of_one_name_apart():
    write_coco("set", "set/boxes.json")
    categories = [{"id": 0, "name": "stop", "supercategory": "none"}, {"id": 5, "name": "stop"}]
    edit_json("set/boxes.json", lambda content: content.update(categories=[*categories, {"id": 6, "name": "no"}]))
    assert read_signs("set") == SIGNS
    edit_json("set/boxes.json", lambda content: content.update(categories=[*categories, {"id": 6, "name": "stop"}]))
    assert [entry.label for entry in folders.listing("set")] == ["stop (5)", "stop (6)", "stop (6)"]


def test_read_listing_takes_label_studio_boxes_after_exif_rotation():
    write_coco("set", "set/result.json", {"b": SCENES["b"]})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open("set/b.png") as image:
        image.transpose(Image.Transpose.ROTATE_90).save("set/b.png", exif=exif)
    changes = {"images": [{"id": 0, "file_name": "b.png", "width": 40, "height": 80}]}
    edit_json("set/result.json", lambda content: content.update(changes, info={"contributor": "Label Studio"}))
    assert read_signs("set") == [("b", "no")]
