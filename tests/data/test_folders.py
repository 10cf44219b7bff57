import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers.layouts import (
    list_labels,
    load_images,
    touch_files,
    write_class_directories,
    write_signs,
    write_text,
    write_zip,
)
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


FORMAT = ImageFormat(16, colour=True)


def make_scene(size=(400, 200)):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)).resize(size)


def crop_to_array(image, box):
    return image_io.resize_to_format(image.crop(box), FORMAT)


def test_find_yields_images_in_order_and_videos_on_request():
    touch_files("set/b.png", "set/a/c.JPG", "set/a.mp4", "set/notes.txt")
    assert list(map(str, folders.find(["set", "x"]))) == ["set/a/c.JPG", "set/b.png", "x"]
    assert Path("set/a.mp4") in folders.find(["set"], videos=True)


def test_find_rejects_directory_without_images():
    with pytest.raises(InputError, match="holds no images"):
        list(folders.find(["."]))


def test_listing_skips_unnamed_signs(caplog):
    touch_files("_unknown/a.png", "Unknown/b.png")
    assert list_labels(".") == {"Unknown/b.png": "Unknown"}
    assert "still filed under _unknown: 1." in caplog.text


def test_read_decodes_each_image_once_at_full_size(monkeypatch):
    make_scene((1600, 800)).save("f.jpg")
    shutil.copy("f.jpg", "g.jpg")
    write_text("t.csv", "path,label,x,y,w,h\nf.jpg,a,0,0,20,20\ng.jpg,a,0,0,9,9\nf.jpg,b,1500,700,100,100")
    decoded_names, read_image = [], image_io.read_image

    def record_read(path, *arguments, **options):
        decoded_names.append(path.name)
        return read_image(path, *arguments, **options)

    monkeypatch.setattr(image_io, "read_image", record_read)
    first, second, other = folders.listing("t.csv")
    [(entries, actual)] = folders.read([first, other, second], FORMAT)
    assert (entries, decoded_names) == ([first, second, other], ["f.jpg", "g.jpg"])
    with Image.open("f.jpg") as image:
        expected = [crop_to_array(image, (0, 0, 25, 25)), crop_to_array(image, (1490, 690, 1600, 800))]
    np.testing.assert_array_equal(actual[:2], expected)


@pytest.mark.parametrize("cells", [",,200,40,300,120", "400,200,200,40,300,120", "200,400,40,100,120,200"])
@pytest.mark.parametrize(("crop", "expected_box"), [(False, (190, 32, 310, 128)), (True, (200, 40, 300, 120))])
def test_load_crops_exif_rotated_image(cells, crop, expected_box):
    (exif := Image.Exif())[274] = 6
    make_scene().transpose(Image.Transpose.ROTATE_90).save("f.png", exif=exif)
    write_text("t.csv", f"path,label,width,height,x1,y1,x2,y2\nf.png,a,{cells}")
    actual = load_images("t.csv", ImageFormat(16, colour=True, crop=crop))
    np.testing.assert_array_equal(actual, [crop_to_array(make_scene(), expected_box)])


@pytest.mark.parametrize("is_readable", [True, False])
def test_stream_stops_within_one_image_on_interrupt(is_readable, monkeypatch):
    started, resume, threads = threading.Event(), threading.Event(), []

    def read_image(*arguments, **options):
        threads.append(threading.current_thread())
        if len(threads) > 512:
            started.set()
            resume.wait(10)
            if not is_readable:
                raise InputError("corrupt")
        return Image.new("L", (1, 1))

    monkeypatch.setattr(image_io, "read_image", read_image)
    batches = folders.stream([Path("a.png")] * 2000, ImageFormat(1), lambda error: None)
    assert len(next(batches)[0]) == 512
    assert started.wait(10)
    with pytest.raises(KeyboardInterrupt):
        batches.throw(KeyboardInterrupt)
    resume.set()
    threads[-1].join(10)
    assert len(threads) == 513


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("DATA", "TEST"), ("Training", "valid")])
def test_dataset_uses_named_splits(train, test):
    write_class_directories(f"set/{train}", 3)
    write_class_directories(f"set/{test}", 1, {"C": 9, "b": 5})
    for source in "set", "set", write_zip("set.zip", "set"):  # The second read comes from the cache.
        actual = folders.dataset(source, FORMAT, seed=0, cache_dir=Path("cache"))
        assert (actual.name, actual.class_names, actual.test.labels.tolist()) == ("set", ("a", "b", "c"), [2, 1])
        np.testing.assert_array_equal(actual.train.images, load_images(f"set/{train}", FORMAT))


def test_dataset_rejects_test_class_missing_from_training():
    write_class_directories("set/train", 1)
    write_class_directories("set/test", 1, {"d": 1})
    with pytest.raises(InputError, match="training split lacks: d"):
        folders.dataset("set", FORMAT, seed=0)


def test_dataset_prefers_test_split_and_notes_leakage():
    write_class_directories("set/val", 2)
    shutil.copytree(write_class_directories("set/train", 1), "set/test")
    validation_note, leakage_note = folders.dataset("set", FORMAT, seed=0).notes
    assert "validation split is not used" in validation_note
    assert "3 of the 3 test images" in leakage_note


def test_dataset_without_splits_holds_out_groups():
    labels = {"a": 0, "b": 5, "c": 9}
    write_signs("set", {f"{name}/{t}_{n}.png": labels[name] for name in labels for t in range(5) for n in range(2)})
    actual, other_seed = (folders.dataset("set", FORMAT, seed=seed) for seed in (0, 1))
    assert actual.test.labels.tolist() == [0, 0, 1, 1, 2, 2]
    assert not set(actual.train.groups) & set(actual.test.groups)
    assert set(actual.test.groups) != set(other_seed.test.groups)
    assert "held out" in actual.notes[0]
