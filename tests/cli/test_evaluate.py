import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import cli
from helpers.annotated_images import make_predictions
from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax._io import contact_sheet
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.evaluation import _detection

MODEL_PATH = Path(__file__).parents[1] / "models" / "format_3.npz"
LEFT_BOX, RIGHT_BOX, BACKGROUND_BOX = [10, 10, 30, 30], [50, 10, 70, 30], [50, 35, 70, 55]
# In order of ascending margin.
COLOURS = {"green/d": (0, 0, 255), "red/b": (90, 110, 0), "green/c": (0, 200, 150), "red/a": (255, 0, 0)}


@pytest.fixture(autouse=True)
def stub_models(tmp_path, monkeypatch):
    """The model's scores for red, green and blue are an image's centre pixel. A detector is represented by its path."""
    model = recognizer.load(MODEL_PATH)
    model = model._replace(class_names=("red", "green", "blue"), image_format=ImageFormat(16, colour=True))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recognizer, "load", lambda path: model)
    monkeypatch.setattr(recognizer, "recognize", lambda model, images: make_predictions(images[:, 8, 8] / 255))
    monkeypatch.setattr(scenes.detector, "load", lambda path="pretrained": path)


def run_evaluate(*flags, expected_status=0):
    status, stdout, stderr = cli.run("evaluate", *flags)
    assert status == expected_status, stderr
    return json.loads(stdout) if "--format=json" in flags else stdout + stderr


def write_box_table(image_size, records):
    for name, *_ in records:
        Image.new("RGB", image_size, "red").save(name)
    lines = [",".join(map(str, record)) for record in [("path", "class", "x1", "y1", "x2", "y2"), *records]]
    Path("boxes.csv").write_text("\n".join(lines), encoding="utf-8")


@pytest.fixture
def class_directories():
    for name, colour in COLOURS.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), colour).save(f"data/{name}.png")


@pytest.fixture
def detector_calls(monkeypatch):
    """Writes boxes.csv for three images, stubs their detections, and returns the (detector, min_score) of each call."""
    signs = [("a.png", "red", *LEFT_BOX), ("a.png", "green", *RIGHT_BOX), ("b.png", "_unknown", *LEFT_BOX)]
    write_box_table((80, 60), [*signs, ("b.png", "green", *RIGHT_BOX), ("c.png", *[""] * 5)])
    red, green, uncertain_red = [1, 0, 0], [0, 1, 0], [0.1, 0, 0]
    detections = [
        ([LEFT_BOX, RIGHT_BOX], [0.8, 0.7], [red, red]),
        ([LEFT_BOX, RIGHT_BOX], [0.6, 0.2], [red, green]),
        ([BACKGROUND_BOX], [0.9], [uncertain_red]),
    ]
    calls = []

    def find_stub(model, image, *, detector, min_score):
        boxes, scores, probabilities = detections[len(calls)]
        calls.append((detector, min_score))
        return scenes.Signs(np.array(boxes), np.array(scores), make_predictions(probabilities))

    monkeypatch.setattr(scenes, "find", find_stub)
    monkeypatch.setattr(_detection, "MIN_SCORE", 0.5)
    return calls


def test_evaluate_json_lists_errors_by_ascending_margin(class_directories):
    actual = run_evaluate("--data_dir=data", "--format=json")
    assert [actual[key] for key in ("accuracy", "unknown", "flagged", "detection")] == [0.5, 0.25, 1, None]
    assert [(row["path"], row["true_name"], row["name"], row["unknown"]) for row in actual["mistakes"]] == [
        ("data/green/d.png", "green", "blue", False),
        ("data/red/b.png", "red", "green", True),
    ]


def test_evaluate_table_lists_errors_by_ascending_margin(class_directories):
    actual = run_evaluate("--data_dir=data")
    assert "25.00% (1 of 4)" in actual
    assert actual.index("data/green/d.png") < actual.index("data/red/b.png")


