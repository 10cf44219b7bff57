"""Collects the evidence that a video is truncated or corrupt, while one of its streams is decoded."""

import math
from collections import deque
from typing import Any, NamedTuple

from mlf_kelm_jax._io.video import _container, _structure
from mlf_kelm_jax.errors import InputError

# An intact file may declare a duration that is this many frames longer than its content.
_DURATION_TOLERANCE_FRAMES = 3
# An MPEG transport stream declares no duration, but an intact one consists of complete packets of one of these sizes.
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
# FFmpeg flags a packet as corrupt up to this many packets before a discontinuity in a transport stream.
_MAX_FLAG_LEAD_PACKETS = 3
_MICROSECONDS_PER_SECOND = 10**6


class IntegrityMonitor:
    """Observes the packets and frames of one PyAV `stream`. Times are as in `Frame`."""

    def __init__(self, part: _container.Part, container: Any, stream: Any, start_time: float) -> None:
        self._part, self._path, self._container, self._stream = part, part.path, container, stream
        self._format_name = _container.get_format_name(container)
        self._demuxed_end_seconds = -math.inf
        self._frame_count = 0
        self._start_time = self._time = start_time
        self._corruption_time: float | None = None
        # The length of the longest interval between two frames, and the time at which it starts.
        self._longest_interval = 0.0, start_time
        self._continuity = _ContinuityChecker()

    def record_packet(self, packet: Any) -> None:
        """Observes a packet of any stream, before its timestamps are shifted."""
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is not None:
            end_seconds = float((timestamp + (packet.duration or 0)) * packet.time_base)
            self._demuxed_end_seconds = max(self._demuxed_end_seconds, end_seconds)
        if packet.stream_index != self._stream.index or not packet.size:
            return
        if self._continuity.add_packet(packet) if self._format_name == "mpegts" else packet.is_corrupt:
            self.record_corruption()

    def record_frame(self, time: float) -> None:
        if time - self._time > self._longest_interval[0]:
            self._longest_interval = time - self._time, self._time
        self._time = time
        self._frame_count += 1

    def record_corruption(self) -> None:
        """Notes corrupt data near the last frame."""
        if self._corruption_time is None:
            self._corruption_time = self._time

    def check_integrity(self) -> None:
        """Raises `InputError` if the stream, which has been decoded to its end, is truncated or corrupt."""
        if not self._frame_count:
            raise InputError(f"{self._path} is truncated or damaged: none of its frames can be read.")
        missing_seconds = self._get_declared_end_seconds() - self._demuxed_end_seconds
        mean_interval = (self._time - self._start_time) / max(self._frame_count - 1, 1)
        frame_interval = max(mean_interval, 1 / float(self._stream.average_rate or 25))
        if missing_seconds > _DURATION_TOLERANCE_FRAMES * frame_interval:
            raise InputError(
                f"{self._path} is truncated: it ends at {self._time:.2f} s of "
                f"{self._time + frame_interval + missing_seconds:.2f} s. The frames up to there were read."
            )
        if self._continuity.has_lost_last_packets() or self._ends_inside_transport_packet():
            self.record_corruption()
        if self._corruption_time is None and self._format_name == "matroska":
            is_intact = _structure.is_matroska_intact(self._path, self._part.start_offset, self._part.end_offset)
            self._corruption_time = None if is_intact else self._longest_interval[1]
        if self._corruption_time is not None:
            raise InputError(
                f"{self._path} is truncated or damaged near {self._corruption_time:.2f} s. "
                "The frames that could be decoded were read."
            )

    def _ends_inside_transport_packet(self) -> bool:
        return self._format_name == "mpegts" and all(self._container.size % size for size in _TRANSPORT_PACKET_BYTES)

    def _get_declared_end_seconds(self) -> float:
        """Returns the timestamp at which the header says that the file ends, or minus infinity."""
        stream = self._stream
        if self._format_name in ("mpegts", "mpeg"):  # FFmpeg only estimates it.
            return -math.inf
        # FFmpeg shortens an AVI's duration to fit the file's size. Its frame count is in units of the time base,
        # since it includes the empty frames with which a remuxer fills the intervals.
        if self._format_name == "avi":
            return float(stream.frames * stream.time_base)
        if self._format_name == "mov":
            return float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base)
        return self._container.duration / _MICROSECONDS_PER_SECOND if self._container.duration else -math.inf


class _PacketFlags(NamedTuple):
    is_corrupt: bool
    is_keyframe: bool
    follows_gap: bool


class _ContinuityChecker:
    """Tells lost packets in a transport stream from the start of another recording, which restarts the counters."""

    def __init__(self) -> None:
        self._flags: deque[_PacketFlags] = deque(maxlen=_MAX_FLAG_LEAD_PACKETS + 1)
        self._max_next_dts = math.inf

    def add_packet(self, packet: Any) -> bool:
        """Returns whether data was lost shortly before `packet`."""
        self._flags.append(_PacketFlags(packet.is_corrupt, packet.is_keyframe, (packet.dts or 0) > self._max_next_dts))
        self._max_next_dts = packet.dts + 1.5 * packet.duration if packet.dts and packet.duration else math.inf
        return len(self._flags) == self._flags.maxlen and self._has_loss_after(0)

    def has_lost_last_packets(self) -> bool:
        return any(map(self._has_loss_after, range(len(self._flags))))

    def _has_loss_after(self, index: int) -> bool:
        """A recording starts with a keyframe, and only there may the timestamps have a gap."""
        flags, *later_flags = list(self._flags)[index:]
        has_keyframe = any(later.is_keyframe for later in later_flags)
        has_gap = any(later.follows_gap and not later.is_keyframe for later in later_flags)
        return flags.is_corrupt and (has_gap or not has_keyframe)
