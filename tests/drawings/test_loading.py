import numpy as np
import pytest

from helpers.drawing_files import draw_ring, encode_image, make_svg, write_file
from mlf_kelm_jax import drawings
from mlf_kelm_jax.errors import InputError


def test_load_names_classes_by_file_or_directory(tmp_path):
    for name in "10.svg", "2.SVG", "No entry.svg", "no_entry/b.svg", ".hidden.svg", "notes.txt":
        write_file(tmp_path / name, make_svg())
    write_file(tmp_path / "no_entry" / "a.png", encode_image(draw_ring("white")))
    actual = drawings.load(tmp_path)
    assert actual.class_names == ("2", "10", "No entry")
    labels_by_name = {path.name: label for path, label in zip(actual.paths, actual.labels, strict=True)}
    assert labels_by_name == {"2.SVG": 0, "10.svg": 1, "No entry.svg": 2, "a.png": 2, "b.svg": 2}
    assert (actual.images.shape, actual.images.dtype) == ((5, 64, 64, 4), np.uint8)


def test_load_single_file_is_one_class(tmp_path):
    assert drawings.load(write_file(tmp_path / "10.svg", make_svg())).class_names == ("10",)


def test_load_keeps_each_image_with_its_path(tmp_path):
    for index in range(20):
        write_file(tmp_path / f"{index:02}.svg", make_svg(f'<circle cx="50" cy="50" r="40" fill="rgb({index},0,0)"/>'))
    actual = drawings.load(tmp_path)
    assert actual.images[:, 32, 32, 0].tolist() == [int(path.stem) for path in actual.paths] == list(range(20))


def test_load_missing_directory(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        drawings.load(tmp_path / "missing")


def test_load_empty_directory(tmp_path):
    with pytest.raises(InputError, match="holds no drawings"):
        drawings.load(tmp_path)


def test_load_no_usable_drawing(tmp_path):
    with pytest.raises(InputError, match="could be used"):
        drawings.load(write_file(tmp_path / "a.png", b""), on_error=lambda error: None)


@pytest.fixture
def partly_invalid_directory(tmp_path):
    for name, content in {"a.eps": "%!PS", "b.svg": make_svg(""), "c.png": "text", "d.svg": make_svg()}.items():
        write_file(tmp_path / name, content)
    return tmp_path


def test_load_reports_invalid_files_in_order_and_skips_them(partly_invalid_directory):
    errors = []
    assert drawings.load(partly_invalid_directory, errors.append).class_names == ("d",)
    expected = [("a.eps", "Export it as SVG"), ("b.svg", "blank"), ("c.png", "image")]
    for error, (name, message) in zip(errors, expected, strict=True):
        assert name in str(error)
        assert message in str(error)


def test_load_raises_first_error_by_default(partly_invalid_directory):
    with pytest.raises(InputError, match=r"a\.eps"):
        drawings.load(partly_invalid_directory)


@pytest.mark.parametrize(
    ("file_names", "expected"),
    [
        (["ZF111.svg", "ZF111_.svg"], ("ZF111", "ZF111_ (2)")),
        (["A01.png", "A1.svg"], ("A01", "A1 (2)")),
        (["a-b.png", "a_b.png"], ("a-b", "a_b (2)")),
        (["Give way.svg", "give_way.png"], ("Give way",)),
    ],
)
def test_load_keeps_files_with_similar_names_apart(file_names, expected, tmp_path, caplog):
    for name in file_names:
        write_file(tmp_path / name, make_svg() if name.endswith("svg") else encode_image(draw_ring("white")))
    assert sorted(drawings.load(tmp_path).class_names) == sorted(expected)
    assert ("are two classes" in caplog.text) == (len(expected) == 2)
