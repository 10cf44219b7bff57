"""Shifts the timestamps of concatenated recordings onto one continuous timeline."""

import dataclasses
from typing import Any

# A decoding timestamp that falls by more than this many seconds starts a new recording, even without a keyframe.
_MAX_BACKWARD_JUMP_SECONDS = 1
# In a format that allows discontinuities, a longer forward jump is another clock and not a pause in the recording.
_MAX_FORWARD_JUMP_SECONDS = 60


@dataclasses.dataclass
class Timeline:
    """The state of one stream's timeline. Timestamps and durations are in units of the stream's time base.

    Attributes:
      ticks_per_second: the inverse of the time base.
      default_duration: the duration of a packet that states none.
      allows_discontinuities: whether the format lets timestamps jump, as MPEG streams do.
      offset: what is added to the timestamps of the current recording.
      restart_count: the number of recordings before the current one.
      max_pts: the highest shifted presentation timestamp so far.
      last_dts: the last shifted decoding timestamp.
      last_duration: the duration of the last packet.
    """

    ticks_per_second: float
    default_duration: int
    allows_discontinuities: bool
    offset: int = 0
    restart_count: int = 0
    max_pts: int | None = None
    last_dts: int | None = None
    last_duration: int = 0

    def shift_packet(self, packet: Any) -> None:
        """Moves the stream's next PyAV packet onto the timeline, in place."""
        if packet.pts is not None and not packet.is_discard:
            if self.max_pts is not None and self._starts_recording(packet, self.max_pts):
                self.restart_count += 1
                self.offset = self.max_pts + self.last_duration - packet.pts
                # Frames that are displayed before this packet's must also follow the previous recording.
                if packet.dts is not None and self.last_dts is not None:
                    self.offset = max(self.offset, self.last_dts + self.last_duration - packet.dts)
            pts = packet.pts + self.offset
            self.max_pts = pts if self.max_pts is None else max(self.max_pts, pts)
            self.last_dts = None if packet.dts is None else packet.dts + self.offset
            self.last_duration = packet.duration or self.default_duration
        if packet.pts is not None:
            packet.pts += self.offset
        if packet.dts is not None:
            packet.dts += self.offset

    def _starts_recording(self, packet: Any, max_pts: int) -> bool:
        pts_jump_seconds = (packet.pts + self.offset - max_pts) / self.ticks_per_second
        if packet.is_keyframe and pts_jump_seconds <= 0:  # A keyframe is displayed after all earlier packets.
            return True
        if not self.allows_discontinuities:
            return False
        if pts_jump_seconds > _MAX_FORWARD_JUMP_SECONDS:
            return True
        if packet.dts is None or self.last_dts is None:
            return False
        return (self.last_dts - packet.dts - self.offset) / self.ticks_per_second > _MAX_BACKWARD_JUMP_SECONDS
