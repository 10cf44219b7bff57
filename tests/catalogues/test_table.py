import pytest

from helpers.catalogue_files import draw_disc, write_catalogue
from mlf_kelm_jax import catalogues
from mlf_kelm_jax.errors import InputError

IMAGES = {"BE_A1": draw_disc("red"), "BE_B2": draw_disc("green")}
EXPECTED = {"Curve": "A1", "Défense d'entrer": "B2"}


def get_codes(catalogue):
    return {
        name: item.code for name, item in zip(catalogue.drawings.class_names, catalogue.class_metadata, strict=True)
    }


@pytest.mark.parametrize(
    "table",
    [
        "path,code,name\nBE_A1.png,A1,Curve\nBE_B2.png,B2,Défense d'entrer\n",
        "\ufeffSigns\r\n\r\nNAME;Code;File Name\r\n"
        "Curve;A1;be_a1.PNG\r\n;;\r\nDéfense d'entrer;B2;C:\\signs\\BE_B2.svg\r\n",
        "country\tcode\tname\nbe\tBE_A1\ta1: Curve[a]\nbe\tBE_B2\tDéfense&nbsp;d'entrer.\nbe\tBE_C3\tNot drawn\n",
    ],
)
def test_load_reads_table_as_users_save_it(table, tmp_path):
    assert get_codes(catalogues.load(write_catalogue(tmp_path, IMAGES, table))) == EXPECTED


def test_load_finds_rows_of_its_directory_in_parent_index(tmp_path):
    rows = "AT/BE_A1.png,AT,X9,Other\nBE/BE_A1.png,BE,A1,Curve\nBE/BE_B2.png,BE,B2,Défense d'entrer\n"
    write_catalogue(tmp_path, {}, f"path,country,code,name\n{rows}")
    catalogue = catalogues.load(write_catalogue(tmp_path / "BE", IMAGES))
    assert (get_codes(catalogue), catalogue.country) == (EXPECTED, "BE")
    assert get_codes(catalogues.load(write_catalogue(tmp_path / "mine", IMAGES))) == dict.fromkeys(IMAGES)


def test_load_keeps_and_reports_drawing_without_row(tmp_path):
    catalogue = catalogues.load(write_catalogue(tmp_path, IMAGES, "file,code\nBE_A1,A1\n"))
    assert get_codes(catalogue) == {"A1": "A1", "BE_B2": None}
    assert "It has no row for BE_B2." in catalogue.notes


def test_load_appends_code_to_repeated_name(tmp_path):
    catalogue = catalogues.load(write_catalogue(tmp_path, IMAGES, "file,code,name\nBE_A1,A1,Stop\nBE_B2,B2,STOP\n"))
    assert get_codes(catalogue) == {"Stop (A1)": "A1", "STOP (B2)": "B2"}


def test_load_joins_designs_with_same_code_and_name(tmp_path):
    catalogue = catalogues.load(write_catalogue(tmp_path, IMAGES, "file,code,name\nBE_A1,A1,Stop\nBE_B2,A1,Stop\n"))
    assert (get_codes(catalogue), catalogue.drawings.labels.tolist()) == ({"Stop": "A1"}, [0, 0])


def test_load_gives_each_of_two_similar_file_names_its_row(tmp_path):
    images = {"Z1": draw_disc("red"), "Z1_": draw_disc("green")}
    catalogue = catalogues.load(write_catalogue(tmp_path, images, "file,code,name\nZ1_,Z1/,End\nZ1,Z1,Start\n"))
    assert get_codes(catalogue) == {"End": "Z1/", "Start": "Z1"}
    assert [path.stem for path in catalogue.drawings.paths] == ["Z1_", "Z1"]


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("file,name\nBE_A1,Curve\n", "no column named code"),
        ("code,name\nX1,Curve\n", "lists none of the drawings"),
        ("code,name\nBE_A1,Curve\nBE_A1,Bend\n", "line 3: BE_A1 already has another code or name, in line 2"),
        ("code,name\nBE_A1,Défense\n".encode("cp1252"), "line 2: name is not UTF-8"),
        ("code,country\nBE_A1,Belgium\n", "line 2: country is 'BELGIUM', which is not a two-letter code"),
        ("code,same_as\nBE_A1,X1\n", "same_as of BE_A1 is 'X1'"),
    ],
)
def test_load_rejects_invalid_table(table, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        catalogues.load(write_catalogue(tmp_path, IMAGES, table))


def test_load_needs_code_table_to_choose_between_tables(tmp_path):
    write_catalogue(tmp_path, IMAGES, "code,name\nBE_A1,Curve\n")
    (tmp_path / "sources.csv").write_text("file,author\nBE_A1.png,unknown\n")
    assert "Curve" in get_codes(catalogues.load(tmp_path))
    (tmp_path / "french.csv").write_text("code,name\nBE_A1,Virage\n")
    with pytest.raises(InputError, match=r"more than one table.*--code_table"):
        catalogues.load(tmp_path)
    assert "Virage" in get_codes(catalogues.load(tmp_path, code_table=tmp_path / "french.csv"))
