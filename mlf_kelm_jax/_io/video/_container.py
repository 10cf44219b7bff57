"""Opens a video file, and finds the parts and the streams that hold a camera's recording."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from mlf_kelm_jax._io.video import _structure
from mlf_kelm_jax.errors import InputError

_EXTENSIONS = "mp4 m4v mov avi mkv webm ts mts m2t m2ts mpg mpeg vob mxf wmv asf flv 3gp 3g2 ogv 360 insv"
SUFFIXES = frozenset(f".{extension}" for extension in _EXTENSIONS.split())


class Part(NamedTuple):
    """A range of a file that FFmpeg can read. A file has several only if MP4 or Matroska files were concatenated.

    Attributes:
      path: the file, as the caller named it.
      version: the file's absolute path and modification time, which make a part a valid cache key.
      start_offset: its first byte.
      end_offset: the byte after its last.
      stream_indices: the container's index of each video stream that `count_streams` counts.
    """

    path: str | Path
    version: tuple[Path, int]
    start_offset: int
    end_offset: int
    stream_indices: tuple[int, ...] = ()


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def import_av(path: object) -> ModuleType:
    """Returns PyAV, or raises an `InputError` that says how to install it for the video at `path`."""
    try:
        import av
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path} is a video, which needs the video extra. In the project's directory, run: "
            'python -m pip install ".[video]"'
        ) from error
    return av


def count_streams(path: str | Path) -> int:
    """Returns the number of video streams in a file. Cover art and thumbnails do not count."""
    return max(len(part.stream_indices) for part in list_parts(path))


def list_parts(path: str | Path) -> tuple[Part, ...]:
    """Returns the parts of a file, in order. At least one has a video stream."""
    import_av(path)
    try:
        status = Path(path).stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    parts = _split_file(Part(path, (Path(path).absolute(), status.st_mtime_ns), 0, status.st_size))
    if not any(part.stream_indices for part in parts):
        raise InputError(f"{path} has no video stream that can be decoded.")
    return parts


@contextlib.contextmanager
def open_container(part: Part) -> Iterator[Any]:
    """Yields the PyAV container of `part`."""
    av = import_av(part.path)
    url = str(Path(part.path).absolute())  # FFmpeg would parse a relative name with a colon as a URL.
    try:
        if part.start_offset or part.end_offset < Path(part.path).stat().st_size:
            url = f"subfile,,start,{part.start_offset},end,{part.end_offset},,:{url}"
        container = av.open(url)
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise InputError(f"Cannot read {part.path}: {error.strerror}.") from error
        name = f"The recording at byte {part.start_offset} of {part.path}" if part.start_offset else part.path
        raise InputError(
            f"{name} is empty, damaged or not a video. A truncated MP4 or MOV file often loses its index, "
            "and then no frame can be read."
        ) from error
    with container:
        yield container


def get_format_name(container: Any) -> str:
    """Returns FFmpeg's first name for the container's format, such as "mov" for an MP4 file."""
    return container.format.name.partition(",")[0]


@functools.lru_cache(maxsize=16)
def _split_file(file: Part) -> tuple[Part, ...]:
    with open_container(file) as container:
        offsets = _structure.find_file_offsets(file.path, get_format_name(container))
    parts: list[Part] = []
    for start_offset, end_offset in itertools.pairwise([*offsets, file.end_offset]):
        part = file._replace(start_offset=start_offset, end_offset=end_offset)
        try:
            parts.append(part._replace(stream_indices=_list_stream_indices(part)))
        except InputError:  # Decoding raises it again, after the frames of the other parts.
            parts.append(part._replace(stream_indices=(0,)))
    return tuple(parts)


def _list_stream_indices(part: Part) -> tuple[int, ...]:
    dispositions = import_av(part.path).stream.Disposition
    thumbnail_dispositions = dispositions.attached_pic | dispositions.timed_thumbnails
    with open_container(part) as container:
        frame_counts = {
            stream.index: stream.frames
            for stream in container.streams.video
            if stream.codec_context and not stream.disposition & thumbnail_dispositions
        }
    if len(frame_counts) == 1:
        return tuple(frame_counts)
    # Beside a recording, a stream of one frame is a thumbnail that lacks the disposition.
    indices = [index for index, count in frame_counts.items() if (count or _count_first_packets(part, index)) > 1]
    return tuple(indices or frame_counts)


def _count_first_packets(part: Part, stream_index: int) -> int:
    """Returns the number of packets in a stream, up to 2."""
    packet_count = 0
    with open_container(part) as container, contextlib.suppress(import_av(part.path).FFmpegError):
        for packet in itertools.islice(container.demux(container.streams[stream_index]), 2):
            packet_count += bool(packet.size)
    return packet_count
