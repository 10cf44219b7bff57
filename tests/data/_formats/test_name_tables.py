import pytest

from helpers.layouts import list_labels, touch_files, write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture(autouse=True)
def numbered_classes(working_directory):
    touch_files("set/01/a.png", "set/02/b.png")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.csv", "id;SignName\n1;a\n2;b\n3;unused"),
        ("n.txt", "ClassId,Name\n1,a\n2,b"),
        ("n.txt", "1: a\n2: b"),
        ("n.txt", "2,b\n1,a"),
        ("n.txt", "none\na\nb\n"),
        ("n.yaml", "names: [none, a, b]"),
    ],
)
def test_rename_labels_reads_each_file_type(name, text):
    assert list(list_labels("set", class_names=write_text(name, text)).values()) == ["a", "b"]


def test_rename_labels_keeps_classes_with_one_name_apart():
    actual = list_labels("set", class_names=write_text("n.csv", "ClassId,Name\n1,Bend\n2,bend\n"))
    assert list(actual.values()) == ["Bend (1)", "bend (2)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 a\n2 b\n3 c", "part of its name"),
        ("x\ny", "no name for the class 02"),
        ("1: a\n2: b\n1: c", "line 3: the class 1 was given another name"),
    ],
)
def test_rename_labels_rejects_invalid_file(text, message):
    with pytest.raises(InputError, match=message):
        folders.listing("set", class_names=write_text("n.txt", text))


def test_listing_rejects_directory_as_class_names():
    with pytest.raises(InputError, match="Expected a file, but set is a directory"):
        folders.listing("set", class_names="set")


@pytest.mark.parametrize("path", ["set/labels.csv", "signnames.csv"])
@pytest.mark.parametrize("known", [(), ("Stop", "Give way", "Parking")])
def test_check_no_unused_table_names_file_and_flag(path, known):
    write_text(path, "ClassId,Name\n1,Stop\n2,Give way")
    with pytest.raises(InputError, match=rf"{path} has names for them.*--class_names"):
        folders.listing("set", known=known)


def test_check_no_unused_table_only_notes_names_that_the_model_lacks(caplog):
    write_text("signnames.csv", "ClassId,Name\n1,Halt\n2,Yield")
    assert len(folders.listing("set", known=("Stop", "Give way", "Parking"))) == 2
    assert "signnames.csv is not used" in caplog.text


@pytest.mark.parametrize(
    "text", ["ClassId,Name\n1,Stop", "path,label,name\na.png,1,Stop\nb.png,2,Give way", "a,b\n1,2"]
)
def test_check_no_unused_table_ignores_other_tables(text):
    write_text("other.csv", text)
    assert len(folders.listing("set")) == 2


def test_check_no_unused_table_is_skipped_with_class_names_false():
    write_text("signnames.csv", "ClassId,Name\n1,Stop\n2,Give way")
    assert len(folders.listing("set", class_names=False)) == 2
