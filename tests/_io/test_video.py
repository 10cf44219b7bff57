import gc
import re
import sys
import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from helpers import clips
from mlf_kelm_jax._io import images, video
from mlf_kelm_jax.errors import InputError

TEXTURE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 20, 3), np.uint8)).resize((160, 48))
PAN_IMAGES = [TEXTURE.crop((x, 0, x + 64, 48)) for x in range(60)]
FILE_NAMES = ["a.mp4", "a.mkv", "a.ts", "a.avi"]
MATROSKA_CLUSTER_ID = b"\x1f\x43\xb6\x75"


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first.convert("L"), float) - np.asarray(second.convert("L"))).mean()


@pytest.mark.parametrize("name", [*FILE_NAMES, "at 12:30.MOV"])
def test_frames_yields_every_nth_image_with_its_time(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clips.write(tmp_path / name, PAN_IMAGES)
    frames = list(video.frames(name, every=7))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(9) * 7 / 25)
    for frame, expected in zip(frames, PAN_IMAGES[::7], strict=True):
        assert compute_mean_difference(frame.picture, expected) < 3


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_decode_frames_applies_display_rotation_after_file_is_closed(rotation, tmp_path):
    raw_images = [image.rotate(-rotation, expand=True) for image in PAN_IMAGES[:3]]
    *_, last_frame = video.decode_frames(clips.write(tmp_path / "a.mov", raw_images, rotation=rotation))
    assert last_frame.size == (64, 48)
    assert compute_mean_difference(last_frame.to_image(), PAN_IMAGES[2]) < 3


def test_decode_frames_makes_pixels_square(tmp_path):
    [frame] = video.decode_frames(clips.write(tmp_path / "a.mp4", PAN_IMAGES[:1], aspect=2))
    assert frame.size == frame.to_image().size == (128, 48)


@pytest.mark.parametrize("name", FILE_NAMES)
def test_frames_of_truncated_file_precede_error(name, tmp_path):
    path = clips.write(tmp_path / name, PAN_IMAGES, **({"movflags": "faststart"} if name == "a.mp4" else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    frames = []
    with pytest.raises(InputError, match=f"{name} is truncated"):
        frames.extend(video.frames(path))
    assert 15 < len(frames) < 55


@pytest.mark.parametrize(("name", "content"), [("empty.mp4", ""), ("text.avi", "text")])
def test_frames_rejects_file_that_is_not_video(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name} is empty, damaged or not a video"):
        next(video.frames(tmp_path / name))


def test_frames_rejects_mp4_without_index(tmp_path):
    path = clips.write(tmp_path / "a.mp4", PAN_IMAGES)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="loses its index"):
        next(video.frames(path))


def test_frames_rejects_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        next(video.frames(tmp_path / "absent.mp4"))


def test_frames_rejects_too_many_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 3000)
    with pytest.raises(InputError, match="frames of 64×48"):
        next(video.frames(clips.write(tmp_path / "a.mp4", PAN_IMAGES[:1])))


def test_frames_without_pyav_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="needs the video extra"):
        next(video.frames("a.mp4"))


def test_frames_are_freed_without_garbage_collector(tmp_path):
    path, references = clips.write(tmp_path / "a.mp4", PAN_IMAGES), []
    gc.disable()
    try:
        for frame in video.frames(path):
            references.append(weakref.ref(frame.picture))
            assert sum(reference() is not None for reference in references) <= 2
    finally:
        gc.enable()
    assert len(references) == 60


@pytest.mark.parametrize("name", FILE_NAMES)
def test_read_frame_at_equals_sequential_decoding(name, tmp_path):
    path = clips.write(tmp_path / name, PAN_IMAGES)
    for time, expected in video.frames(path, every=7):
        assert compute_mean_difference(video.read_frame_at(path, time), expected) == 0


def test_read_frame_at_rejects_time_between_frames(tmp_path):
    with pytest.raises(InputError, match=r"no frame at 1\.01 s"):
        video.read_frame_at(clips.write(tmp_path / "a.mp4", PAN_IMAGES), 1.01)


