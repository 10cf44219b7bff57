import json

import pytest

from helpers.detection_layouts import SCENES, SIGNS, move_to_zip, read_signs, write_images, write_voc
from helpers.layouts import write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


def write_labelme(directory, **shape_changes):
    write_images(directory)
    for stem, signs in SCENES.items():
        shapes = [
            {"label": label, "points": [[x2, y2], [x1, y1]], "shape_type": "rectangle"} | shape_changes
            for label, x1, y1, x2, y2 in signs
        ]
        write_text(f"{directory}/{stem}.json", json.dumps({"shapes": shapes, "imageWidth": 80, "imageHeight": 40}))


@pytest.mark.parametrize("store", [str, move_to_zip])
def test_read_listing_does_not_take_drives_for_classes(store):
    write_labelme("set/drive0")
    write_labelme("set/drive1")
    assert read_signs(store("set")) == SIGNS * 2


@pytest.mark.parametrize(
    ("shape_type", "points"), [("circle", [[30, 20], [36, 28]]), ("polygon", [[20, 30], [30, 10], [40, 30]])]
)
def test_read_listing_uses_bounds_of_shape(shape_type, points):
    write_labelme("set", shape_type=shape_type, points=points)
    assert [entry.box.corners for entry in folders.listing("set/b.json")] == [(20, 10, 40, 30)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"shape_type": "line"}, "shape_type is 'line'"), ({"points": [1]}, "points is not"), ({"label": ""}, "label is")],
)
def test_read_listing_rejects_invalid_shape(changes, message):
    write_labelme("set", **changes)
    with pytest.raises(InputError, match=f"a.json, shape 1: {message}"):
        folders.listing("set")


def test_exported_format_has_precedence():
    write_labelme("set", label="other")
    write_voc("set", "set")
    assert read_signs("set") == SIGNS
