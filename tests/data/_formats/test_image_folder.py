import pytest

from helpers.layouts import list_labels, touch_files
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


def test_read_listing_uses_first_level_as_classes():
    expected = {"stop/a.png": "stop", "stop/pole 1/b.png": "stop", "yield/pole 2/rear/c.png": "yield"}
    touch_files(*expected)
    assert list_labels(".") == expected


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["more/a", "more/b"], "more has only subdirectories"),
        (["train/a", "train/b", "Meta"], "train has only subdirectories"),
        (["day/stop", "day/yield", "night/Stop"], r"first level \(day, night\) or the second, .* \(Stop\)"),
        (["images"], "images is not a class"),
        (["img"], "img is not a class"),
    ],
)
def test_read_listing_rejects_ambiguous_layout(directories, message):
    touch_files(*(f"{directory}/sign.png" for directory in directories))
    with pytest.raises(InputError, match=message):
        folders.listing(".")


def test_read_listing_reports_image_outside_classes():
    touch_files("a/1.png", "loose.png")
    errors = []
    assert list_labels(".", errors.append) == {"a/1.png": "a"}
    assert ["loose.png is in no class" in str(error) for error in errors] == [True]


def test_read_listing_logs_skipped_files_and_directories(caplog):
    touch_files("set/a/1.png", "set/a/notes.txt", "set/b/notes.txt")
    assert list_labels("set") == {"set/a/1.png": "a"}
    assert "skipped 2 files that are not images in set (2 .txt)" in caplog.text
    assert "set/b has no images" in caplog.text
