import pytest

from helpers.layouts import list_labels, touch_files, write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


PREDICTION_ROWS = [
    "path,label,name,confidence,unknown",
    "p.png,0,1,0.9,false",
    "q.png,0,1,1,FALSE",
    "./r.png,0,2,0.5,true",
    "s.png,2,'-5,0.9,false",
]


@pytest.fixture(autouse=True)
def image_files(working_directory):
    touch_files("p.png", "q.png", "r.png", "s.png")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("path,label\np.png,b\nq.png,a\n", id="plain"),
        pytest.param("\ufeffMy signs\r\n\r\nClass;File Name\r\na;q.png\r\n;\r\nb;p.png\r\n", id="spreadsheet"),
        pytest.param("id,label\np,b\nq,a\n", id="id"),
        pytest.param("Name,class\np,b\nq,a\n", id="name as path"),
        pytest.param("path,name\np.png,b\nq.png,a\n", id="name as class"),
        pytest.param("path,label,name\np.png,b,Main Street\nq.png,a,High Street\n", id="text label before name"),
        pytest.param("path,label,name\np.png,1,b\nq.png,0,a\n", id="name before integer label"),
        pytest.param("path,ClassId,name\np.png,1,b\nq.png,0,a\n", id="name before integer ClassId"),
        pytest.param("file,category_id,category_name\np.png,1,b\nq.png,0,a\n", id="category name"),
        pytest.param("path,sign\np.png,b\nq.png,a\n", id="sign"),
        pytest.param("path,label,confidence\np.png,b,1\nq.png,a,0.5\n", id="text label with confidence"),
        pytest.param("filename,ClassId,Name\np.png,b,x\nq.png,a,y\n", id="ClassId before name"),
        pytest.param("filename,a,b,note\np.png,,1.0,dusk\nq.png,1,0,\n", id="one-hot"),
        pytest.param("filename, a, b, Unlabeled\np.png, 0, 1, 0\nq.png, 1, 0, 0\nr.png, 0, 0, 1\n", id="Roboflow"),
        pytest.param("Crop;Filename;Annotation tag;xmin\np.png;r.png;b;1\nq.png;r.png;a;1\n", id="LISA crops"),
    ],
)
@pytest.mark.parametrize("source", ["labels.csv", "."])
def test_read_listing_accepts_column_variant(text, source):
    write_text("labels.csv", text)
    assert list(list_labels(source).items()) == [("p.png", "b"), ("q.png", "a")]


@pytest.mark.parametrize("name", ["labels.txt", "export.txt", "labels.tsv"])
def test_read_listing_accepts_tab_delimited_text(name):
    assert list_labels(write_text(name, "path\tlabel\np.png\tb")) == {"p.png": "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\np.png,x\np.png,y\n", "line 3: .* another label"),
        ("path,label\np.png,x\n./P.PNG,y\n", "line 3: .* another label"),
        ("path,label\np.png,\n", "line 2: label is empty"),
        ("a,b\n", "no column named path"),
        ("filename,x,y\np.png,1,1\n", "line 2: .* a 1 for x, y"),
        ("filename,x,y,z\np.png,1.5,0,0\nq.png,0,1,0\n", r"line 2: .* only 0 and 1 \(y, z\).* none"),
        ("filename,x,y,Unlabeled\np.png,1.5,0,0\nq.png,0,1,0\n", "line 2: .* a 1 for none"),
        ("path,label,confidence,unknown\np.png,0,0.9,false\n", "`name` is gone"),
        ("path,label,name,unknown\np.png,Yield,Stop,false\n", "line 2: label is 'Yield'"),
        ("path,label,name\np.png,0,Main Street\nq.png,0,High Street\n", "line 3: .* delete the other column"),
        ("path,label,name\np.png,0,03-Jan\n", "line 2: a spreadsheet has turned name into '03-Jan'"),
        ("path,class\np.png,2026-03-01\n", "line 2: a spreadsheet has turned class"),
        ("path,label,name,unknown\np,0,1.1,\nq,0,1.1,\nr,1,1.1,\ns,1,1.1,\n", "drops the zero of 1.10"),
        ('image,label\np.png,"[{""x"": 1}]"\n', "line 2: .* Label Studio"),
        ("path,label\nclip.mp4,x\n", "line 2: it names a video"),
    ],
)
def test_read_listing_rejects_invalid_table(text, message):
    with pytest.raises(InputError, match=message):
        folders.listing(write_text("labels.csv", text))


@pytest.mark.parametrize("columns", [(0, 1, 2, 3, 4), (0, 1, 2, 4), (0, 2), (2, 4, 3, 0)])
@pytest.mark.parametrize("delimiter", ",;")
def test_read_listing_uses_corrected_names_of_prediction(columns, delimiter, caplog):
    text = "\r\n".join(delimiter.join(row.split(",")[column] for column in columns) for row in PREDICTION_ROWS)
    assert list(list_labels(write_text("out.csv", text)).values()) == ["1", "1", "2", "-5"]
    assert ("disagrees with `label`, first at out.csv, line 4" in caplog.text) == (1 in columns)


def test_read_listing_leaves_unedited_guess_unnamed():
    text = "path,x1,y1,x2,y2,label,name,guess\np.png,1,1,9,9,0,Stop,stop\nq.png,1,1,9,9,0,Yield,Stop\n"
    assert list_labels(write_text("t.csv", text), unnamed=True) == {"p.png": "_unknown", "q.png": "Yield"}


def test_read_listing_rejects_labels_that_could_be_indices():
    write_text("t.csv", "path,label\np.png,0\nq.png,1")
    with pytest.raises(InputError, match="class indices"):
        folders.listing("t.csv", known=["1", "2", "3"])
    assert list(list_labels("t.csv", known=["0", "1", "3"]).values()) == ["0", "1"]


def test_read_listing_reports_unlabelled_row_and_reads_rest():
    errors = []
    text = "path,label,x1,y1,x2,y2\np.png,a,1,1,20,20\nq.png,,1,1,20,20\nr.png,,,,,"
    listing = folders.read_listing(write_text("t.csv", text), errors.append)
    assert [entry.path.name for entry in listing.entries] == ["p.png"]
    assert [file.name for file in listing.background_files] == ["r.png"]
    assert [str(error) for error in errors] == ["t.csv, line 3: label is empty."]


def test_read_listing_accepts_class_named_like_date():
    write_text("t.csv", "path,label,name,unknown\np.png,0,1.2.2010,false\n")
    assert list_labels("t.csv") == {"p.png": "1.2.2010"}
    write_text("t.csv", "path,label,name,unknown\np.png,0,1.2.2010,FALSE\n")
    assert list_labels("t.csv", known=["1.2.2010"]) == {"p.png": "1.2.2010"}
    with pytest.raises(InputError, match="a spreadsheet has turned"):
        list_labels("t.csv")


def test_table_with_unknown_class_column_is_not_ignored():
    touch_files("set/day/p.png", "set/day/q.png", "set/night/r.png")
    write_text("set/t.csv", "path,kind\nday/p.png,a\nday/q.png,b\nnight/r.png,a\n")
    with pytest.raises(InputError, match=r"column 'kind'\. If that is their class, rename it"):
        folders.listing("set")
    write_text("set/t.csv", "path,kind\nday/p.png,day\nday/q.png,day\nnight/r.png,night\n")
    assert list(list_labels("set").values()) == ["day", "day", "night"]
