"""What `detect` prints and exports, and reading it back. A mock detects the squares of three plain colours."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from pycocotools.coco import COCO

from helpers import cli, clips, squares
from helpers.squares import COLOURS, FORMULA, PARKING, STOP, draw_squares
from mlf_kelm_jax.cli import scene_files
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data._formats.output_files import ExportedImage
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.scenes import video

COLUMNS = "path,x1,y1,x2,y2,score,label,name,confidence,unknown"


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    squares.mock_models(monkeypatch)
    squares.write_inputs()


def run_detect(*arguments, output_format="csv"):
    status, stdout, stderr = cli.run("detect", f"--format={output_format}", *arguments)
    assert status == 0, stderr
    return stdout


def read_class_names(source):
    """Returns each sign's class name, sorted, after checking that its crop has that class's colour."""
    split, names = folders.load(folders.listing(source, known=list(COLOURS)), ImageFormat(16, colour=True))
    names = [name.replace("／", "/").replace("：", ":").replace("．", ".") for name in names]
    for image, label in zip(split.images, split.labels, strict=True):
        assert np.abs(image[4:12, 4:12].mean((0, 1)) - COLOURS[names[label]]).max() < 25
    return sorted(names[label] for label in split.labels)


def test_detect_csv_and_jsonl_agree():
    rows = list(csv.DictReader(io.StringIO(run_detect("in"))))
    records = [json.loads(line) for line in run_detect("in", output_format="jsonl").splitlines()]
    assert ",".join(rows[0]) == f"{COLUMNS},time,start,end,frames,stream,guess,sign_id,parent_id,folder,value"
    assert [(row["path"], int(row["x2"])) for row in rows] == [(record["path"], record["x2"]) for record in records]
    actual_times = [(record["start"], record["end"], record["frames"]) for record in records[:3]]
    assert actual_times == [(0, 0.76, 20), (0.2, 0.76, 15), (None, None, None)]
    assert list(records[3].values())[:10] == ["in/a.png", 100, 60, 124, 84, 0.99, 2, "Unknown", 0.4, True]


def test_detect_table_is_aligned_and_summarised():
    _, table, stderr = cli.run("detect", "in")
    header, _, row, *_ = table.splitlines()
    assert row[header.index("start") :].split()[:4] == ["0.200", "0.760", "15", "0"]
    assert {line.index("99.00%") for line in table.splitlines()[1:]} == {table.index("score")}
    assert stderr == "Found 7 signs in 5 photographs and 1 video.\n"


def test_detect_csv_of_absolute_image_has_no_time_or_folder():
    assert run_detect(Path("in/a.png").absolute()).startswith(f"{COLUMNS},guess,sign_id,parent_id,value\n")


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [("csv", f"{COLUMNS},guess,sign_id,parent_id,folder,value\n"), ("table", ""), ("jsonl", "")],
)
def test_detect_succeeds_without_signs(output_format, expected):
    actual = cli.run("detect", f"--format={output_format}", "in/classes.jpg")
    assert actual == (0, expected, "Found no sign in 1 photograph.\n")


def test_detect_csv_reads_back_without_unknown_sign():
    Path("signs.csv").write_text(run_detect("in"))
    assert read_class_names("signs.csv") == [FORMULA] * 3 + [STOP] * 3


def test_detect_csv_reads_back_corrected_from_other_directory(monkeypatch):
    table = run_detect("in").replace(",Unknown,", ",Parking,", 1)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("signs.csv").write_text(table + "in/classes.jpg\n")  # The added row is an image with no sign.
    assert read_class_names("signs.csv") == [FORMULA] * 3 + [PARKING] + [STOP] * 3


def test_detect_csv_reads_back_one_box_in_two_frames():
    frames = [draw_squares(red=(40, 40))] * 5 + [draw_squares()] * 30 + [draw_squares(lime=(40, 40))] * 5
    Path("signs.csv").write_text(run_detect(clips.write(Path("two.mp4"), frames)))
    assert read_class_names("signs.csv") == [FORMULA, STOP]


# The best frame of the video's second sign shows the first one too, which is not cropped again.
@pytest.mark.parametrize(("flag", "stop_count"), [("coco", 4), ("yolo", 4), ("crops", 3)])
def test_export_reads_back_without_inputs(flag, stop_count, caplog):
    run_detect("in", f"--{flag}=out")
    shutil.rmtree("in")
    assert read_class_names("out") == [FORMULA] * 3 + [STOP] * stop_count
    assert "still filed under _unknown: 1." in caplog.text


def test_export_reads_back_renamed_unknown_class():
    run_detect("in/a.png", "--coco=coco", "--yolo=yolo", "--crops=crops")
    Path("crops/_unknown").rename("crops/Parking")
    for path in Path("coco/annotations/instances_default.json"), Path("yolo/data.yaml"):
        path.write_text(path.read_text().replace("_unknown", "Parking"))
    assert [read_class_names(source) for source in ("coco", "yolo", "crops")] == [[PARKING, STOP]] * 3


def test_export_coco_has_upright_images_for_pycocotools():
    run_detect("in", "--coco=out")
    dataset = COCO("out/annotations/instances_default.json")
    assert len(dataset.imgs) == 7
    assert [100, 60, 24, 24] in [annotation["bbox"] for annotation in dataset.anns.values()]
    for record in dataset.imgs.values():
        with Image.open(Path("out/images", record["file_name"])) as image:
            assert (image.size, image.getexif().get(274)) == ((record["width"], record["height"]), None)


@pytest.mark.parametrize("name", ["private.jpg", "private.png"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_export_keeps_colour_profile_and_no_other_metadata(name, orientation):
    (exif := Image.Exif()).update({ExifTags.Base.Artist: "secret", ExifTags.Base.Orientation: orientation})
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    draw_squares(red=(10, 20)).save(name, exif=exif, comment="secret", xmp=b"secret", icc_profile=profile)
    run_detect(name, *(f"--{flag}=out/{flag}" for flag in ("annotated", "crops", "coco", "yolo")))
    contents = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    assert not [path for path, content in contents.items() if b"secret" in content or bytes(Path.cwd()) in content]
    images = [Image.open(io.BytesIO(content)) for path, content in contents.items() if path.suffix in (".jpg", ".png")]
    assert [image.info["icc_profile"] for image in images] == [profile] * 4


def test_export_annotated_is_upright_with_distinct_names():
    run_detect("in", "--annotated=in/out")
    names = sorted(path.name for path in Path("in/out").iterdir())
    assert names == ["A-3.png", "a-2.png", "a-4.jpg", "a.mp4", "classes-2.jpg", "square.png"]
    with Image.open("in/out/a-2.png") as image:
        assert [image.getpixel(position) for position in ((9, 30), (99, 70))] == [(60, 240, 110), (255, 180, 40)]
    frames = list(video.frames("in/out/a.mp4"))
    assert [frame.time for frame in frames] == [index / 25 for index in range(20)]
    assert np.abs(np.subtract(frames[-1].picture.getpixel((102, 66)), (60, 240, 110))).max() < 60


def test_export_continues_after_corrupt_inputs():
    Path("in/a.mp4").write_bytes(Path("in/a.mp4").read_bytes()[:-150])
    for name in "empty.jpg", "empty.mp4":
        Path("in", name).touch()
    status, stdout, stderr = cli.run("detect", "--format=jsonl", "in", "--annotated=out", "--crops=crops")
    assert (status, len(stdout.splitlines()), stderr.count("Error")) == (1, 7, 3)
    assert "a.mp4 is truncated" in stderr
    assert 5 < len(list(video.frames("out/a.mp4"))) < 20
    assert len(list(Path("crops").glob("*/*ms-1.png"))) == 2
    assert not Path("out/empty.mp4").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--annotated=in", "already exists"),
        ("--yolo=in/a.png", "already exists"),
        ("--yolo=in/a.png/new", "Cannot write"),
        ("--coco=new.json", "takes a directory"),
        ("--yolo=new --crops=new/crops", "separate directories"),
        ("--min_score=nan", "min_score"),
    ],
)
def test_detect_rejects_invalid_flags_before_writing(flags, message):
    expected_paths = sorted(Path().rglob("*"))
    status, stdout, stderr = cli.run("detect", "in", *flags.split())
    assert (bool(status), stdout) == (True, "")
    assert message in stderr
    assert sorted(Path().rglob("*")) == expected_paths


@pytest.mark.parametrize(
    ("name", "write_video"), [("a.360", clips.write_streams), ("a.ts", clips.write_concatenated)], ids=["streams", "ts"]
)
def test_detect_outputs_use_frame_of_each_stream_and_recording(name, write_video):
    Path("videos").mkdir()
    write_video(Path("videos", name), [draw_squares(red=(10, 20))] * 8, [draw_squares(lime=(100, 60))] * 8)
    table = run_detect("--crops=crops", "--yolo=yolo", "videos")
    Path("signs.csv").write_text(table)
    assert [row["stream"] for row in csv.DictReader(io.StringIO(table))] == ["0", "1" if name == "a.360" else "0"]
    for source in "signs.csv", "crops", "yolo":
        assert read_class_names(source) == sorted([STOP, FORMULA])


def test_write_labels_splits_box_at_panorama_seam():
    row = {"x1": 150, "y1": 0, "x2": 170, "y2": 20, "score": 0.9, "label": 0, "unknown": False}
    writer = scene_files.SceneWriter([STOP], coco=Path("out"))
    [record] = writer.write_labels(ExportedImage("a", ".png", draw_squares()), [row])
    assert [annotation["bbox"] for annotation in record["annotations"]] == [[150, 0, 10, 20], [0, 0, 10, 20]]