def test_evaluate_contact_sheet_shows_lowest_margins(class_directories, monkeypatch):
    saved_predictions, save_predictions = [], contact_sheet.save_predictions

    def record_and_save(predictions, path):
        saved_predictions.extend(predictions)
        save_predictions(predictions, path)

    monkeypatch.setattr(contact_sheet, "save_predictions", record_and_save)
    monkeypatch.setattr(contact_sheet, "MAX_IMAGE_COUNT", 3)
    run_evaluate("--data_dir=data", "--contact_sheet=sheet.png")
    expected = [(colour, f"data/{name}.png") for name, colour in COLOURS.items()][:3]
    assert [(tuple(image[0, 0]), record["path"]) for image, record in saved_predictions] == expected
    with Image.open("sheet.png") as sheet:
        assert sheet.format == "PNG"


def test_evaluate_contact_sheet_does_not_replace_other_image(class_directories):
    assert "is not a" in run_evaluate("--data_dir=data", "--contact_sheet=data/red/a.png", expected_status=1)


def test_evaluate_detector_without_boxes(class_directories):
    assert "images with boxes" in run_evaluate("--data_dir=data", "--detector=custom.npz", expected_status=1)


def test_evaluate_counts_detections_including_background_images(detector_calls):
    actual = run_evaluate("--data_dir=boxes.csv", "--format=json")["detection"]
    assert [actual[key] for key in ("scenes", "empty_scenes", "signs", "found", "false")] == [3, 1, 4, 3, 1]
    assert actual["missed"] == [{"path": "b.png", "box": RIGHT_BOX}]
    assert detector_calls == [("pretrained", 0)] * 3


def test_evaluate_average_precision(detector_calls):
    actual = run_evaluate("--data_dir=boxes.csv", "--format=json")["detection"]
    # The highest score is a false positive. By class, its low probability ranks it last.
    assert actual["average_precision"] == pytest.approx(4 / 5)
    # One of the two green signs is classified correctly.
    assert [row["average_precision"] for row in actual["classes"]] == pytest.approx([1, 51 / 101])
    assert actual["mean_average_precision"] == pytest.approx(76 / 101)


def test_evaluate_one_class_dataset_measures_only_detection(detector_calls):
    table = Path("boxes.csv")
    table.write_text(table.read_text().replace("red", "sign").replace("green", "sign"))
    actual = run_evaluate("--data_dir=boxes.csv", "--format=json")
    assert (actual["accuracy"], actual["detection"]["mean_average_precision"]) == (None, None)
    assert actual["detection"]["average_precision"] == pytest.approx(4 / 5)
    detector_calls.clear()
    assert "as one class: 80.00%" in run_evaluate("--data_dir=boxes.csv")
    assert "no class named 'sign'" in run_evaluate("--data_dir=boxes.csv", "--no_detector", expected_status=1)


def test_evaluate_does_not_take_only_yolo_class_for_first_label(detector_calls):
    Path("a.txt").write_text("0 0.25 0.3 0.2 0.3")
    actual = run_evaluate("--data_dir=a.txt", "--format=json")
    assert (actual["accuracy"], actual["detection"]["signs"]) == (None, 1)


def test_evaluate_custom_detector(detector_calls):
    assert "80.00%" in run_evaluate("--data_dir=boxes.csv", "--detector=custom.npz")
    assert detector_calls == [(Path("custom.npz"), 0)] * 3


def test_evaluate_no_detector_classifies_boxes_only(detector_calls):
    actual = run_evaluate("--data_dir=boxes.csv", "--format=json", "--no_detector")
    assert [row["source"] for row in actual["mistakes"]] == ["boxes.csv, line 3", "boxes.csv, line 5"]
    assert (actual["detection"], detector_calls) == (None, [])


def test_evaluate_skips_detection_on_cropped_images():
    write_box_table((25, 25), [(f"{index}.png", "red", 5, 5, 20, 20) for index in range(3)])
    actual = run_evaluate("--data_dir=boxes.csv", "--format=json")
    assert (actual["accuracy"], actual["detection"]) == (1, None)
