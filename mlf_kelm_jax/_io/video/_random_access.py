"""Decodes single frames of a video again, by their stream and time."""

import bisect
import copy
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from mlf_kelm_jax._io.video import _container
from mlf_kelm_jax._io.video._reader import StreamReader, list_timed_parts, open_reader
from mlf_kelm_jax._io.video._timeline import Timeline
from mlf_kelm_jax.errors import InputError

# Successive attempts seek this many seconds before the frame. Without an index, a seek can miss a keyframe.
_SEEK_MARGINS_SECONDS = (0.1, 3, 30)


class _Keyframe(NamedTuple):
    """A keyframe's shifted timestamp, its packet's byte offset, and the state of the timeline before that packet."""

    seconds: float
    byte_offset: int
    timeline: Timeline


class _StreamIndex(NamedTuple):
    """What a seek needs to know of the stream before its target.

    Attributes:
      origin_seconds: as in `StreamReader`.
      keyframes: None if the stream is one recording, so that the container can seek by timestamp.
    """

    origin_seconds: float
    keyframes: list[_Keyframe] | None


def read_frame_at(path: str | Path, time: float, stream: int | None = None) -> Image.Image:
    """Returns the image that `frames` yields with this `time` and `stream`, which is optional if there is only one."""
    stream_count = _container.count_streams(path)
    if stream is None and stream_count > 1:
        raise InputError(f"{path} has {stream_count} video streams. Keep the column `stream` as detect wrote it.")
    stream, time = stream or 0, round(time, 3)
    timed_parts = list_timed_parts(path, stream)
    part, start_time = timed_parts[bisect.bisect(timed_parts, time, lo=1, key=lambda item: item[1]) - 1]
    index = _build_index(part, stream)
    seek_times = [time - start_time - margin for margin in _SEEK_MARGINS_SECONDS if margin < time - start_time]
    for seek_time in [*seek_times, 0]:
        with open_reader(part, stream, start_time) as reader:
            reader.origin_seconds = index.origin_seconds
            packets = _seek_packets(reader, index, seek_time) if seek_time else reader.demux()
            # The first frame after a seek lacks the predecessor that deinterlacing needs.
            for frame in itertools.islice(reader.decode(packets), 1 if seek_time else 0, None):
                if frame.time == time:
                    return frame.to_image()
                if frame.time > time:
                    break
    raise InputError(f"{path} has no frame at {time:g} s. Keep the column `time` as detect wrote it.")


@functools.lru_cache(maxsize=16)
def _build_index(part: _container.Part, stream: int) -> _StreamIndex:
    """Decodes the first frame, and scans the packets for concatenated recordings."""
    with open_reader(part, stream) as reader:
        next(reader.decode(reader.demux()), None)
        origin_seconds = reader.origin_seconds or 0.0
    keyframes = []
    with open_reader(part, stream) as reader:
        for packet in reader.demux() if reader.format_name != "avi" else ():
            previous_timeline = copy.copy(reader.timeline) if packet.is_keyframe else None
            reader.timeline.shift_packet(packet)
            if previous_timeline and packet.pts is not None and packet.pos is not None:
                keyframes.append(_Keyframe(float(packet.pts * packet.time_base), packet.pos, previous_timeline))
        return _StreamIndex(origin_seconds, keyframes if reader.timeline.restart_count else None)


def _seek_packets(reader: StreamReader, index: _StreamIndex, time: float) -> Iterator[Any]:
    """Yields the packets from a keyframe before `time` in the reader's part, or none if the seek fails."""
    seconds = index.origin_seconds + time
    try:
        if index.keyframes is None:
            reader.container.seek(int(seconds / reader.av_stream.time_base), stream=reader.av_stream)
            yield from reader.demux()
        elif keyframe_count := bisect.bisect(index.keyframes, seconds, key=lambda keyframe: keyframe.seconds):
            yield from _seek_keyframe(reader, index.keyframes[keyframe_count - 1])
    except (_container.import_av(reader.container.name).FFmpegError, OverflowError):
        return


def _seek_keyframe(reader: StreamReader, keyframe: _Keyframe) -> Iterator[Any]:
    reader.timeline = copy.copy(keyframe.timeline)
    if reader.format_name == "mpegts":  # Other demuxers cannot start at a byte offset, so their packets are skipped.
        reader.container.seek(keyframe.byte_offset, unsupported_byte_offset=True)
    return itertools.dropwhile(lambda packet: packet.pos != keyframe.byte_offset, reader.demux())
