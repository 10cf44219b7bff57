import fractions
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import surveys
from helpers.surveys import pack_gpmf
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.mapping import _gopro


class Packet(bytes):
    duration, time_base, size = 1000, fractions.Fraction(1, 1000), 1


def read_streams(*streams):
    """Reads a container with one packet per second, each with the records of one of `streams`."""
    packets = []
    for index, records in enumerate(streams):
        stream = pack_gpmf(b"STRM", b"".join(pack_gpmf(*record) for record in records.items()), nested=True)
        packets.append(Packet(pack_gpmf(b"DEVC", stream, nested=True)))
        packets[-1].pts = 1000 * index
    stream = SimpleNamespace(metadata={"handler_name": "\tGoPro MET"})
    return _gopro.read_telemetry(
        SimpleNamespace(streams=SimpleNamespace(data=[stream]), demux=lambda _: packets), "a.mp4"
    )


def make_gps5(fix_type):
    return {
        b"GPSF": struct.pack(">I", fix_type),
        b"GPSU": b"260601120001.000",
        b"SCAL": struct.pack(">5i", 10**7, 10**7, 1, 1, 1),
        b"GPS5": struct.pack(">10i", 48 * 10**7, -7 * 10**7, 0, 0, 0, 485 * 10**6, -7 * 10**7, 0, 0, 0),
    }


def test_gps5_samples_without_fix_are_dropped():
    telemetry = read_streams(make_gps5(0), make_gps5(3))
    np.testing.assert_allclose(telemetry.samples, [[1, 48, -7], [1.5, 48.5, -7]])
    assert telemetry.start_time == surveys.START_TIME.timestamp()


def test_gps9_has_fix_and_time_in_each_sample():
    samples = [struct.pack(">7i2H", 48 * 10**7, 7 * 10**7, 0, 0, 0, 9648, 43_200_000, 150, fix) for fix in (3, 0)]
    scales = struct.pack(">9i", 10**7, 10**7, 1, 1, 1, 1, 1000, 100, 1)
    telemetry = read_streams({b"SCAL": scales, b"GPS9": b"".join(samples)})
    np.testing.assert_allclose(telemetry.samples, [[0, 48, 7]])
    assert telemetry.start_time == surveys.START_TIME.timestamp()


def test_telemetry_without_gps_is_none():
    assert read_streams({b"ACCL": bytes(6)}) is None


def test_corrupt_telemetry_is_refused():
    with pytest.raises(InputError, match=r"a\.mp4 has corrupt GoPro telemetry"):
        read_streams(make_gps5(3) | {b"GPS5": bytes(7)})