def assert_random_access_equals_sequential_decoding(path, every=3):
    for frame in video.frames(path, every=every):
        assert video.read_frame_at(path, frame.time, frame.stream) == frame.picture, frame.time


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_frames_yields_each_stream(name, tmp_path):
    image_lists = PAN_IMAGES[:12], PAN_IMAGES[40:]
    path = clips.write_streams(tmp_path / name, *image_lists)
    frames = list(video.frames(path))
    assert [(frame.stream, frame.time) for frame in frames] == [
        (stream, index / 25) for stream, frame_count in enumerate((12, 20)) for index in range(frame_count)
    ]
    assert compute_mean_difference(next(video.frames(path, stream=1)).picture, PAN_IMAGES[40]) < 3
    assert_random_access_equals_sequential_decoding(path, every=7)


@pytest.mark.parametrize(("stream", "message"), [(None, "has 2 video streams"), (2, "0 to 1 .* got 2")])
def test_read_frame_at_rejects_missing_or_invalid_stream(stream, message, tmp_path):
    with pytest.raises(InputError, match=message):
        video.read_frame_at(clips.write_streams(tmp_path / "a.mp4", PAN_IMAGES[:2], PAN_IMAGES[:2]), 0, stream)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_frames_skips_thumbnail_stream(name, tmp_path):
    path = clips.write_streams(tmp_path / name, [TEXTURE], PAN_IMAGES[:5])
    assert [(frame.stream, frame.picture.size) for frame in video.frames(path)] == [(0, (64, 48))] * 5


def test_frames_skips_cover_art_beside_video_of_one_frame(tmp_path):
    TEXTURE.save(tmp_path / "cover.jpg")
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        container.add_attachment("cover.jpg", "image/jpeg", (tmp_path / "cover.jpg").read_bytes())
        container.mux(stream.encode(av.VideoFrame.from_image(PAN_IMAGES[0])) + stream.encode(None))
    assert [frame.picture.size for frame in video.frames(tmp_path / "a.mkv")] == [(64, 48)]


def test_frames_rotates_rear_cubemap_row_of_360_file_upright(tmp_path):
    row = TEXTURE.crop((0, 0, 144, 48))
    path = clips.write_streams(tmp_path / "a.360", [row] * 2, [row] * 2)
    front, rear = video.frames(path, every=2)
    assert video.is_video(path)
    assert compute_mean_difference(front.picture, row) < 3
    assert compute_mean_difference(rear.picture, row.rotate(90, expand=True)) < 3


def test_frames_deinterlaces_to_first_field(tmp_path):
    field_images = [TEXTURE.crop((x, 0, x + 64, 48)) for x in range(0, 96, 4)]
    path = clips.write_interlaced(tmp_path / "a.ts", field_images, g="4")
    for frame, expected in zip(video.frames(path), field_images[::2], strict=True):
        assert compute_mean_difference(frame.picture, expected) < 4
    assert_random_access_equals_sequential_decoding(path, every=1)


def test_frames_keeps_vertical_detail_of_static_interlaced_video(tmp_path):
    stripes = Image.fromarray(np.random.default_rng(0).integers(0, 255, (24, 1), np.uint8)).convert("RGB")
    stripes = stripes.resize((64, 48), Image.Resampling.NEAREST)
    _, frame, _ = video.frames(clips.write_interlaced(tmp_path / "a.mp4", [stripes] * 6))
    assert compute_mean_difference(frame.picture, stripes) < 4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ts", {}),
        ("a.m2ts", {}),
        ("a.mkv", {}),
        ("a.mkv", {"live": "1"}),
        ("a.mp4", {}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_frames_of_concatenated_recordings_have_continuous_times(name, options, tmp_path):
    path = clips.write_concatenated(tmp_path / name, PAN_IMAGES[:13], PAN_IMAGES[13:40], PAN_IMAGES[40:], **options)
    frames = list(video.frames(path))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(60) / 25)
    for index in range(0, 60, 3):
        assert np.argmin([compute_mean_difference(frames[index].picture, image) for image in PAN_IMAGES]) == index
    assert_random_access_equals_sequential_decoding(path, every=7)


@pytest.mark.parametrize("clock_offsets", [("1000", "0"), ("0", "1000")])
def test_frames_of_concatenated_recordings_ignore_their_clocks(clock_offsets, tmp_path):
    path = tmp_path / "a.ts"
    recordings = [
        clips.write(path, images, output_ts_offset=offset).read_bytes()
        for images, offset in zip((PAN_IMAGES[:13], PAN_IMAGES[13:30]), clock_offsets, strict=True)
    ]
    path.write_bytes(b"".join(recordings))
    np.testing.assert_allclose([frame.time for frame in video.frames(path)], np.arange(30) / 25)
    assert_random_access_equals_sequential_decoding(path, every=7)


