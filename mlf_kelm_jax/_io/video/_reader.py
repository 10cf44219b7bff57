"""Decodes a video's streams in order."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io.video import _container
from mlf_kelm_jax._io.video._container import Part
from mlf_kelm_jax._io.video._conversion import FrameConverter
from mlf_kelm_jax._io.video._frame import DecodedFrame, Frame
from mlf_kelm_jax._io.video._integrity import IntegrityMonitor
from mlf_kelm_jax._io.video._timeline import Timeline
from mlf_kelm_jax.errors import InputError

# The resolution of a frame's time, in seconds.
_TIME_RESOLUTION = 0.001


def frames(path: str | Path, *, every: int = 1, stream: int | None = None) -> Iterator[Frame]:
    """Decodes a video in constant memory. Concatenated recordings get one continuous timeline.

    Args:
      path: the video file.
      every: yields the first of each `every` frames.
      stream: the index of one video stream. By default all are decoded, one after another.

    Yields:
      The frames, in order.

    Raises:
      InputError: if the file is not a video, or PyAV is missing. For a truncated or corrupt file, it follows all the
        readable frames.
    """
    validate_every(every)
    streams = range(_container.count_streams(path)) if stream is None else [stream]
    for frame in _chain_frames(itertools.islice(decode_frames(path, index), None, None, every) for index in streams):
        yield Frame(frame.time, frame.to_image(), frame.stream)


def validate_every(every: int) -> None:
    if every < 1:
        raise InputError(f"every must be at least 1, got {every}.")


def decode_frames(path: str | Path, stream: int = 0) -> Iterator[DecodedFrame]:
    """Like `frames` for one `stream`, but leaves the conversion to RGB to the caller."""

    def decode_part(part: Part, start_time: float) -> Iterator[DecodedFrame]:
        with open_reader(part, stream, start_time) as reader:
            yield from reader.decode(reader.demux())
            reader.monitor.check_integrity()

    yield from _chain_frames(itertools.starmap(decode_part, list_timed_parts(path, stream)))


def list_timed_parts(path: str | Path, stream: int) -> list[tuple[Part, float]]:
    """Returns the parts of a file that have `stream`, each with the time of its first frame."""
    if stream not in range(stream_count := _container.count_streams(path)):
        raise InputError(f"stream must be from 0 to {stream_count - 1} for {path}, got {stream}.")
    parts = [part for part in _container.list_parts(path) if stream < len(part.stream_indices)]
    start_times = itertools.accumulate((_measure_duration(part, stream) for part in parts[:-1]), initial=0.0)
    return [(part, round(start_time, 3)) for part, start_time in zip(parts, start_times, strict=True)]


@contextlib.contextmanager
def open_reader(part: Part, stream: int, start_time: float = 0.0) -> Iterator["StreamReader"]:
    """Yields a reader of `stream` in `part`, whose first frame has `start_time`."""
    with _container.open_container(part) as container:
        yield StreamReader(part, container, stream, start_time)


@functools.lru_cache(maxsize=1024)
def _measure_duration(part: Part, stream: int) -> float:
    """Returns the seconds that the packets of `stream` span, without decoding them."""
    timestamps = []
    with contextlib.suppress(InputError), open_reader(part, stream) as reader:
        for packet in reader.demux():
            reader.timeline.shift_packet(packet)
            if packet.pts is not None and not packet.is_discard:
                timestamps.append(packet.pts)
    if not timestamps:
        return 0.0
    return (max(timestamps) - min(timestamps) + reader.timeline.last_duration) / reader.timeline.ticks_per_second


def _chain_frames(sequences: Iterable[Iterable[DecodedFrame]]) -> Iterator[DecodedFrame]:
    """Yields the frames of all `sequences`, and only then raises the first `InputError` of any."""
    errors = []
    for sequence in sequences:
        try:
            yield from sequence
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]


class StreamReader:
    """One video stream of an open part of a file.

    Attributes:
      container: the PyAV container.
      av_stream: the PyAV stream.
      format_name: as `get_format_name` returns it.
      timeline: the state of the timeline after the last decoded packet.
      origin_seconds: the timestamp of the stream's first frame. It must be set before decoding from a later packet.
      monitor: the evidence of damage so far.
    """

    def __init__(self, part: Part, container: Any, stream: int, start_time: float) -> None:
        self._av, self._path = _container.import_av(part.path), part.path
        self._stream, self._start_time = stream, start_time
        self.container = container
        self.av_stream = av_stream = container.streams[part.stream_indices[stream]]
        self.format_name = _container.get_format_name(container)
        self._nominal_interval = 1 / float(av_stream.average_rate or av_stream.guessed_rate or 25)
        ticks_per_second = 1 / float(av_stream.time_base)
        self.timeline = Timeline(
            ticks_per_second,
            default_duration=max(round(self._nominal_interval * ticks_per_second), 1),
            allows_discontinuities=bool(container.format.flags & self._av.format.Flags.ts_discont.value),
        )
        self.origin_seconds: float | None = None
        self.monitor = IntegrityMonitor(part, container, av_stream, start_time)

    def demux(self) -> Iterator[Any]:
        """Yields the stream's packets from the current position on."""
        # Only MP4 and MOV declare the video stream's duration. In other containers, it may be the audio stream's.
        streams = [self.av_stream] if self.format_name == "mov" else []
        try:
            for packet in self.container.demux(*streams):
                self.monitor.record_packet(packet)
                if packet.size and packet.stream_index == self.av_stream.index:
                    yield packet
        except self._av.FFmpegError:
            self.monitor.record_corruption()

    def decode(self, packets: Iterable[Any]) -> Iterator[DecodedFrame]:
        """Yields the frames of `packets`, and skips those that cannot be decoded."""
        converter = previous_frame = None
        timed_frames = self._assign_times(self._decode_packets(packets))
        end_marker: tuple[float, Any] = 0.0, None
        for (time, av_frame), (_, next_frame) in itertools.pairwise(itertools.chain(timed_frames, [end_marker])):
            converter = converter or FrameConverter(self._av, self.av_stream, av_frame, self._is_rear_cubemap(av_frame))
            width, height = converter.get_size(av_frame)
            if width * height > image_io.MAX_PIXELS:
                raise InputError(
                    f"{self._path} has frames of {width}×{height}: "
                    f"more than {image_io.MAX_PIXELS // 10**6} million pixels."
                )
            neighbours = (previous_frame, next_frame) if av_frame.interlaced_frame else ()
            yield DecodedFrame(
                time,
                (width, height),
                to_image=functools.partial(converter.convert, av_frame, neighbours),
                to_thumbnail=functools.partial(converter.make_thumbnail, av_frame),
                stream=self._stream,
            )
            previous_frame = av_frame

    def _is_rear_cubemap(self, av_frame: Any) -> bool:
        """In a GoPro .360 file, each of the two streams is a row of three square cubemap faces."""
        is_row_of_faces = round(av_frame.width / av_frame.height) == 3
        return Path(self._path).suffix == ".360" and self._stream == 1 and is_row_of_faces

    def _decode_packets(self, packets: Iterable[Any]) -> Iterator[Any]:
        for packet in itertools.chain(packets, [None]):  # None flushes the decoder.
            if packet is not None and self.format_name != "avi":
                self.timeline.shift_packet(packet)
            try:
                yield from self.av_stream.decode(packet)
            except self._av.FFmpegError:
                self.monitor.record_corruption()

    def _assign_times(self, av_frames: Iterable[Any]) -> Iterator[tuple[float, Any]]:
        """Yields each PyAV frame with its strictly increasing time."""
        seconds, time, interval = None, -_TIME_RESOLUTION, self._nominal_interval
        for av_frame in av_frames:
            # AVI has only decoding timestamps, which the last frames lack if the decoder delays them.
            timestamp = av_frame.dts if self.format_name == "avi" else av_frame.pts
            if timestamp is None:
                seconds = 0.0 if seconds is None else seconds + interval
            else:
                previous_seconds, seconds = seconds, float(timestamp * self.av_stream.time_base)
                if previous_seconds is not None and seconds > previous_seconds:
                    interval = seconds - previous_seconds
            if self.origin_seconds is None:
                self.origin_seconds = seconds
            time = round(max(self._start_time + seconds - self.origin_seconds, time + _TIME_RESOLUTION), 3)
            self.monitor.record_frame(time)
            if av_frame.is_corrupt:
                self.monitor.record_corruption()
            yield time, av_frame
