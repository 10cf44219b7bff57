import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from helpers import cli
from mlf_kelm_jax import recognizer
from mlf_kelm_jax._base import device
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import gtsrb, synthetic
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
GIVE_WAY_LABEL = 13
ESCAPE_CODES = "\x1b[2J\x9b\u202e"


@pytest.fixture(scope="module")
def template():
    """A synthetic "Give way" sign with a transparent margin."""
    return synthetic.draw(synthetic.CLASS_NAMES.index("Give way"))


@pytest.fixture(scope="module")
def image(template):
    return Image.alpha_composite(Image.new("RGBA", template.size, "#6a7f70"), template).convert("RGB")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model_with_name_prefix(prefix, path):
    model = recognizer.load()
    recognizer.save(model._replace(class_names=tuple(prefix + name for name in model.class_names)), path)


def test_pretrained_model_size():
    assert DEFAULT_MODEL_PATH.stat().st_size <= 13e6
    assert sum(path.stat().st_size for path in DEFAULT_MODEL_PATH.parent.glob("*.npz")) < 25e6


def test_pretrained_model_class_names():
    assert recognizer.load().class_names == gtsrb.CLASS_NAMES


def test_pretrained_model_caps_confidence_of_unknown_image(image):
    model = recognizer.load()
    images = recognizer.prepare(model, [image])

    def recognize_with_threshold(threshold):
        return recognizer.recognize(model._replace(calibration=model.calibration._replace(threshold=threshold)), images)

    assert recognize_with_threshold(5.0).probabilities.max() > 0.9
    flagged = recognize_with_threshold(0.0)
    assert flagged.unknown[0]
    assert flagged.probabilities.max() == pytest.approx(0.4)


def test_predict_same_label_for_every_format_and_mode(template, image):
    grey_pixels = np.asarray(image.convert("L"))
    variants = {f"a, b.{suffix}": image for suffix in ("ppm", "PNG", "JPeG", "webp", "bmp", "gif", "TIF")} | {
        "grey.png": Image.fromarray(grey_pixels),
        "16-bit.png": Image.fromarray(grey_pixels.astype(np.uint16) * 257),
        "float.tiff": Image.fromarray(grey_pixels / np.float32(255)),
        "palette.png": template.quantize(),
        "alpha.png": template,
        "grey alpha.png": template.convert("LA"),
        "cmyk.jpg": image.convert("CMYK"),
        "large.jpg": image.resize((4000, 3000)),
    }
    for name, variant in variants.items():
        variant.save(name)
    actual = {row["path"]: int(row["label"]) for row in cli.predict(".")}
    assert actual == dict.fromkeys(variants, GIVE_WAY_LABEL)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_predict_applies_exif_orientation(image, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    image.rotate(180).save(f"rotated.{suffix}", exif=exif)
    assert [row["name"] for row in cli.predict(".")] == ["Give way"]


def test_predict_skips_hidden_files_and_symlink_cycles(image, tmp_path):
    (subdirectory := tmp_path / "é, nested").mkdir()
    image.save(subdirectory / "sign.png")
    for name in ".DS_Store", "Thumbs.db", "._sign.png", "notes.txt":
        Path(name).write_bytes(b"\0")
    (subdirectory / "cycle").symlink_to(tmp_path)
    assert [row["path"] for row in cli.predict(".")] == ["é, nested/sign.png"]


def test_predict_reports_invalid_files_and_continues(image):
    image.save("valid.png")
    Path("truncated.png").write_bytes(Path("valid.png").read_bytes()[:200])
    Path("empty.jpg").touch()
    Path("unsupported.jxl").write_bytes(b"\xff\x0a")
    status, stdout, stderr = cli.run("predict", "--format=jsonl", ".", "missing.png", "clip.mp4")
    assert status == 1
    assert [json.loads(line)["label"] for line in stdout.splitlines()] == [GIVE_WAY_LABEL]
    expected = ["clip.mp4 is a video", "empty.jpg is empty", "decode truncated.png", "unsupported.jxl", "missing.png"]
    for message, line in zip(expected, stderr.splitlines(), strict=True):
        assert message in line


def test_predict_top_k_is_sorted_by_confidence(image):
    image.save("sign.png")
    [row] = cli.predict("sign.png", "--top_k=3")
    assert float(row["confidence"]) > float(row["confidence_2"]) >= float(row["confidence_3"])
    assert len({row["label"], row["label_2"], row["label_3"]}) == 3


def test_predict_replaces_and_skips_earlier_contact_sheet(image):
    image.save("sign.png")
    for _ in range(2):
        assert [row["path"] for row in cli.predict(".", "--contact_sheet=sheet.png")] == ["sign.png"]
    assert ImageOps.invert(Image.open("sheet.png").convert("L")).getbbox()


def test_predict_contact_sheet_does_not_replace_image(image):
    image.save("sign.png")
    status, stdout, stderr = cli.run("predict", ".", "--contact_sheet=sign.png")
    assert (status, stdout) == (1, "")
    assert "is not a sheet" in stderr


def test_predict_csv_escapes_formulas(image):
    image.save("=1+1.png")
    save_model_with_name_prefix("@", "model.npz")
    [row] = cli.predict(".", "--model=model.npz")
    assert (row["path"], row["name"]) == ("./=1+1.png", "'@Give way")


@pytest.mark.parametrize(
    ("name", "expected"), [("truncated", "corrupt"), ("sign.png", "corrupt"), ("newer", "Upgrade"), ("no", "No such")]
)
def test_predict_invalid_model_prints_one_line(image, name, expected):
    image.save("sign.png")
    Path("truncated").write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:-5000])
    arrays, header = npz.load_arrays(MODELS_DIRECTORY / "format_1.npz")
    npz.save_arrays(Path("newer"), arrays, header | {"version": 99})
    status, stdout, stderr = cli.run("predict", "sign.png", f"--model={name}")
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert expected in stderr


def test_predict_uncalibrated_model_has_no_confidence(image):
    image.save("sign.png")
    [row] = cli.predict("sign.png", f"--model={MODELS_DIRECTORY / 'format_1.npz'}")
    assert (row["name"], row["confidence"]) == (synthetic.CLASS_NAMES[int(row["label"])], "")


@pytest.mark.parametrize("output_format", ["table", "jsonl"])
def test_predict_escapes_control_characters(image, output_format):
    save_model_with_name_prefix(ESCAPE_CODES, "model.npz")
    image.save(f"{ESCAPE_CODES}.png")
    Path(f"{ESCAPE_CODES}.jpg").touch()
    _, stdout, stderr = cli.run("predict", f"--format={output_format}", "--model=model.npz", ".")
    assert "[2J" in stdout and "[2J" in stderr
    assert (stdout + stderr).replace("\n", "").isprintable()


def test_predict_rejects_insufficient_compiler_memory(monkeypatch):
    monkeypatch.setattr(device, "get_available_memory", lambda: 2**27)
    assert "needs about 0.2 GiB" in cli.run("predict", ".")[2]


def test_predict_prints_value_in_last_column(image):
    synthetic.draw(synthetic.CLASS_NAMES.index("Speed limit 70")).resize((400, 400)).save("a.png")
    image.save("b.png")
    _, stdout, _ = cli.run("predict", "--format=csv", "a.png", "b.png")
    assert [line.rpartition(",")[2] for line in stdout.splitlines()] == ["value", "70", ""]
