import datetime

import av
import numpy as np
import pytest
from PIL import Image

from helpers import clips, surveys
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.mapping import _video_tracks


@pytest.fixture
def video_path(tmp_path):
    return clips.write(tmp_path / "a.mp4", [Image.new("RGB", (32, 32))] * 4, rate=2)


def read_track(tmp_path, seconds):
    offsets = np.column_stack([np.zeros(len(seconds)), seconds])
    return _video_tracks.read_gpx(surveys.write_gpx(tmp_path / "a.gpx", seconds, offsets))


def test_gpx_is_sorted_without_duplicates_and_outliers(tmp_path):
    path = surveys.write_gpx(tmp_path / "a.gpx", [3, 0, 1, 1, 2, 4], [(0, north) for north in (30, 0, 10, 10, 900, 40)])
    path.write_text(
        "\ufeff"
        + path.read_text().replace(
            "</trkseg>", '<trkpt lat="0" lon="0"><time>2026-06-01T12:00:09Z</time></trkpt></trkseg>'
        )
    )
    np.testing.assert_allclose(_video_tracks.read_gpx(path).times - surveys.START_TIME.timestamp(), [0, 1, 3, 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lat,lon", "Convert the track to GPX"),
        ('<gpx><trk><trkseg><trkpt lat="1" lon="2"/></trkseg></trk></gpx>', "and a time"),
    ],
)
def test_unusable_gpx_is_refused(tmp_path, text, message):
    (tmp_path / "a.gpx").write_text(text)
    with pytest.raises(InputError, match=message):
        _video_tracks.read_gpx(tmp_path / "a.gpx")


def test_unclosed_gpx_with_invalid_fields_is_read(tmp_path):
    text = surveys.write_gpx(tmp_path / "a.gpx", range(3), np.zeros((3, 2))).read_text()
    text = text.replace("</time>", "</time><fix>3D</fix><sat>7.0</sat><extensions><x:speed/></extensions>")
    (tmp_path / "a.gpx").write_text(text[: text.rindex(" lon=")], encoding="utf-16")
    assert len(_video_tracks.read_gpx(tmp_path / "a.gpx").times) == 2


def test_start_time_overrides_creation_time(tmp_path, video_path):
    dated_path = tmp_path / "dated.mp4"
    with av.open(video_path) as source, av.open(dated_path, "w") as output:
        output.metadata["creation_time"] = "2026-06-01T12:00:02Z"
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            packet.stream = stream
            output.mux(packet if packet.size else [])
    gpx = read_track(tmp_path, range(10))
    assert _video_tracks.find_video_track(dated_path, gpx, None).fixes.times[0] == -2
    start_time = datetime.datetime.fromisoformat("2026-06-01T14:00:05+02:00")
    assert _video_tracks.find_video_track(dated_path, gpx, start_time).fixes.times[0] == -5


@pytest.mark.parametrize(
    ("seconds", "start_time", "message"),
    [
        (None, None, "no embedded GPS.*--gpx"),
        ([0, 1], None, "Supply --start_time"),
        ([0, 1], "2026-06-01T13:00Z", "starts at 2026-06-01T13:00:00Z, and has no fix.*from 2026-06-01T12:00:00Z"),
        ([0, 100], "2026-06-01T12:00:50Z", "in a gap of the GPX track"),
        ([0, 1, 4000], "2026-06-01T12:00", "no time zone"),
    ],
)
def test_unlocatable_video_error_says_what_to_supply(tmp_path, video_path, seconds, start_time, message):
    gpx = seconds and read_track(tmp_path, seconds)
    with pytest.raises(InputError, match=message):
        _video_tracks.find_video_track(video_path, gpx, start_time and datetime.datetime.fromisoformat(start_time))
