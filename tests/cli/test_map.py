"""`map` on a drive past coloured squares, which a mock detects, and on the sample drive with the real models."""

import csv
import json
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
from PIL import Image
from PIL.ExifTags import GPS, Base

from helpers import cli, clips, cluster, squares, surveys
from mlf_kelm_jax.data import _synthetic_drive
from mlf_kelm_jax.mapping import _search, geodesy

SIZE = 480, 270
SIGNS = {"red": (3, 22), "lime": (-4, 38), "blue": (3, 50)}
POSITIONS = list(SIGNS.values())
FIELD_OF_VIEW_FLAG = f"--field_of_view={surveys.FIELD_OF_VIEW}"
START_TIME_FLAG = "--start_time=2026-06-01T12:00:00Z"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mock_models(monkeypatch):
    squares.mock_models(monkeypatch)


def draw_view(north, heading=0.0, size=SIZE, field_of_view=surveys.FIELD_OF_VIEW):
    image = Image.new("RGB", size, "grey")
    for colour, position in SIGNS.items():
        offset = np.subtract(position, (0, north))
        box = surveys.project_sign(offset, heading, image_size=size, field_of_view=field_of_view)
        if box is not None and offset[1] < 20:
            image.paste(colour, box.round().astype(int).tolist())
    return image


def write_photographs(directory="in", *, has_time=True, **tags):
    Path(directory).mkdir()
    for index in range(14):
        exif = surveys.make_exif((0, 3.5 * index), seconds=index if has_time else None, **tags)
        draw_view(3.5 * index).save(f"{directory}/{index}.png", exif=exif)


def run_map(*arguments, output="out"):
    status, _, stderr = cli.run("map", f"--output_directory={output}", *arguments)
    assert status == 0, stderr
    return json.loads(Path(output, "signs.geojson").read_bytes())["features"]


