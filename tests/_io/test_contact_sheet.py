import numpy as np
import pytest
from PIL import Image

from mlf_kelm_jax._io import contact_sheet
from mlf_kelm_jax._io.output_paths import validate_output_path
from mlf_kelm_jax.errors import InputError

RECORD = {"path": "$x^$.png", "label": 1, "name": "Stop", "confidence": 0.5, "unknown": False}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, False),
        ({"unknown": True}, True),
        ({"true_label": 2, "true_name": "Give way"}, True),
        ({"true_label": 1, "true_name": "Stop", "unknown": True}, False),
    ],
)
def test_save_predictions_highlights_in_red(fields, expected, tmp_path):
    contact_sheet.save_predictions([(np.zeros((8, 8, 1), np.uint8), RECORD | fields)], tmp_path / "sheet.png")
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"), int)
    assert (pixels[..., 0] - pixels[..., 1] > 100).any() == expected


def test_output_kind_matches_saved_sheet(tmp_path):
    contact_sheet.save_image(Image.new("RGB", (4, 4)), tmp_path / "sheet.png")
    assert validate_output_path(tmp_path / "sheet.png", contact_sheet.OUTPUT_KIND)


def test_output_kind_rejects_other_png(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "sign.png")
    with pytest.raises(InputError, match="is not a sheet"):
        validate_output_path(tmp_path / "sign.png", contact_sheet.OUTPUT_KIND)
