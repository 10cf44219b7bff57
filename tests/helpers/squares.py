"""Inputs with squares of three plain colours, and a mock that detects them, for the tests of `detect`."""

import functools
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import clips
from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax.cli import main
from mlf_kelm_jax.cli.scene_files import SceneWriter

COLOURS = {"Stop": (255, 0, 0), "=3/4: slow.": (0, 255, 0), "Parking": (0, 0, 255)}
STOP, FORMULA, PARKING = COLOURS


def detect_squares(model, image):
    """Red and green are the model's first two classes, and blue is flagged unknown."""
    pixels = np.asarray(image, int)
    boxes = {
        label: Image.fromarray(np.abs(pixels - np.array([[colour]])).sum(2) < 110).getbbox()
        for label, colour in enumerate(COLOURS.values())
    }
    labels = np.array([label for label in boxes if boxes[label]], int)
    scores = np.eye(len(model.class_names))[labels]
    predictions = recognizer.Verdicts(labels, scores, np.zeros(len(labels)), scores * 0.4, labels == 2)
    return scenes.Signs(np.array([boxes[n] for n in labels]).reshape(-1, 4), np.full(len(labels), 0.99), predictions)


def draw_squares(size=(160, 120), **positions):
    image = Image.new("RGB", size, "grey")
    for colour, (x, y) in positions.items():
        image.paste(colour, (x, y, x + 24, y + 24))
    return image


@functools.cache
def load_model():
    return recognizer.load()._replace(class_names=(STOP, FORMULA, "Unknown", *(f"Sign {n}" for n in range(40))))


def mock_models(monkeypatch, detect_signs=detect_squares):
    model = load_model()
    monkeypatch.setattr(recognizer, "load", lambda path=None: model)
    monkeypatch.setattr(scenes.detector, "load", lambda path: None)
    clips.mock_detection(monkeypatch, detect_signs)


def write_inputs():
    """Writes in/, with images that share a stem, EXIF-rotated ones, one with no sign, and a rotated video."""
    Path("in/day 2").mkdir(parents=True)
    draw_squares(red=(10, 20), blue=(100, 60)).save("in/a.png")
    draw_squares(lime=(136, 96)).save("in/day 2/A.tiff")
    draw_squares().save("in/classes.jpg")
    (exif := Image.Exif())[274] = 6
    draw_squares(red=(120, 8)).rotate(90, expand=True).save("in/day 2/a.jpg", exif=exif, quality=95, subsampling=0)
    draw_squares((201, 200), lime=(8, 160)).rotate(90, expand=True).save("in/square.png", exif=exif)
    frames = [draw_squares(red=(4 + 4 * n, 10), **({"lime": (100, 80)} if n > 4 else {})) for n in range(20)]
    clips.write(Path("in/a.mp4"), [f.rotate(90, expand=True) for f in frames], rotation=-90, movflags="faststart")


def run_main(fatal_width):
    """Runs the command in `sys.argv` with the mock. Writing an image of `fatal_width` kills the process."""
    monkeypatch, write_image = pytest.MonkeyPatch(), SceneWriter.write_image

    def write_or_die(writer, path, raw_image, *arguments):
        if raw_image.width == fatal_width:
            signal.raise_signal(signal.SIGKILL)
        return write_image(writer, path, raw_image, *arguments)

    mock_models(monkeypatch)
    monkeypatch.setattr(SceneWriter, "write_image", write_or_die)
    main.main()
