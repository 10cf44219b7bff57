import numpy as np
import pytest
from PIL import Image

from experiments import pasted_signs
from experiments.detection import pasting
from helpers import command
from helpers.annotated_images import save_annotated_image
from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax.errors import InputError

SIGN_BOX = [100, 100, 300, 300]


@pytest.fixture
def background(tmp_path):
    return save_annotated_image(tmp_path / "00600.png", Image.new("RGB", (640, 480), "navy"), [SIGN_BOX])


def test_generate_scenes_pastes_each_crop_at_a_free_box_of_a_scene_in_its_mode(background):
    crops = [Image.new("RGB", (30, 40), "red")] * 13 + [Image.new("L", (20, 20), 200)]
    actual = list(pasting.generate_scenes(np.random.default_rng(0), [background], crops))
    assert [(scene.mode, len(crop_boxes)) for scene, crop_boxes in actual] == [("RGB", 12), ("RGB", 1), ("L", 1)]
    pasted_crops = [scene.crop(box) for scene, crop_boxes in actual for box in crop_boxes.tolist()]
    assert [crop.tobytes() for crop in pasted_crops] == [crop.tobytes() for crop in crops]
    assert not any(scenes.boxes.iou(crop_boxes, [SIGN_BOX]).any() for _, crop_boxes in actual)


def test_generate_scenes_crop_larger_than_scene(background):
    with pytest.raises(InputError, match="no space for a crop of 700×20"):
        list(pasting.generate_scenes(np.random.default_rng(0), [background], [Image.new("RGB", (700, 20))]))


def test_main_reports_recall_by_colour_and_size(tmp_path, monkeypatch):
    for name, size, colour in [("a/1.png", 30, "red"), ("b/1.png", 50, "white")]:
        (tmp_path / "crops" / name).parent.mkdir(parents=True)
        Image.new("RGB", (size, size), colour).save(tmp_path / "crops" / name)
    (tmp_path / "scenes").mkdir()
    Image.new("RGB", (640, 480)).save(tmp_path / "scenes" / "00600.ppm")
    (tmp_path / "scenes" / "gt.txt").write_text("00600.ppm;10;10;40;40;1\n")

    def detect_colour_crop(model, scene, detector):
        return scenes.Signs(np.array([scene.getbbox()] if scene.mode == "RGB" else []), None, None)

    monkeypatch.setattr(recognizer, "load", lambda path: None)
    monkeypatch.setattr(scenes, "find", detect_colour_crop)
    stdout, _ = command.call_main(pasted_signs.main, f"--data_dir={tmp_path}/scenes", f"--crops={tmp_path}/crops")
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in stdout.splitlines()[4:]]
    assert rows == [
        ["All", "2", "1", "50.0"],
        ["Colour", "1", "1", "100.0"],
        ["Greyscale", "1", "0", "0.0"],
        ["24 to 31 pixels", "1", "1", "100.0"],
        ["48 pixels or more", "1", "0", "0.0"],
    ]