def test_frames_of_concatenated_mp4_precede_error_of_truncated_recording(tmp_path):
    path = clips.write_concatenated(tmp_path / "a.mp4", PAN_IMAGES[:5], PAN_IMAGES[5:10])
    path.write_bytes(path.read_bytes()[:-1000])
    frames = []
    with pytest.raises(InputError, match=r"The recording at byte \d+ of .*a.mp4 is empty, damaged"):
        frames.extend(video.frames(path))
    assert len(frames) == 5


@pytest.mark.parametrize("time_base", [Fraction(1, 25), Fraction(1, 50), Fraction(1, 600)], ids=str)
def test_frames_accepts_avi_remuxed_from_mp4(time_base, tmp_path):
    source_path = clips.write(tmp_path / "a.mp4", PAN_IMAGES)
    with av.open(source_path) as source, av.open(tmp_path / "a.avi", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.time_base = time_base
        to_annex_b = av.BitStreamFilterContext("h264_mp4toannexb", source.streams.video[0], stream)
        for source_packet in source.demux():
            for packet in to_annex_b.filter(source_packet):
                packet.stream, packet.time_base = stream, source.streams.video[0].time_base
                output.mux(packet)
    np.testing.assert_allclose([frame.time for frame in video.frames(tmp_path / "a.avi")], np.arange(60) / 25)
    assert_random_access_equals_sequential_decoding(tmp_path / "a.avi", every=7)


@pytest.mark.parametrize("packet_index", [21, 22, 25])
def test_frames_reports_lost_transport_packets(packet_index, tmp_path):
    content = clips.write(tmp_path / "a.ts", PAN_IMAGES).read_bytes()
    with av.open(tmp_path / "a.ts") as container:
        start, end = [packet.pos for packet in container.demux()][packet_index : packet_index + 2]
    (tmp_path / "a.ts").write_bytes(content[:start] + content[end:])
    with pytest.raises(InputError, match=r"damaged near 0\.[6-9]"):
        list(video.frames(tmp_path / "a.ts"))


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b""], ids=["zeroed", "erased", "removed"])
def test_frames_reports_missing_matroska_cluster(filler, tmp_path):
    path = clips.write(tmp_path / "a.mkv", [image.resize((320, 240)) for image in PAN_IMAGES[:40]])
    content = path.read_bytes()
    _, start, end, *_ = (match.start() for match in re.finditer(MATROSKA_CLUSTER_ID, content))
    path.write_bytes(content[:start] + filler * (end - start) + content[end:])
    frames = []
    with pytest.raises(InputError, match=r"damaged near 0\.36 s"):
        frames.extend(video.frames(path))
    assert frames[-1].time == 39 / 25


@pytest.mark.parametrize("options", [{}, {"live": "1"}])
def test_frames_accepts_matroska_with_pause(options, tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w", options=options) as container:
        stream = container.add_stream("libx264", 25, {"g": "2"}, width=64, height=48)
        for timestamp in 0, 1, 2500, 2501:
            frame = av.VideoFrame.from_image(PAN_IMAGES[0])
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    assert [frame.time for frame in video.frames(tmp_path / "a.mkv")] == [0, 0.04, 100, 100.04]


def test_open_video_writer_writes_one_file_per_stream(tmp_path):
    with video.open_video_writer(tmp_path / "a.mp4") as write_frame:
        write_frame(video.Frame(0, PAN_IMAGES[0]))
        write_frame(video.Frame(0, TEXTURE, stream=1))
    sizes = {path.name: [frame.size for frame in video.decode_frames(path)] for path in tmp_path.iterdir()}
    assert sizes == {"a.mp4": [(64, 48)], "a-stream1.mp4": [(160, 48)]}


def test_open_video_writer_pads_odd_size_and_separates_equal_times(tmp_path):
    with video.open_video_writer(tmp_path / "a.mp4") as write_frame:
        for time in 0, 0.04, 0.04, 0.08:
            write_frame(video.Frame(time, TEXTURE.crop((0, 0, 63, 47))))
    actual = [(frame.time, frame.size) for frame in video.decode_frames(tmp_path / "a.mp4")]
    assert actual == [(time, (64, 48)) for time in (0, 0.04, 0.041, 0.08)]


def test_open_video_writer_without_frames_creates_no_file(tmp_path):
    with video.open_video_writer(tmp_path / "a.mp4"):
        pass
    assert list(tmp_path.iterdir()) == []
