import pytest

from helpers.layouts import list_labels, touch_files, write_text
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("source", [".", "export.json"])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('[{"annotations": [{"completed_by": 1, "result": []}], "data": {"image": "a.png"}}]', "Label Studio"),
        ('[{"image": "a.png", "label": [{"x": 1, "rectanglelabels": ["Stop"]}]}]', "Label Studio"),
        ('{"a.png": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator"),
        ('[{"image": "a.png", "annotations": [{"coordinates": {"x": 1}}]}]', "an unknown format"),
    ],
)
def test_unsupported_annotations_are_refused_by_name(text, name, source):
    touch_files("drive0/a.png", "drive1/b.png")
    write_text("export.json", text)
    with pytest.raises(InputError, match=f"export.json has annotations in {name}.* Export them as COCO"):
        list_labels(source)


def test_geojson_is_not_annotations():
    touch_files("Stop/a.png", "Yield/b.png")
    write_text("area.json", '{"type": "FeatureCollection", "bbox": [0, 0, 1, 1]}')
    assert list(list_labels(".").values()) == ["Stop", "Yield"]
