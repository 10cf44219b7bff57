from pathlib import Path

import pytest

from helpers import layouts
from helpers.layouts import list_labels, touch_files, write_text, write_zip
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


EXPECTED = {"set/train/10/sign 1.png": "a", "set/train/2/sign 0.png": "b"}
PREDICTION_HEADER = "path,label,name,confidence,unknown,folder\n"


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        "train/{}/sign {}.png",
        "./train/{}/SIGN {}.PNG",
        "TRAIN\\{}\\Sign {}.PNG",
        "C:\\Users\\me\\train\\{}\\sign {}.png",
        "/code/train/{}/sign {}.png",
        "file:///code/train/{}/sign {}.png",
        "../input/x/train/{}/sign {}.png",
        "set/train/{}/sign {}.png",
        "train/{}/sign {}",
        "{}/sign {}.png",
        "sign {1}.png",
        "sign {1}",
        "sign {1}.ppm",
    ],
)
def test_resolve_image_paths_accepts_path_variant(pattern, is_zipped):
    touch_files(*EXPECTED)
    write_text("set/labels.csv", f"path,label\n{pattern.format(2, 0)},b\n{pattern.format(10, 1)},a\n")
    actual = list_labels(write_zip("set.zip", "set") if is_zipped else "set/labels.csv")
    assert [(path.replace(".zip", ""), label) for path, label in actual.items()] == list(EXPECTED.items())


def test_resolve_image_paths_matches_decomposed_accents():
    touch_files("Arre\u0302t.png")  # As macOS spells file names.
    assert list(list_labels(write_text("t.csv", "path,label\nArr\u00eat.png,x")).values()) == ["x"]


def test_resolve_image_paths_reports_missing_images_once():
    touch_files("1.png", "2.png", "other/3.png")
    errors = []
    actual = list_labels(write_text("t.csv", "path,label\n1.png,x\n2.png,x\n3.png,x\n4.png,x"), errors.append)
    assert list(actual) == ["1.png", "2.png"]
    assert ["2 of its 4 rows" in str(error) and "3.png (line 4)" in str(error) for error in errors] == [True]


@pytest.mark.parametrize("path", ["test/3.png", "/code/test/3.png", "val/3.png"])
def test_resolve_image_paths_does_not_match_other_directory(path):
    touch_files("train/3.png", "test/1.png")
    with pytest.raises(InputError, match="cannot be found"):
        folders.listing(write_text("t.csv", f"path,label\n{path},x\n"), lambda error: None)


def test_resolve_image_paths_rejects_two_matches():
    touch_files("train/1.png", "test/1.png")
    with pytest.raises(InputError, match=r"line 2: 1.png could be .*test/1.png or .*train/1.png"):
        folders.listing(write_text("t.csv", "path,label\n1.png,x"))


def test_resolve_image_paths_rejects_two_paths_with_one_match():
    touch_files("1.png")
    with pytest.raises(InputError, match=r"day/1.png and night/1.png both match only"):
        folders.listing(write_text("t.csv", "path,label\nday/1.png,x\nnight/1.png,x"))


def test_resolve_image_paths_prefers_longest_suffix():
    touch_files("1.png", "train/1.png")
    assert list(list_labels(write_text("t.csv", "path,label\n/code/train/1.png,x"))) == ["train/1.png"]


def test_find_image_root_uses_directory_named_like_table():
    touch_files("train/1.png", "test/1.png")
    assert list(list_labels(write_text("test.csv", "id,label\n1,x"))) == ["test/1.png"]


def test_resolve_image_paths_finds_gtsrb_test_images():
    root = layouts.write_official_gtsrb(Path("official"))
    expected = {f"official/GTSRB/Final_Test/Images/{n:05}.ppm": str(label) for n, label in enumerate(layouts.TEST)}
    assert list_labels(root / "GT-final_test.csv") == expected


def test_resolve_image_paths_prefers_folder_column():
    touch_files("run/photos/p.png", "out/photos/p.png")
    write_text("out/t.csv", f"{PREDICTION_HEADER}photos/p.png,0,a,1,false,{Path.cwd()}/run\n")
    assert list(list_labels("out/t.csv")) == ["run/photos/p.png"]


def test_resolve_image_paths_uses_table_directory_if_folder_is_gone():
    touch_files("out/photos/p.png")
    write_text("out/t.csv", f"{PREDICTION_HEADER}photos/p.png,0,a,1,false,{Path.cwd()}/gone\n")
    assert list(list_labels("out/t.csv")) == ["out/photos/p.png"]


def test_resolve_image_paths_does_not_search_for_prediction():
    touch_files("out/p.png")
    write_text("out/t.csv", f"{PREDICTION_HEADER}photos/p.png,0,a,1,false,\n")
    with pytest.raises(InputError, match=r"cannot be found.*column `folder`"):
        folders.listing("out/t.csv")
