"""Runs `detect` with the pretrained models on the synthetic street."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers import cli, clips
from mlf_kelm_jax.data import _synthetic_street, synthetic
from mlf_kelm_jax.scenes import video

# From left to right. The model has no class for the first.
SIGN_NAMES = ["Parking", "Priority road", "Speed limit 50", "Give way"]


@pytest.fixture(scope="module")
def street():
    return _synthetic_street.draw_street()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_detect(*arguments):
    """Returns the CSV output as text and as rows."""
    status, stdout, stderr = cli.run("detect", "--format=csv", *arguments)
    assert status == 0, stderr
    return stdout, list(csv.DictReader(io.StringIO(stdout)))


def assert_street_signs(rows):
    assert [row["name"] for row in rows[1:]] == SIGN_NAMES[1:]
    assert (rows[0]["unknown"], rows[-1]["unknown"]) == ("true", "false")
    assert [row["value"] for row in rows] == ["", "", "50", ""]


def write_pan(path, street):
    return clips.write(path, [street.crop((x, 140, x + 448, 380)) for x in range(0, 753, 47)], rate=15)


def save_enlarged_crops(directory):
    for name in "Parking", "Turn left":
        sign = synthetic.draw(synthetic.CLASS_NAMES.index(name))
        crop = Image.alpha_composite(Image.new("RGBA", sign.size, "#6a7f70"), sign).convert("RGB")
        crop.resize((2000, 1700)).save(directory / f"{name}.jpg")
    Image.fromarray(np.full((300, 400), 90, np.uint8)).save(directory / "blank.png")


def test_detect_reports_signs_of_rotated_jpeg(street, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    street.rotate(-90, expand=True).save("rotated.jpg", exif=exif, quality=92)
    Image.new("LA", (1, 1)).save("one_pixel.png")
    rows = sorted(run_detect(tmp_path)[1], key=lambda row: int(row["x1"]))
    assert_street_signs(rows)
    for row, name in zip(rows, SIGN_NAMES, strict=True):
        x, y, size, _ = _synthetic_street.SIGNS[name]
        x1, y1, x2, y2 = (int(row[column]) for column in ("x1", "y1", "x2", "y2"))
        assert x1 < x < x2 and y1 < y < y2 and 0.6 * size < x2 - x1 < size


def test_detect_with_min_score_1_prints_no_rows(street):
    street.save("street.bmp")
    assert run_detect("street.bmp", "--min_score=1")[1] == []


def test_detect_reports_each_sign_of_pan_once(street, tmp_path):
    _, rows = run_detect(write_pan(tmp_path / "pan.mp4", street))
    assert_street_signs(sorted(rows, key=lambda row: (float(row["end"]), float(row["start"]))))
    assert all(float(row["start"]) <= float(row["time"]) <= float(row["end"]) for row in rows)


@pytest.mark.parametrize(("flags", "expected_frame_count"), [([], 6), (["--every=1"], 10), (["--every=5"], 2)])
def test_detect_every_selects_frames(flags, expected_frame_count, tmp_path):
    images = [clips.draw_scene((224, 96), ("Stop", 20 + 4 * index, 30, 30))[0] for index in range(10)]
    _, [row] = run_detect(clips.write(tmp_path / "a.mp4", images, rate=30), *flags)
    assert int(row["frames"]) == expected_frame_count


@pytest.mark.slow
def test_detect_annotated_video_has_every_frame_with_its_box(tmp_path):
    image, [(x1, y1, _, _)] = clips.draw_scene((896, 96), ("Stop", 20, 30, 40))
    run_detect(clips.write(tmp_path / "a.mp4", [image] * 20, rate=60), "--annotated=annotated")
    frames = list(video.frames("annotated/a.mp4"))
    assert [frame.time for frame in frames] == [round(index / 60, 3) for index in range(20)]
    for frame in frames:
        green_channel = frame.picture.crop((x1 - 6, y1 + 4, x1 + 2, y1 + 8)).getchannel("G")
        assert green_channel.getextrema()[1] > 190


@pytest.mark.slow
def test_detect_outputs_are_valid_inputs_of_evaluate(street, tmp_path):
    table, _ = run_detect(write_pan(tmp_path / "pan.mp4", street).name, "--coco=coco", "--yolo=yolo", "--crops=crops")
    (tmp_path / "signs.csv").write_text(table)
    for source in "signs.csv", "coco", "yolo", "crops":
        status, stdout, stderr = cli.run("evaluate", "--format=json", f"--data_dir={source}")
        assert status == 0, stderr
        assert json.loads(stdout)["correct"] >= 2  # A frame's labels include signs that its edge truncates.


def test_predict_does_not_suggest_detect_for_large_crops(tmp_path):
    save_enlarged_crops(tmp_path)
    status, stdout, stderr = cli.run("predict", tmp_path)
    assert (status, "yes" in stdout, stderr) == (0, True, "")


def test_predict_suggests_detect_for_scene(street):
    street.save("street.bmp")
    status, stdout, stderr = cli.run("predict", "street.bmp")
    assert (status, len(stdout.splitlines())) == (0, 2)
    assert "street.bmp" in stderr and "mlf-kelm detect" in stderr


def test_predict_suggests_detect_for_video():
    _, _, stderr = cli.run("predict", "a.mp4")
    assert "a.mp4 is a video" in stderr and "mlf-kelm detect" in stderr
