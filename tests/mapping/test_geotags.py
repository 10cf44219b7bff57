import io
import math

import pytest
from PIL import Image
from PIL.ExifTags import GPS, Base
from PIL.TiffImagePlugin import IFDRational

from helpers import surveys
from mlf_kelm_jax.mapping import _geotags

NOON = surveys.START_TIME.timestamp()


def read_geotag(offset=(0, 0), xmp=b"", size=(300, 200), **tags):
    Image.new("RGB", size).save(file := io.BytesIO(), "JPEG", exif=surveys.make_exif(offset, **tags), xmp=xmp)
    return _geotags.read_geotag(Image.open(file), size)


def test_southern_and_western_positions_are_negative():
    geotag = read_geotag(gps={GPS.GPSLatitudeRef: "S", GPS.GPSLongitudeRef: "W"})
    assert geotag[:2] == pytest.approx((-48, -7))
    assert all(map(math.isnan, geotag[2:6]))


@pytest.mark.parametrize(
    "gps",
    [
        {GPS.GPSLatitude: (0, 0, 0), GPS.GPSLongitude: (0, 0, 0)},
        {GPS.GPSLatitude: (IFDRational(0, 0),) * 3},
        {GPS.GPSLatitude: (91, 0, 0)},
        {GPS.GPSStatus: "V"},
    ],
)
def test_position_without_fix_is_none(gps):
    assert read_geotag(gps=gps) is None


@pytest.mark.parametrize(
    ("direction", "pose_heading", "expected"), [(12.5, 90, 12.5), (42949605, 90, 90), (42949605, 0, math.nan)]
)
def test_implausible_heading_falls_back_to_pose(direction, pose_heading, expected):
    geotag = read_geotag(gps={GPS.GPSImgDirection: direction}, xmp=surveys.make_xmp(PoseHeadingDegrees=pose_heading))
    assert geotag.heading == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"seconds": 0, "details": {Base.SubsecTimeOriginal: "25"}}, (0.25, False)),
        ({"seconds": 0, "details": {Base.OffsetTimeOriginal: "+02:00"}}, (-7200, True)),
        ({"seconds": 0, "details": {Base.OffsetTimeOriginal: "   :  "}}, (0, False)),
        ({"details": {Base.DateTimeOriginal: "2026-06-01T12:00:01.500000"}}, (1.5, False)),
        ({"seconds": 0, "gps": {GPS.GPSDateStamp: "2026:06:01", GPS.GPSTimeStamp: (11, 59, 58.5)}}, (-1.5, True)),
    ],
)
def test_time_spellings(tags, expected):
    geotag = read_geotag(**tags)
    assert (round(geotag.time - NOON, 3), geotag.has_time_zone) == expected


@pytest.mark.parametrize(
    ("details", "size", "expected"),
    [
        ({Base.FocalLengthIn35mmFilm: 18}, (300, 200), 90),
        ({Base.FocalLengthIn35mmFilm: 12}, (200, 300), 90),
        ({Base.FocalLength: 12.7, Base.FocalPlaneXResolution: 3000, Base.ExifImageWidth: 3000}, (300, 200), 90),
        ({Base.FocalLengthIn35mmFilm: 0, Base.FocalLength: 4.3}, (300, 200), math.nan),
    ],
)
def test_field_of_view(details, size, expected):
    assert read_geotag(details=details, size=size).field_of_view == pytest.approx(expected, nan_ok=True)
