from pathlib import Path

import pytest

from helpers.detection_layouts import SCENES, write_voc
from helpers.layouts import write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


def test_read_listing_converts_one_based_inclusive_corners():
    write_voc("set", "set", {"b": SCENES["b"]})
    [entry] = folders.listing("set/b.xml")
    assert (entry.box.corners, entry.box.image_size) == ((20, 20, 40, 36), (80, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation>\n<object>", "a.xml is not valid XML .*line 2"),
        ("<annotation><object/></annotation>", "a.xml, object 1: xmin is empty"),
        ("<annotations><image/></annotations>", "its root tag is <annotations>"),
    ],
)
def test_read_listing_rejects_invalid_file(text, message):
    write_voc("images", "annotations")
    write_text("annotations/a.xml", text)
    with pytest.raises(InputError, match=message):
        folders.listing(".")


@pytest.mark.parametrize(
    ("declared_encoding", "encoding"),
    [("UTF-16", "utf-16"), ("UTF-16BE", "utf-16-be"), ("utf-16", "utf-8"), ("GB2312", "gbk"), ("Shift_JIS", "sjis")],
)
def test_read_listing_decodes_file(declared_encoding, encoding):
    write_voc("set", "set", {"b": SCENES["b"]})
    path = Path("set/b.xml")
    text = f'<?xml version="1.0" encoding="{declared_encoding}"?>' + path.read_text().replace(">no<", ">進入禁止<")
    path.write_bytes(text.encode(encoding))
    assert [entry.label for entry in folders.listing("set")] == ["進入禁止"]
