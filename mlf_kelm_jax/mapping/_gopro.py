"""Reads the GPS fixes in a GoPro video's GPMF telemetry stream.

GPMF is nested records: a key of four characters, a type, the size of an item, a count, and data that is padded to four
bytes. Type 0 holds further records.
"""

import contextlib
import datetime
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlf_kelm_jax.errors import InputError

_HEADER = struct.Struct(">4sBBH")
_GPS5_SAMPLE = np.dtype([("position", ">i4", 2), ("other", ">i4", 3)])
_GPS9_SAMPLE = np.dtype([("position", ">i4", 2), ("other", ">i4", 5), ("dilution", ">u2"), ("fix", ">u2")])
# A fix is 2D or 3D. Its dilution of precision is stored in hundredths, and positions above this limit are useless.
_MIN_FIX_TYPE = 2
_MAX_DILUTION = 1000
_GPS9_EPOCH = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC).timestamp()


class Telemetry(NamedTuple):
    """A video's GPS data.

    Attributes:
      samples: (n, 3) seconds from the start of the video, latitude and longitude, of the samples that have a fix.
      start_time: the start of the video by the GPS clock, in seconds since 1970, or None without a fix.
    """

    samples: np.ndarray
    start_time: float | None


def read_telemetry(container: Any, path: Path) -> Telemetry | None:
    """Returns the GPS data of a PyAV `container`, or None if it has no GPS stream."""
    streams = [stream for stream in container.streams.data if "GoPro MET" in stream.metadata.get("handler_name", "")]
    samples, start_time = [], None
    for packet in container.demux(streams[0]) if streams else ():
        try:
            if not packet.size or not (records := _find_gps_records(bytes(packet))):
                continue
            positions, has_fix, utc_time = _parse_gps_records(records)
        except (KeyError, ValueError, IndexError, struct.error) as error:
            raise InputError(f"{path} has corrupt GoPro telemetry. Pass its track as --gpx.") from error
        # A packet's samples are spread evenly over its duration.
        times = (packet.pts + packet.duration * np.arange(len(positions)) / len(positions)) * float(packet.time_base)
        samples.append(np.column_stack([times, positions])[has_fix])
        if start_time is None and utc_time is not None and has_fix[:1].any():
            start_time = utc_time - times[0]
    return Telemetry(np.concatenate(samples), start_time) if samples else None


def _find_gps_records(data: bytes) -> dict[bytes, bytes] | None:
    """Returns the records of the stream that has GPS samples. GPS9 is preferred to GPS5."""
    streams = [
        dict(_split_records(stream))
        for device_key, device in _split_records(data)
        if device_key == b"DEVC"
        for stream_key, stream in _split_records(device)
        if stream_key == b"STRM"
    ]
    return next((stream for key in (b"GPS9", b"GPS5") for stream in streams if key in stream), None)


def _split_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        key, _, item_size, item_count = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size
        yield key, data[offset : offset + item_size * item_count]
        offset += -(-item_size * item_count // 4) * 4


def _parse_gps_records(records: dict[bytes, bytes]) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Returns the (n, 2) latitudes and longitudes, whether each has a fix, and the UTC time of the first."""
    divisors = np.frombuffer(records[b"SCAL"], ">i4")
    utc_time = None
    if b"GPS9" in records:
        samples = np.frombuffer(records[b"GPS9"], _GPS9_SAMPLE)
        fix_types, dilutions = samples["fix"], samples["dilution"]
        for days, seconds in samples["other"][:1, 3:] / divisors[None, 5:7]:
            utc_time = _GPS9_EPOCH + 86_400 * days + seconds
    else:
        samples = np.frombuffer(records[b"GPS5"], _GPS5_SAMPLE)
        fix_types = np.full(len(samples), int.from_bytes(records.get(b"GPSF", b"")))
        dilutions = np.full(len(samples), int.from_bytes(records.get(b"GPSP", b"")))
        with contextlib.suppress(KeyError, ValueError):
            utc_time = datetime.datetime.strptime(records[b"GPSU"].decode() + "Z", "%y%m%d%H%M%S.%f%z").timestamp()
    has_fix = (fix_types >= _MIN_FIX_TYPE) & (dilutions <= _MAX_DILUTION)
    return samples["position"] / divisors[None, :2], has_fix, utc_time
