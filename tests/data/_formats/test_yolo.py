import pytest

from helpers.detection_layouts import DATA_YAML, SIGNS, read_signs, write_images, write_yolo
from helpers.layouts import write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("1 0.375 0.7 0.25 0.4 0.93", id="score"),
        pytest.param("\r1 0.375 0.7 0.25 0.4\r1 0.375 0.7 0.25 0.4\r", id="repeated"),
        pytest.param("1 0.25 0.5 0.5 0.6 0.3 0.9", id="polygon"),
        pytest.param("1 0.25 0.5 0.5 0.5 0.5 0.9 0.25 0.9 0.1", id="polygon and score"),
        pytest.param("\ufeff1.0\t0,375\t0,7\t0,25\t0,4\r\n\r\n", id="decimal comma"),
        pytest.param("1,3.75e-1,0.7,0.25,0.4\n1, 0.375, 0.7, 0.25, 0.4", id="commas"),
        pytest.param("1 0.375 0.7 0.25 0.4,\n", id="trailing comma"),
    ],
)
def test_read_listing_accepts_line_variant(text):
    write_images("images")
    write_text("labels/b.txt", text)
    write_text("labels/classes.txt", "stop\nno\n")
    assert read_signs(".") == [("b", "no")]


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("labels/a.txt", "\n2 0.5 0.5 0.2 0.2", r"a.txt, line 2: the class 2 is not among the 2 of .*data.yaml"),
        ("labels/a.txt", "-1 0.5 0.5 0.2 0.2", "a.txt, line 1: .* count from 0"),
        ("labels/a.txt", "0 1.1 0.5 0.2 0.2", "a.txt, line 1: .* lies outside"),
        ("labels/a.txt", "0 16 12 16 16", "a.txt, line 1: .* fractions"),
        ("labels/a.txt", "0 0.5 0.5 0.2", "a.txt, line 1: expected a class"),
        ("data.yaml", "names: [stop", "data.yaml is not valid YAML"),
        ("classes.txt", "no\nstop\n", "name the classes differently"),
    ],
)
def test_read_listing_rejects_invalid_file(path, text, message):
    write_yolo("images", "labels")
    write_text("data.yaml", DATA_YAML)
    write_text(path, text)
    with pytest.raises(InputError, match=message):
        read_signs(".")


def test_read_listing_keeps_indices_without_names_file(caplog):
    write_yolo("images", "labels")
    assert [entry.label for entry in folders.listing(".")] == ["0", "1", "1"]
    assert "no data.yaml or classes.txt" in caplog.text


def test_read_listing_skips_yaml_without_names():
    write_yolo("images", "labels")
    write_text("args.yaml", "epochs: 3")
    write_text("signs.yml", "names:\n  1: no\n  0: stop\n")
    assert read_signs(".", class_names=False) == SIGNS


def test_read_listing_prefers_named_file_of_class_names():
    write_yolo("images", "labels")
    write_text("data.yaml", DATA_YAML)
    write_text("classes.txt", "no\nstop\n")
    assert read_signs(".", class_names="data.yaml") == read_signs("data.yaml") == SIGNS


def test_read_listing_accepts_yaml_with_only_class_count():
    write_yolo("images", "labels")
    write_text("data.yaml", "nc: 2\n")
    for source in ".", "data.yaml":
        assert [entry.label for entry in folders.listing(source)] == ["0", "1", "1"]
    write_text("classes.txt", "stop\nno\n")
    assert read_signs(".") == SIGNS


@pytest.mark.parametrize("names", [["30 km/h", "50 km/h"], ["2 t", "1 m"], ["30 zone", "20 zone"]])
def test_read_listing_accepts_names_that_start_with_number(names):
    write_yolo("images", "labels")
    write_text("classes.txt", "\n".join(names))
    assert [entry.label for entry in folders.listing(".")] == [names[0], names[1], names[1]]
