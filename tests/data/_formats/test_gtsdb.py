import pytest

from helpers.detection_layouts import SIGNS, move_to_zip, read_signs, write_gtsdb, write_images
from helpers.layouts import touch_files, write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("store", [str, move_to_zip])
@pytest.mark.parametrize("source", ["set", "set/gt.txt"])
@pytest.mark.parametrize("image_directory", ["set", "set/scenes"])
def test_read_listing_reads_scenes_and_not_crops(image_directory, source, store):
    write_gtsdb(image_directory, "set/gt.txt")
    assert read_signs(store(source), class_names=write_text("names.txt", "stop\nno")) == SIGNS


def test_read_listing_skips_absent_scenes_and_repeated_rows(caplog):
    write_images("set")
    write_text("set/gt.txt", "b.ppm;20;20;39;35;1\nb.ppm;20;20;39;35;1\nz.ppm;1;1;9;9;1")
    assert [entry.path.name for entry in folders.listing("set")] == ["b.png"]
    assert "skipped 1 of the scenes" in caplog.text


def test_read_listing_accepts_spreadsheet_export():
    write_images("set")
    write_text("set/gt.txt", "Ground truth,,,,,,\n,,,,,,\nB.ppm,,2.0E+01,20,39,35,01\n")
    [entry] = folders.listing("set")
    assert (entry.path.name, entry.label, entry.box.corners) == ("b.png", "1", (20, 20, 40, 36))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.ppm;8;4;23;19;0\na.ppm;1;1;9;9;43", "gt.txt, line 2: the class is 43"),
        ("a.ppm;8;4;23\na.ppm;1;1;9;9;4", "gt.txt, line 1: expected"),
        ("a.ppm;88;4;99;19;0", "gt.txt, line 1: .* lies outside"),
        ("a.ppm;998;4;1020;26;1\na.ppm;1,268;4;1,299;35;1\n", "line 2: left is '1,268', which may be thousands"),
        ("z.ppm;8;4;23;19;0", "None of the scenes .* move that file away"),
    ],
)
def test_read_listing_rejects_invalid_file(text, message):
    write_images("images")
    write_text("gt.txt", text)
    with pytest.raises(InputError, match=message):
        read_signs(".")


@pytest.mark.parametrize(("directory", "scene_count"), [("TestIJCNN2013Download", 2), ("scenes", 300)])
def test_read_listing_gives_test_archive_no_training_boxes(directory, scene_count):
    write_text("gt.txt", "00001.ppm;1;1;9;9;1\n00599.ppm;1;1;9;9;2")
    touch_files(*(f"{directory}/{number:05d}.ppm" for number in range(scene_count)))
    with pytest.raises(InputError, match=f"{directory} is GTSDB's test archive"):
        folders.listing(".")
    touch_files("TrainIJCNN2013/00001.ppm")
    assert [entry.path.parent.name for entry in folders.listing("gt.txt")] == ["TrainIJCNN2013"]