def assert_signs_are_located(features, positions=POSITIONS, tolerance=0.7):
    longitudes, latitudes = np.array([feature["geometry"]["coordinates"] for feature in features]).T
    assert len(features) == len(positions)
    errors = geodesy.convert_to_ecef(latitudes, longitudes) - surveys.convert_offsets(positions)
    assert np.linalg.norm(errors, axis=1).max() < tolerance


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("mock_models")
class TestWithMock:
    def test_photographs_give_one_point_per_sign_that_gdal_reads(self):
        write_photographs(gps={GPS.GPSImgDirection: 0.0}, details={Base.FocalLengthIn35mmFilm: 27})
        features = run_map("in")
        assert_signs_are_located(features)
        stop, formula, parking = (feature["properties"] for feature in features)
        assert (stop["name"], stop["unknown"], parking["unknown"]) == ("Stop", False, True)
        assert (stop["first_seen"], stop["last_seen"]) == ("2026-06-01T12:00:01", "2026-06-01T12:00:04")
        assert (stop["observation_count"], stop["direction"]) == (4, pytest.approx(185, abs=15))
        assert sorted(path.name for path in Path("out").iterdir()) == [
            "crops", "review.html", "signs.csv", "signs.csvt", "signs.geojson"
        ]  # fmt: skip
        assert len(list(Path("out/crops").iterdir())) == 9

        (geojson_metadata, _, geojson_points, _), (csv_metadata, _, csv_points, _) = (
            pyogrio.raw.read(f"out/signs.{extension}") for extension in ("geojson", "csv")
        )
        assert (geojson_metadata["crs"], geojson_metadata["geometry_type"]) == ("EPSG:4326", "Point")
        assert geojson_points.tolist() == csv_points.tolist()
        assert set(geojson_metadata["fields"]) <= set(csv_metadata["fields"])
        rows = list(csv.DictReader(Path("out/signs.csv").read_text().splitlines()))
        assert (formula["name"], rows[1]["name"]) == (squares.FORMULA, f"'{squares.FORMULA}")

    def test_photographs_without_heading_focal_length_or_time(self):
        write_photographs(has_time=False)
        features = run_map("in")
        assert_signs_are_located(features, tolerance=1)
        assert features[0]["properties"]["first_seen"] is None

    def test_gps_spike_is_ignored(self):
        write_photographs(gps={GPS.GPSImgDirection: 0.0})
        draw_view(14).save("in/4.png", exif=surveys.make_exif((64, 14), seconds=4, gps={GPS.GPSImgDirection: 0.0}))
        assert_signs_are_located(run_map("in", FIELD_OF_VIEW_FLAG))

    def test_second_pass_adds_no_sign(self):
        write_photographs("monday")
        write_photographs("tuesday")
        features = run_map("monday", "tuesday", FIELD_OF_VIEW_FLAG)
        assert_signs_are_located(features)
        assert features[0]["properties"]["observation_count"] == 8

    def test_panoramas_with_reversed_heading(self):
        for index in range(12):
            exif = surveys.make_exif((0, 4 * index), seconds=index, gps={GPS.GPSImgDirection: 270.0})
            image = draw_view(4 * index, np.pi / 2, (2400, 1200), 360).crop((0, 500, 2400, 700))
            image.save(f"{index}.jpg", exif=exif, xmp=surveys.make_xmp(), quality=95, subsampling=0)
        assert_signs_are_located(run_map("."), tolerance=1)

    @pytest.mark.parametrize(("fix_count", "sign_count"), [(7, 3), (2, 1)])
    def test_video_is_located_where_its_track_has_fixes(self, fix_count, sign_count):
        clips.write(Path("a.mp4"), [draw_view(north) for north in range(48)], rate=10)
        surveys.write_gpx(Path("a.gpx"), range(-4, fix_count), [(0, 10 * second) for second in range(-4, fix_count)])
        features = run_map("a.mp4", "--gpx=a.gpx", START_TIME_FLAG, FIELD_OF_VIEW_FLAG)
        assert_signs_are_located(features[:sign_count], POSITIONS[:sign_count])
        assert features[0]["properties"]["first_seen"] == "2026-06-01T12:00:00Z"
        assert (len(features) == 3) == (sign_count == 3)

    def test_input_without_signs_gives_empty_files(self):
        Image.new("RGB", SIZE, "grey").save("a.jpg", exif=surveys.make_exif((0, 0)))
        assert run_map("a.jpg") == []
        assert len(Path("out/signs.csv").read_text().splitlines()) == 1

    def test_photographs_without_position_share_one_error(self):
        write_photographs()
        for name in "a", "b":
            draw_view(10).save(f"in/{name}.jpg")
        status, stdout, stderr = cli.run("map", "--output_directory=out", "in", FIELD_OF_VIEW_FLAG)
        assert (status, stderr.count("Error")) == (1, 1)
        assert "Each of 2 files, such as in/a.jpg, has no GPS position" in stderr
        assert "Mapped 3 signs (1 unknown) from 14 files" in stdout

    @pytest.mark.parametrize(
        ("flags", "message"),
        [((), "--field_of_view=360"), (("--gpx=a.gpx",), "--gpx locates videos"), ((START_TIME_FLAG,), "--gpx=")],
    )
    def test_unlocatable_input_writes_nothing(self, flags, message):
        Image.new("RGB", (200, 100)).save("a.jpg", exif=surveys.make_exif((0, 0)))
        status, _, stderr = cli.run("map", "--output_directory=out", "a.jpg", *flags)
        assert (status, Path("out").exists()) == (1, False)
        assert message in stderr

    def test_resumed_run_equals_uninterrupted_run(self, monkeypatch):
        write_photographs()
        run_map("in", output="expected")
        describe_photograph, described_numbers = _search._describe_photograph, []

        def interrupt_once(search, file, *arguments):
            described_numbers.append(file.number)
            if described_numbers == list(range(7)):
                raise KeyboardInterrupt
            return describe_photograph(search, file, *arguments)

        monkeypatch.setattr(_search, "_describe_photograph", interrupt_once)
        assert cli.run("map", "--output_directory=out", "in")[0] == 130
        assert "--resume" in cli.run("map", "--output_directory=out", "in")[2]
        run_map("in", "--resume")
        assert described_numbers == [*range(7), *range(6, 14)]
        assert read_files("out") == read_files("expected")

    @pytest.mark.slow
    def test_cluster_with_killed_worker_equals_one_process(self):
        write_photographs()
        Image.new("RGB", cluster.FATAL_IMAGE_SIZE).save("in/fatal.png", exif=surveys.make_exif((0, 0)))
        run_map("in", output="expected")
        Path("kill").touch()
        with cluster.start_cluster(processes=True) as local_cluster, local_cluster.get_client() as client:
            client.register_plugin(cluster.DetectionMock("kill"))
            run_map("in", f"--scheduler={local_cluster.scheduler_address}")
        assert not Path("kill").exists()
        assert read_files("out") == read_files("expected")


@pytest.mark.slow
def test_sample_drive_is_mapped():
    assert cli.run("samples", "samples")[0] == 0
    features = run_map("samples/drive")
    assert len(features) == len(_synthetic_drive.SIGNS)
    for feature, (name, *position) in zip(features, _synthetic_drive.SIGNS, strict=True):
        degrees = np.subtract(feature["geometry"]["coordinates"][::-1], _synthetic_drive.ORIGIN)
        offset = (degrees * _synthetic_drive.METRES_PER_DEGREE)[::-1]
        assert np.linalg.norm(offset - _synthetic_drive.locate_on_road(*position)) < 1.5
        assert feature["properties"]["unknown"] if name == "Parking" else feature["properties"]["name"] == name
