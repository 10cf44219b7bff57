"""Finds the GPS track of each video, in a GPX file or in its GoPro telemetry, and aligns it with the video's clock."""

import datetime
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.mapping import _gopro, geodesy, trajectories
from mlf_kelm_jax.mapping._geotags import is_valid_position

# Fixes this many seconds around a video are kept, so that the spline has no edge inside it.
_MARGIN_SECONDS = 15.0
# Fixes are averaged in intervals of this many seconds, since a faster receiver's errors are not independent.
_MIN_FIX_INTERVAL = 0.2
# No vehicle is faster, in metres per second.
_MAX_SPEED = 90.0
# On a longer track, a time in the wrong zone could still fall inside it.
_MAX_UNAMBIGUOUS_SECONDS, _DAY_SECONDS = 3600.0, 86_400.0


class Fixes(NamedTuple):
    """The (n,) increasing seconds and the (n, 3) ECEF positions of a GPS track."""

    times: np.ndarray
    points: np.ndarray


class VideoTrack(NamedTuple):
    """A video's `fixes` on its own clock, its duration, its start in seconds since 1970 or NaN, and its coded size."""

    fixes: Fixes
    duration: float
    start_time: float
    size: tuple[int, int]


def read_gpx(path: Path) -> Fixes:
    """Returns the timed points of all tracks in a GPX file, in seconds since 1970."""
    import gpxpy
    from lxml import etree

    # A logger that loses power leaves its file unclosed, and many write fields that gpxpy rejects but `map` ignores.
    root = etree.fromstring(path.read_bytes(), etree.XMLParser(recover=True)) if path.stat().st_size else None
    if root is None:
        raise InputError(f"{path} is not a GPX file. Convert the track to GPX, for example with GPSBabel.")
    for point in list(root.iter("{*}trkpt")):
        has_fix = point.findtext("{*}fix", "").lower() != "none" and {"lat", "lon"} <= set(point.attrib)
        point[:] = point.findall("{*}time")
        if not has_fix:
            point.getparent().remove(point)
    try:
        gpx = gpxpy.parse(etree.tostring(root, encoding="unicode"))
    except gpxpy.gpx.GPXException as error:
        raise InputError(f"{path} is not a valid GPX file: {error}.") from error
    samples = [
        (point.time.replace(tzinfo=point.time.tzinfo or datetime.UTC).timestamp(), point.latitude, point.longitude)
        for point in gpx.walk(only_points=True)
        if point.time
    ]
    fixes = _clean_samples(np.array(samples).reshape(-1, 3))
    if not len(fixes.times):
        raise InputError(f"{path} has no track point with a position and a time. Supply a recorded track, not a route.")
    return fixes


def find_video_track(path: Path, gpx: Fixes | None, start_time: datetime.datetime | None) -> VideoTrack:
    """Returns the track of a video: its part of `gpx` if that is given, and otherwise its embedded one.

    Raises:
      InputError: if the video cannot be located. The message says what to supply.
    """
    if path.suffix.lower() == ".360":
        raise InputError(f"{path} is in GoPro's cube map format. Export it as equirectangular video or photographs.")
    first_part, *other_parts = video_io.list_parts(path)
    if other_parts:
        raise InputError(f"{path} is several recordings in one file, each with its own start. Supply them separately.")
    with video_io.open_container(first_part) as container:
        duration = container.duration / 1e6 if container.duration else math.inf
        codec = container.streams[first_part.stream_indices[0]].codec_context
        size = codec.width, codec.height
        creation_time = _parse_creation_time(container.metadata.get("creation_time", ""))
        telemetry = _gopro.read_telemetry(container, path) if gpx is None or start_time is None else None
    embedded_start = telemetry.start_time if telemetry else None

    if gpx is None:
        if telemetry is None:
            raise InputError(f"{path} has no embedded GPS. Supply its track with --gpx=TRACK.gpx.")
        if not len((fixes := _clean_samples(telemetry.samples)).times):
            raise InputError(f"{path} was recorded without a GPS fix. Supply its track with --gpx=TRACK.gpx.")
        return VideoTrack(fixes, duration, embedded_start or math.nan, size)

    start = _convert_start_time(start_time, gpx) if start_time else embedded_start or creation_time
    track_span = f"The GPX track runs from {format_time(gpx.times[0])} to {format_time(gpx.times[-1])}"
    if start is None:
        raise InputError(f"{path} does not record when it starts. Supply --start_time=ISO_8601. {track_span}.")
    times = gpx.times - start
    if times[0] > duration + 1 or times[-1] < -1:
        raise InputError(
            f"{path} starts at {format_time(start)}, and has no fix. {track_span}. Supply the video's own track, or "
            "its true --start_time with a UTC offset: many cameras record local time as if it were UTC."
        )
    first, stop = np.searchsorted(times, [-_MARGIN_SECONDS, duration + _MARGIN_SECONDS])
    nearby = slice(max(first - 1, 0), stop + 1)
    fixes = Fixes(times[nearby], gpx.points[nearby])
    is_in_gap = not np.any((times >= -1) & (times <= duration + 1))
    if is_in_gap and np.isnan(trajectories.interpolate_track(*fixes, np.zeros(1))).any():
        raise InputError(
            f"{path} starts at {format_time(start)}, and lies in a gap of the GPX track. Supply a track with a fix at "
            f"least every {trajectories.MAX_GAP_SECONDS:.0f} s, or the true --start_time."
        )
    return VideoTrack(fixes, duration, start, size)


