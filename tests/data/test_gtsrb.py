import os
import shutil

import numpy as np
import pytest
from PIL import Image

from helpers import layouts
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

FORMAT = ImageFormat(size=12, crop=True)
FIRST_IMAGE = "GTSRB/Final_Training/Images/00000/00000_00000.ppm"


@pytest.fixture
def root(tmp_path):
    return layouts.write_official_gtsrb(tmp_path / "official")


def assert_same_splits(actual, expected):
    np.testing.assert_equal((actual.train, actual.test), (expected.train, expected.test))


def test_load_reads_labels_tracks_and_pixels(root):
    data = gtsrb.load(root, FORMAT)
    assert data.train.labels.tolist() == [key[0] for key in layouts.TRAIN]
    assert data.train.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert data.test.labels.tolist() == layouts.TEST
    assert set(data.test.sizes) == {20}
    grey = np.asarray(Image.open(root / FIRST_IMAGE))[3:17, 2:22] @ [0.299, 0.587, 0.114]
    expected = Image.fromarray(grey.astype(np.float32)).resize((12, 12), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(data.train.images[0, ..., 0], expected, atol=1.5)
    assert "not comparable" in data.notes[0]
    assert gtsrb.load(root, ImageFormat(colour=True)).train.images.shape == (12, 48, 48, 3)


def copy_in_lower_case(root, destination):
    for path in root.rglob("*.*"):
        target = destination / str(path.relative_to(root)).lower()
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    return destination


def make_kaggle_writer(start):
    def write_copy(root, destination):
        for table in layouts.write_kaggle_gtsrb(destination).glob("*.csv"):
            make_replacer(f",{table.stem}/", f",{start}{table.stem}/")(table)
        return destination

    return write_copy


@pytest.mark.parametrize(
    "make_copy",
    [
        pytest.param(lambda root, destination: root / "GTSRB", id="inner directory"),
        pytest.param(lambda root, destination: destination.symlink_to(root / "GTSRB") or destination, id="link"),
        pytest.param(lambda root, destination: layouts.write_gtsrb_archives(destination, root), id="zips"),
        pytest.param(
            lambda root, destination: layouts.write_gtsrb_archives(root, root), id="zips beside their content"
        ),
        pytest.param(lambda root, destination: layouts.write_kaggle_gtsrb(destination), id="kaggle"),
        pytest.param(
            lambda root, destination: shutil.make_archive(destination, "zip", layouts.write_kaggle_gtsrb(destination)),
            id="kaggle zip",
        ),
        pytest.param(
            lambda root, destination: layouts.write_official_gtsrb(destination / "gtsrb", "GTSRB/Training").parent,
            id="torchvision",
        ),
        pytest.param(make_kaggle_writer("/code/"), id="kaggle with absolute paths"),
        pytest.param(make_kaggle_writer("../input/gtsrb/"), id="kaggle with a notebook's paths"),
        pytest.param(
            lambda root, destination: layouts.write_zip(
                destination.with_suffix(".zip"), root, lambda name: name.replace("/", "\\")
            ),
            id="zip with backslashes",
        ),
        pytest.param(copy_in_lower_case, id="lower case"),
    ],
)
def test_load_gives_same_arrays_for_each_layout(root, tmp_path, make_copy):
    expected, other = gtsrb.load(root, FORMAT), make_copy(root, tmp_path / "other")
    assert_same_splits(gtsrb.load(other, FORMAT), expected)
    assert gtsrb.is_present(other)


def test_is_present_distinguishes_incomplete_copy_from_custom_data(root, tmp_path):
    layouts.write_text(tmp_path / "truncated/GTSRB_Final_Test_GT.zip", "truncated")
    layouts.write_text(tmp_path / "custom/train.csv", "path,label\na.png,x")
    shutil.rmtree(root / "GTSRB/Final_Test")
    (root / "GT-final_test.csv").unlink()
    assert gtsrb.is_present(root)
    assert gtsrb.is_present(tmp_path / "truncated")
    for other in (
        tmp_path / "custom",
        tmp_path / "custom/train.csv",
        root / "GTSRB/Final_Training/Images",
        tmp_path / "no",
    ):
        assert not gtsrb.is_present(other)


def test_as_dataset_notes_only_incomplete_copy(root):
    data = gtsrb.load(root, FORMAT)
    test = data.test.take(np.zeros(12_630, int))
    assert "torchvision" in gtsrb.make_dataset(data.train.take(np.zeros(26_640, int)), test).notes[0]
    assert gtsrb.make_dataset(data.train.take(np.zeros(39_209, int)), test).notes == ()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(";", ","),
        lambda text: text.replace(";", "\t").upper(),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Test labels;;\n\n" + text.replace("\n", "\n;;;\n\n"),
        lambda text: '"' + text.replace(";", '"; "').replace("\n", '"\n"') + '"',
        lambda text: text.replace(";10\n", ";10.0\n") + "\n" + text,
    ],
)
def test_load_accepts_resaved_table(root, change):
    expected, table = gtsrb.load(root, FORMAT), root / "GT-final_test.csv"
    table.write_bytes(change(table.read_text()).encode())
    assert_same_splits(gtsrb.load(root, FORMAT), expected)


