from pathlib import Path

import pytest

from helpers import layouts
from helpers.detection_layouts import (
    COLOURS,
    CROP_FORMAT,
    DATA_YAML,
    SCENES,
    SIGNS,
    move_to_zip,
    read_signs,
    write_coco,
    write_voc,
    write_yolo,
)
from helpers.layouts import list_labels, touch_files, write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("store", [str, move_to_zip])
@pytest.mark.parametrize(
    ("write", "images", "annotations", "train_source"),
    [
        (write_yolo, "{}/images", "{}/labels", "train"),
        (write_yolo, "images/{}2017", "labels/{}2017", "images/train2017"),
        (write_voc, "{}", "{}", "train"),
        (write_coco, "{}", "{}/_annotations.coco.json", "train"),
        (write_coco, "{}", "annotations/{}.json", "annotations/train.json"),
        (write_coco, "images/{}2017", "annotations/instances_{}2017.json", "annotations/instances_train2017.json"),
    ],
)
class TestAnnotatedSplits:
    @pytest.fixture
    def root(self, working_directory, write, images, annotations, store):
        # The splits' images share a name, so one from the wrong split has other colours.
        for split, scenes in ("train", SCENES), ("val", {"a": SCENES["b"]}):
            write(f"set/{images.format(split)}", f"set/{annotations.format(split)}", scenes)
        write_text("set/data.yaml", DATA_YAML)
        return store("set")

    def test_listing_suggests_one_readable_split(self, root, train_source, images):
        prefix = root.replace(".zip", ".zip/set")
        with pytest.raises(InputError, match=f"Name one of them, such as {prefix}/{train_source}"):
            folders.listing(root)
        assert read_signs(f"{prefix}/{train_source}") == SIGNS
        assert read_signs(f"{prefix}/{images.format('val')}") == [("a", "no")]

    def test_dataset_uses_both_splits(self, root, train_source):
        actual = folders.dataset(root, CROP_FORMAT, seed=0)
        assert actual.class_names == ("no", "stop")
        assert (actual.train.labels.tolist(), actual.test.labels.tolist()) == ([1, 0, 0], [0])
        assert (actual.test.images == COLOURS["no"]).all()


@pytest.mark.parametrize(
    ("write", "list_directory", "line"),
    [
        (write_voc, "ImageSets/Main/", "{}\n"),
        (write_yolo, "", "./images/{}.png\n"),
        (write_yolo, "", "data/images/{}.jpg\n"),
    ],
)
def test_find_splits_reads_image_lists(write, list_directory, line):
    write("set/images", "set/labels")
    write_text("set/obj.names", "stop\nno\n")
    write_text(f"set/{list_directory}train.txt", line.format("a") + line.format("c"))
    write_text(f"set/{list_directory}test.txt", line.format("b"))
    with pytest.raises(InputError, match=f"such as set/{list_directory}train.txt"):
        folders.listing("set")
    assert read_signs(f"set/{list_directory}test.txt") == [("b", "no")]
    assert folders.dataset("set", CROP_FORMAT, seed=0).train.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["Final_Test/a", "Final_Training/a"], "splits Final_Test and Final_Training"),
        (["DATA/a", "DATA/b", "TEST/a", "TEST/b"], "splits TEST and DATA.*such as DATA"),
        (["DATA/a", "DATA/b", "TEST"], "splits TEST and DATA"),
        (["signs/train/a", "signs/val/a", "other"], "such as signs/train"),
    ],
)
def test_find_splits_detects_split_directories(directories, message):
    touch_files(*(f"{directory}/sign.png" for directory in directories))
    with pytest.raises(InputError, match=message):
        folders.listing(".")


@pytest.mark.parametrize("name", ["Train", "Test"])
def test_find_splits_allows_one_class_named_like_split(name):
    touch_files(f"{name}/a.png", "Tram/b.png")
    assert list(list_labels(".").values()) == [name, "Tram"]


def test_find_splits_reads_kaggle_tables():
    actual = folders.dataset(layouts.write_kaggle_gtsrb(Path("set")), CROP_FORMAT, seed=0)
    assert [actual.class_names[label] for label in actual.test.labels] == list(map(str, layouts.TEST))
    assert len(actual.train.labels) == len(layouts.TRAIN)


@pytest.mark.parametrize(
    ("list_path", "line"),
    [
        ("{}.txt", "data/images/{}/{}.png"),
        ("autosplit_{}.txt", "./images/{}/{}.png"),
        ("images/autosplit_{}.txt", "./{}/{}.png"),
        ("{}_list.txt", "C:\\set\\images\\{}\\{}.png"),
    ],
)
def test_find_splits_keeps_lists_with_equal_file_names_apart(list_path, line):
    write_text("set/data.yaml", DATA_YAML)
    for split, clip, scenes in ("train", "clip1", SCENES), ("val", "clip2", {"a": SCENES["b"]}):
        write_yolo(f"set/images/{clip}", f"set/labels/{clip}", scenes)
        write_text(f"set/{list_path.format(split)}", "\n".join(line.format(clip, stem) for stem in scenes))
    with pytest.raises(InputError, match=f"such as set/{list_path.format('train')}"):
        folders.listing("set")
    assert read_signs(f"set/{list_path.format('train')}") == SIGNS
    assert read_signs(f"set/{list_path.format('val')}") == [("a", "no")]
