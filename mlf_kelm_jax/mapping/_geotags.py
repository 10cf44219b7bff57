"""Reads a photograph's position, time, heading and field of view from its EXIF and GPano tags."""

import contextlib
import datetime
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from mlf_kelm_jax._io import panoramas

# The diagonal of a 36 × 24 mm frame, by which FocalLengthIn35mmFilm is defined.
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MILLIMETRES_BY_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
# A field of view outside this range, in degrees, comes from a corrupt tag.
_MIN_FIELD_OF_VIEW, _MAX_FIELD_OF_VIEW = 2.0, 170.0


class Geotag(NamedTuple):
    """A photograph's tags. A missing or implausible number is NaN.

    Attributes:
      latitude: in degrees.
      longitude: in degrees.
      time: seconds since 1970. If `has_time_zone` is false, the camera's local time is read as UTC.
      heading: of the image's centre, in degrees clockwise from north.
      gps_error: the receiver's own estimate, in metres.
      field_of_view: horizontal, in degrees.
      has_time_zone: whether `time` is known in UTC.
      camera: the make, the model and the serial number.
    """

    latitude: float
    longitude: float
    time: float
    heading: float
    gps_error: float
    field_of_view: float
    has_time_zone: bool
    camera: str


def is_valid_position(latitude: float, longitude: float) -> bool:
    """Returns whether the coordinates are in range, and not the (0, 0) that receivers write without a fix."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude) != (0, 0)


def read_geotag(image: Image.Image, oriented_size: tuple[int, int]) -> Geotag | None:
    """Returns the tags of an `image` as it was opened, or None if it has no valid position."""
    exif = image.getexif()
    gps, details = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
    latitude = _parse_sexagesimal(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef) in ("S", "s"))
    longitude = _parse_sexagesimal(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef) in ("W", "w"))
    if gps.get(GPS.GPSStatus) == "V" or not is_valid_position(latitude, longitude):
        return None

    heading = _parse_number(gps.get(GPS.GPSImgDirection))
    if not 0 <= heading <= 360:
        # A camera without a compass writes a pose heading of 0.
        heading = _parse_number(panoramas.read_gpano_tags(image).get("PoseHeadingDegrees")) or math.nan
    time, has_time_zone = _read_time(gps, details)
    return Geotag(
        latitude,
        longitude,
        time,
        heading if 0 <= heading <= 360 else math.nan,
        _parse_number(gps.get(GPS.GPSHPositioningError)),
        _read_field_of_view(details, oriented_size),
        has_time_zone,
        " ".join(map(str, (exif.get(Base.Make), exif.get(Base.Model), details.get(Base.BodySerialNumber)))),
    )


def _read_time(gps: Mapping[int, Any], details: Mapping[int, Any]) -> tuple[float, bool]:
    """Returns the GPS time, else the camera's, and whether its time zone is known."""
    time_of_day = 3600 * _parse_sexagesimal(gps.get(GPS.GPSTimeStamp))
    if gps_time := _parse_time(f"{gps.get(GPS.GPSDateStamp)} 00:00:00") if math.isfinite(time_of_day) else None:
        return gps_time.replace(tzinfo=datetime.UTC).timestamp() + time_of_day, True
    text = str(details.get(Base.DateTimeOriginal))
    time = _parse_time(text + str(details.get(Base.OffsetTimeOriginal, ""))) or _parse_time(text)
    if time is None:
        return math.nan, False
    fraction = _parse_number(f"0.{str(details.get(Base.SubsecTimeOriginal, 0)).strip()}")
    seconds = time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
    return seconds + (fraction if fraction > 0 and not time.microsecond else 0), time.tzinfo is not None


def _parse_time(text: str) -> datetime.datetime | None:
    """Parses EXIF's spelling, which has colons in the date, or ISO 8601."""
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(
            re.sub(r"^(\d{4})[:/](\d\d)[:/]", r"\1-\2-", text.replace("\0", "").strip())
        )
    return None


def _read_field_of_view(details: Mapping[int, Any], oriented_size: tuple[int, int]) -> float:
    focal_length = _parse_number(details.get(Base.FocalLengthIn35mmFilm)) / _FULL_FRAME_DIAGONAL_MM
    focal_length *= math.hypot(*oriented_size)
    if not focal_length > 0:
        millimetres = _MILLIMETRES_BY_RESOLUTION_UNIT.get(details.get(Base.FocalPlaneResolutionUnit, 2), math.nan)
        pixels_per_millimetre = _parse_number(details.get(Base.FocalPlaneXResolution)) / millimetres
        # The resolution is that of the original pixels, and the image may have been resized.
        original_size = max(_parse_number(details.get(tag)) for tag in (Base.ExifImageWidth, Base.ExifImageHeight))
        scale = max(oriented_size) / original_size if original_size > 0 else 1
        focal_length = _parse_number(details.get(Base.FocalLength)) * pixels_per_millimetre * scale
    field_of_view = math.degrees(2 * math.atan2(oriented_size[0] / 2, focal_length))
    return field_of_view if _MIN_FIELD_OF_VIEW <= field_of_view <= _MAX_FIELD_OF_VIEW else math.nan


def _parse_sexagesimal(value: Any, is_negative: bool = False) -> float:
    """Returns units, minutes and seconds, or one number, in units."""
    parts = value if isinstance(value, tuple) and value else (value,)
    number = sum(_parse_number(part) / 60**index for index, part in enumerate(parts))
    return -abs(number) if is_negative else number


def _parse_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan
