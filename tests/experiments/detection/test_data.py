import shutil

import numpy as np
import pytest

from experiments.detection import data, synthetic_data
from helpers.server import serve_directory
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes._training.copy_paste import Sources


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return synthetic_data.write_dataset(tmp_path_factory.mktemp("scenes"), 6)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_directory(tmp_path, monkeypatch) as server:
        monkeypatch.setattr(data, "URL", f"{server.url}Full.zip")
        yield server


def test_splits_divide_images_by_number(data_dir):
    splits = data.load_splits(data_dir, 1 / 3)
    actual = {name: [int(image.file.name[:5]) for image in images] for name, images in splits.items()}
    assert actual == {"train": [0, 1, 2, 3], "validation": [4, 5], "test": [600, 601, 602]}


def test_splits_include_images_without_signs(tmp_path):
    data_dir = synthetic_data.write_dataset(tmp_path, 2)
    (data_dir / "gt.txt").write_text("00001.ppm;10;20;39;49;14\n")
    background, annotated = data.load_splits(data_dir, 0)["train"]
    assert background.boxes.shape == (0, 4)
    assert (annotated.boxes.tolist(), annotated.labels.tolist()) == ([[10, 20, 40, 50]], [14])


def test_download_archive_is_fetched_once_and_read_without_extraction(data_dir, tmp_path, server):
    shutil.make_archive(tmp_path / "Full", "zip", data_dir.parent, data_dir.name)
    path = data.download_archive(tmp_path / "cache")
    assert data.download_archive(tmp_path / "cache") == path
    assert (server.request_count, list(path.parent.iterdir())) == (1, [path])
    for actual, expected in zip(data.load_splits(path, 0)["test"], data.load_splits(data_dir, 0)["test"], strict=True):
        np.testing.assert_array_equal(actual.boxes, expected.boxes)
        assert actual.read_rgb_image() == expected.read_rgb_image()


def test_download_archive_discards_other_content(tmp_path, server):
    (tmp_path / "Full.zip").write_text("<html>")
    with pytest.raises(InputError, match=r"did not return a zip.*--data_dir"):
        data.download_archive(tmp_path / "cache")
    assert not list((tmp_path / "cache/gtsdb").iterdir())


def test_add_extra_boxes_adds_each_kind_to_its_image(tmp_path, monkeypatch):
    data_dir = synthetic_data.write_dataset(tmp_path, 2)
    (data_dir / "gt.txt").write_text("00001.ppm;10;20;39;49;14\n")
    table_path = tmp_path / "extra_boxes.csv"
    table_path.write_text("image,x1,y1,x2,y2,kind\n1,10,50,40,60,sign\n1,1,2,3,4,ignored\n0,5,6,7,8,negative\n")
    monkeypatch.setattr(data, "_EXTRA_BOXES_PATH", table_path)
    actual = data.add_extra_boxes(Sources(data.load_splits(data_dir, 0)["train"]))
    assert [image.boxes.tolist() for image in actual.images] == [[], [[10, 20, 40, 50], [10, 50, 40, 60]]]
    assert [image.labels.tolist() for image in actual.images] == [[], [14, -1]]
    assert [image.ignored_boxes.tolist() for image in actual.images] == [[], [[1, 2, 3, 4]]]
    assert [boxes.tolist() for boxes in actual.hard_negatives] == [[[5, 6, 7, 8]], []]


def test_extra_boxes_lie_only_in_training_images():
    numbers = np.loadtxt(data._EXTRA_BOXES_PATH, int, delimiter=",", skiprows=1, usecols=0)
    assert numbers.max() < data.TRAIN_IMAGE_COUNT