def make_replacer(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("GT-final_test.csv", os.remove, "lacks the test labels, GT-final_test.csv"),
        ("GT-final_test.csv", make_replacer("ClassId", "Other"), "GT-final_test.csv has no column named ClassId"),
        ("GT-final_test.csv", make_replacer(";10\n", ";43\n"), "GT-final_test.csv, line 2: ClassId is 43"),
        ("GT-final_test.csv", make_replacer(";10\n", ";ten\n"), "line 2: ClassId is 'ten'"),
        ("GT-final_test.csv", make_replacer("00001.ppm", "00000.ppm"), "00000.ppm is annotated twice"),
        ("GT-final_test.csv", make_replacer(";2;3;22;", ";30;3;40;"), "lies outside .*00000.ppm"),
        (FIRST_IMAGE, os.remove, "00000_00000.ppm is missing, but .*GT-00000.csv lists it"),
        (FIRST_IMAGE, lambda path: os.truncate(path, 200), "00000_00000.ppm"),
        (FIRST_IMAGE, lambda path: os.truncate(path, 0), "00000_00000.ppm"),
        ("GTSRB/Final_Training/Images/00007", os.mkdir, "00007/GT-00007.csv is missing"),
        ("GTSRB/Final_Test", shutil.rmtree, "no test images in GTSRB/Final_Test/Images"),
        ("GTSRB/Final_Training", shutil.rmtree, "holds no GTSRB training images"),
        ("GTSRB_Final_Test_GT.zip", lambda path: path.write_text("truncated"), "GTSRB_Final_Test_GT.zip is damaged"),
        ("copy", layouts.write_official_gtsrb, "more than one copy"),
        ("", lambda path: (shutil.rmtree(path), path.mkdir()), "official is empty"),
        ("", shutil.rmtree, "official does not exist"),
    ],
)
def test_load_rejects_corruption_despite_warm_cache(root, tmp_path, name, corrupt, message):
    gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache")
    corrupt(root / name)
    with pytest.raises(InputError, match=message):
        gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache")


def test_load_reuses_cache(root, tmp_path, monkeypatch):
    expected = gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache")
    monkeypatch.setattr(image_io, "read_image", None)
    assert_same_splits(gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache"), expected)


def test_load_keys_cache_by_image_format(root, tmp_path):
    gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache")
    uncropped = ImageFormat(size=12)
    assert_same_splits(gtsrb.load(root, uncropped, cache_dir=tmp_path / "cache"), gtsrb.load(root, uncropped))


def test_load_keys_cache_by_files_and_labels(root, tmp_path):
    gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache")
    status = (root / FIRST_IMAGE).stat()
    layouts.write_noise_image(root / FIRST_IMAGE, 999)
    os.utime(root / FIRST_IMAGE, ns=(status.st_atime_ns, status.st_mtime_ns))
    make_replacer(";10\n", ";11\n")(root / "GT-final_test.csv")
    assert_same_splits(gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache"), gtsrb.load(root, FORMAT))


def test_load_recomputes_corrupt_cache(root, tmp_path):
    expected = gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache")
    for path in (tmp_path / "cache").iterdir():
        os.truncate(path, 100)
    assert_same_splits(gtsrb.load(root, FORMAT, cache_dir=tmp_path / "cache"), expected)