def validate_start_time(start_time: datetime.datetime | None, video_paths: Sequence[str], gpx: Path | None) -> None:
    """Raises `InputError` if --start_time or --gpx would be ignored, or would apply to several videos."""
    if gpx and not video_paths:
        raise InputError("--gpx locates videos, but the input has none. Photographs need GPS tags in their EXIF data.")
    if start_time and not gpx:
        raise InputError("--start_time aligns a video with a GPX track. Supply that with --gpx=TRACK.gpx.")
    if start_time and len(video_paths) > 1:
        raise InputError(
            f"--start_time is the start of one video, but the input has {len(video_paths)}. Map them one at a time, or "
            "set each file's creation_time."
        )


def format_time(seconds: float, *, has_time_zone: bool = True) -> str:
    """Returns seconds since 1970 in ISO 8601."""
    time = datetime.datetime.fromtimestamp(0, datetime.UTC) + datetime.timedelta(seconds=math.floor(seconds))
    return time.isoformat().removesuffix("+00:00") + "Z" * has_time_zone


def _convert_start_time(start_time: datetime.datetime, gpx: Fixes) -> float:
    seconds = start_time.replace(tzinfo=start_time.tzinfo or datetime.UTC).timestamp()
    nearby_times = gpx.times[np.abs(gpx.times - seconds) < _DAY_SECONDS]
    if start_time.tzinfo is None and len(nearby_times) and np.ptp(nearby_times) > _MAX_UNAMBIGUOUS_SECONDS:
        raise InputError(
            f"--start_time={start_time.isoformat()} has no time zone, and the GPX track is longer than an hour. "
            "Append Z for UTC, or an offset such as +01:00."
        )
    return seconds


def _parse_creation_time(text: str) -> float | None:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()


def _clean_samples(samples: np.ndarray) -> Fixes:
    """Returns (n, 3) rows of time, latitude and longitude in order of time, without invalid ones and outliers."""
    samples = samples[np.array([is_valid_position(*position) for position in samples[:, 1:].tolist()], bool)]
    if not len(samples):
        return Fixes(np.empty(0), np.empty((0, 3)))
    intervals = np.unique(np.round(samples[:, 0] / _MIN_FIX_INTERVAL), return_inverse=True)[1]
    columns = np.column_stack([samples[:, 0] - samples[0, 0], geodesy.convert_to_ecef(samples[:, 1], samples[:, 2])])
    means = np.column_stack([np.bincount(intervals, column) / np.bincount(intervals) for column in columns.T])
    times, points = means[:, 0] + samples[0, 0], means[:, 1:]
    is_kept = ~trajectories.find_spikes(points, times)
    if len(times) > 2:
        # A receiver's first or last fix can be far off.
        is_jump = np.linalg.norm(np.diff(points, axis=0), axis=1) > _MAX_SPEED * np.maximum(np.diff(times), 1)
        is_kept[[0, -1]] = ~is_jump[[0, -1]] | is_jump[[1, -2]]
    return Fixes(times[is_kept], points[is_kept])
