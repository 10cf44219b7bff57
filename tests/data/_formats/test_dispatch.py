import numpy as np
import pytest

from helpers.detection_layouts import (
    CROP_FORMAT,
    DATA_YAML,
    SIGNS,
    move_to_zip,
    read_signs,
    write_coco,
    write_csv,
    write_gtsdb,
    write_images,
    write_voc,
    write_yolo,
)
from helpers.layouts import list_labels, touch_files, write_class_directories, write_text, write_zip
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("store", [str, move_to_zip])
@pytest.mark.parametrize(
    ("write", "images", "annotations", "source"),
    [
        pytest.param(write_yolo, "images", "labels", "", id="Ultralytics"),
        pytest.param(write_yolo, "", "", "", id="YOLO beside the images"),
        pytest.param(write_yolo, "images", "labels", "/data.yaml", id="YOLO by data.yaml"),
        pytest.param(write_yolo, "images", "labels", "/labels", id="YOLO by labels"),
        pytest.param(write_yolo, "train/images", "train/labels", "", id="Roboflow YOLO"),
        pytest.param(write_yolo, "images/camera", "labels/camera", "/images/camera", id="YOLO subdirectory"),
        pytest.param(write_yolo, "obj_train_data", "obj_train_data", "", id="CVAT YOLO"),
        pytest.param(write_voc, "JPEGImages", "Annotations", "", id="CVAT VOC"),
        pytest.param(write_voc, "images", "annotations", "/images", id="VOC by images"),
        pytest.param(write_voc, "", "", "", id="Roboflow VOC"),
        pytest.param(write_coco, "", "_annotations.coco.json", "", id="Roboflow COCO"),
        pytest.param(write_coco, "images", "result.json", "/images", id="COCO by images"),
        pytest.param(write_coco, "data/camera/day", "result.json", "", id="COCO above the images"),
        pytest.param(write_coco, "images/default", "annotations/instances_default.json", "", id="CVAT COCO"),
        pytest.param(write_coco, "val2017", "annotations/instances_val2017.json", "/val2017", id="COCO by split"),
        pytest.param(write_coco, "val2017", "annotations/val.json", "/annotations/val.json", id="COCO by file"),
        pytest.param(write_csv, "", "_annotations.csv", "", id="Roboflow CSV"),
        pytest.param(write_csv, "images", "annotations/boxes.csv", "/annotations/boxes.csv", id="CSV by file"),
    ],
)
def test_read_source_gives_same_signs_for_each_export(write, images, annotations, source, store):
    write(f"set/{images}", f"set/{annotations}")
    write_text("set/data.yaml", DATA_YAML)
    write_text("set/README.txt", "Version 2.0")
    assert read_signs(store(f"set{source}")) == SIGNS


@pytest.mark.parametrize(
    ("write", "annotations", "expected"),
    [
        (write_yolo, "labels", "YOLO"),
        (write_voc, "annotations", "Pascal VOC"),
        (write_coco, "a.json", "COCO"),
        (write_gtsdb, "gt.txt", "GTSDB"),
        (write_csv, "a.csv", "CSV"),
    ],
)
def test_read_source_returns_and_logs_format(write, annotations, expected, caplog):
    write("images", annotations)
    assert folders.read_listing(".").annotation_format == expected
    assert f"in {expected} format" in caplog.text


@pytest.mark.parametrize(
    ("write", "path", "message"),
    [
        (write_gtsdb, "gt.txt", "YOLO format .* and GTSDB format"),
        (write_csv, "boxes.csv", "YOLO format .* and CSV format"),
        (write_voc, "annotations", "YOLO format .* and Pascal VOC format"),
    ],
)
def test_read_source_rejects_two_markers(write, path, message):
    write_yolo("images", "labels")
    write("images", path)
    with pytest.raises(InputError, match=message):
        folders.listing(".")


def test_read_source_rejects_two_tables():
    write_csv("images", "first.csv")
    write_csv("images", "second.csv")
    with pytest.raises(InputError, match=r"several tables of labels: .*first\.csv, .*second\.csv"):
        folders.listing(".")


def test_read_source_ignores_files_that_are_not_markers():
    expected = list_labels(write_class_directories("set"))
    write_text("set/a/a0.txt", "A sign, 2.5 m high.")
    write_text("set/a/a0.xml", "<metadata/>")
    write_text("set/a/a0.json", '{"images": [{"url": "a0.png"}]}')
    write_text("set/classes.txt", "x\ny")
    write_text("set/train.txt", "a/a0.png 0")
    write_text("set/test.txt", "a/a1.png 0")
    write_text("set/names.csv", "ClassId,Name\na,Stop")
    assert list_labels("set") == expected


def test_read_source_rejects_class_directories_with_partial_sidecars():
    write_images("set/day")
    write_yolo("set/night", "set/night")
    with pytest.raises(InputError, match=r"3 of 6 images have annotations in YOLO format .* could be the classes"):
        folders.listing("set")


def test_read_source_reads_subdirectories_with_all_sidecars():
    for directory in "set/day", "set/night":
        write_yolo(directory, directory)
    write_text("set/classes.txt", "stop\nno")
    assert read_signs("set") == SIGNS * 2


def test_read_source_rejects_class_directories_with_partial_table():
    write_class_directories("set")
    write_text("set/labels.csv", "path,label\na/a0.png,x")
    with pytest.raises(InputError, match=r"1 of 6 images .* name the annotation file"):
        folders.listing("set")


def test_read_source_ignores_prediction_table_in_class_directories():
    expected = list_labels(write_class_directories("set"))
    write_text("set/out.csv", "path,label,name,unknown\n" + "".join(f"{path},0,x,false\n" for path in expected))
    assert list_labels("set") == expected


def test_read_source_suggests_prediction_table_without_class_directories():
    touch_files("set/a.png")
    write_text("set/out.csv", "path,label,name,unknown\na.png,0,x,false\n")
    with pytest.raises(InputError, match=r"To use predict's table, name set/out\.csv"):
        folders.listing("set")


@pytest.mark.parametrize("name", ["labels.xlsx", "train.parquet", "train.p", "signs.tar.gz", "sign.png"])
def test_open_source_lists_accepted_inputs_for_other_files(name):
    touch_files(name)
    with pytest.raises(InputError, match=r"not a supported input.*\.zip.*\.csv.*YOLO"):
        folders.listing(name)


def test_read_source_lists_accepted_inputs_for_other_xml():
    with pytest.raises(InputError, match=r"not Pascal VOC.*YOLO"):
        folders.listing(write_text("annotations.xml", "<dataset><image/></dataset>"))


@pytest.mark.parametrize("format_member", [str, lambda name: "signs\\" + name.replace("/", "\\")])
def test_open_source_reads_zip_like_directory(format_member):
    archive = write_zip("set.zip", write_class_directories("set"), format_member)
    actual, expected = (folders.load(folders.listing(source), CROP_FORMAT) for source in (archive, "set"))
    np.testing.assert_equal(actual, expected)


def test_open_source_keeps_only_class_of_zip():
    touch_files("set/Stop/a.png", "set/README.txt")
    assert list_labels(write_zip("set.zip", "set")) == {"set.zip/Stop/a.png": "Stop"}


def test_open_source_opens_table_in_zip():
    touch_files("set/test/a.png")
    write_text("set/t.csv", "path,label\ntest/a.png,x")
    write_zip("set.zip", "set")
    assert list_labels("set.zip/t.csv") == {"set.zip/test/a.png": "x"}


@pytest.mark.parametrize("source", ["absent", "set.zip/absent"])
def test_open_source_rejects_missing_path(source):
    write_zip("set.zip", write_class_directories("set", 1))
    with pytest.raises(InputError, match=f"{source} does not exist"):
        folders.listing(source)
