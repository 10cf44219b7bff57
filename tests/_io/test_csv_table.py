import pytest

from mlf_kelm_jax._io import csv_table
from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.errors import InputError


@pytest.fixture
def read_cells(tmp_path):
    def read_cells(content):
        (tmp_path / "t.csv").write_bytes(content)
        table = csv_table.read_table(File(f"{tmp_path}/t.csv"), ("path", "file name"), "label")
        return [(row.get_text("path"), row.get_text("label")) for row in table.rows]

    return read_cells


def make_row(cell):
    return csv_table.Row({"x": cell}, File("t.csv"), 2)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"path,label\na,1\nb,2\n", id="plain"),
        pytest.param(b"\xef\xbb\xbfLABEL;File_Name\r\n1;a\r\n2;b", id="BOM, alias and order"),
        pytest.param(b"Signs\t\n\npath\tlabel\n\t\na\t1\n\nb\t2\n", id="title and empty rows"),
        pytest.param(b'"path" | "label"\n"a"| "1"\n b |2 |\n', id="bars, quotes and spaces"),
        pytest.param(b"sep=;\npath;label\na;1\n\xef\xbb\xbfpath;label\nb;2\n", id="concatenated"),
    ],
)
def test_read_table_accepts_variant(read_cells, content):
    assert read_cells(content) == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,other\n", "no column named label"),
        ("path,label\na,1\n".encode("utf-16"), "must be a UTF-8 CSV"),
        (b"path,label,Label\n", "more than one column named label"),
        (b"Title\npath,label\na,Arr\xeat\n", "line 3: label is not UTF-8"),
        (b"path,label\na,Weight 3,5 t\n", "line 2: it has more cells"),
        (b'path,label\na,"Stop\nb,Yield\n', "not closed"),
    ],
)
def test_read_table_rejects_invalid_file(read_cells, content, message):
    with pytest.raises(InputError, match=message):
        read_cells(content)


@pytest.mark.parametrize("cell", ["1200.5", "1200,5", "1,200.5", "1.200,5", "1 200,5", "1.2005E+03"])
def test_parse_number_accepts_locale_variant(cell):
    assert make_row(cell).parse_number("x") == 1200.5


def test_parse_integer_rejects_three_decimal_zeros():
    with pytest.raises(InputError, match=r"line 2: x is '1\.000', which is not an integer"):
        make_row("1.000").parse_integer("x")


def test_parse_coordinates_reads_three_decimals_among_other_decimals():
    assert csv_table.parse_coordinates([make_row("1.268"), make_row("0.5")], "x") == [1.268, 0.5]


@pytest.mark.parametrize(("cell", "expected"), [("'=1+1", "=1+1"), ("'-5", "-5"), ("'t Zand", "'t Zand")])
def test_unescape_formula_removes_only_escape(cell, expected):
    assert csv_table.unescape_formula(cell) == expected
