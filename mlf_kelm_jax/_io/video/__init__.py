"""Decodes a video's frames to upright RGB images, and encodes H.264. PyAV is imported only when it is needed.

A frame is identified by its stream and its time, which increases strictly within a stream.
"""

from mlf_kelm_jax._io.video._container import SUFFIXES, count_streams, is_video, list_parts, open_container
from mlf_kelm_jax._io.video._frame import DecodedFrame, Frame
from mlf_kelm_jax._io.video._random_access import read_frame_at
from mlf_kelm_jax._io.video._reader import decode_frames, frames, validate_every
from mlf_kelm_jax._io.video._writer import get_stream_path, open_video_writer

__all__ = [
    "SUFFIXES",
    "DecodedFrame",
    "Frame",
    "count_streams",
    "decode_frames",
    "frames",
    "get_stream_path",
    "is_video",
    "list_parts",
    "open_container",
    "open_video_writer",
    "read_frame_at",
    "validate_every",
]
