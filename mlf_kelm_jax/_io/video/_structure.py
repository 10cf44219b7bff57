"""Reads the element structure of Matroska and MP4 files, for content that FFmpeg skips without an error."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_EBML_HEADER_ID, _SEGMENT_ID, _CLUSTER_ID = 0x1A45DFA3, 0x18538067, 0x1F43B675
# The other children of a segment, those of a cluster, and the global elements (RFC 9559).
_LEAF_IDS = frozenset(
    {0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
    | {0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF}
    | {0xEC, 0xBF, _EBML_HEADER_ID}
)
_MP4_BOX_HEADER = struct.Struct(">I4s")


def find_file_offsets(path: str | Path, format_name: str) -> list[int]:
    """Returns the byte offset of each of the Matroska or MP4 files that were concatenated to `path`. The first is 0."""
    with Path(path).open("rb") as file:
        if format_name == "mov":
            return sorted({0, *_find_mp4_offsets(file, Path(path).stat().st_size)})
        return sorted({0, *_find_matroska_offsets(file)}) if format_name == "matroska" else [0]


def is_matroska_intact(path: str | Path, start_offset: int, end_offset: int) -> bool:
    """Returns whether valid elements fill the segment between two byte offsets, and its clusters."""
    with Path(path).open("rb") as file:
        file.seek(start_offset)
        while file.tell() < end_offset:
            element_id, size = _read_element_header(file)
            if file.tell() + (size or 0) > end_offset:
                return False
            if element_id == _SEGMENT_ID and size is not None:
                end_offset = file.tell() + size
            elif element_id in _LEAF_IDS and size is not None:
                file.seek(size, 1)
            elif element_id not in (_SEGMENT_ID, _CLUSTER_ID):
                return False
    return True


def _find_matroska_offsets(file: BinaryIO) -> Iterator[int]:
    while True:
        offset = file.tell()
        element_id, size = _read_element_header(file)
        if element_id not in _LEAF_IDS and element_id not in (_SEGMENT_ID, _CLUSTER_ID):
            return
        if element_id == _EBML_HEADER_ID:
            yield offset
        try:
            file.seek(size or 0, 1)
        except OSError:  # A corrupt size exceeds the file system's limit.
            return


def _find_mp4_offsets(file: BinaryIO, file_size: int) -> Iterator[int]:
    while (offset := file.tell()) + _MP4_BOX_HEADER.size <= file_size:
        size, box_type = _MP4_BOX_HEADER.unpack(file.read(_MP4_BOX_HEADER.size))
        if box_type == b"ftyp":
            yield offset
        if size == 1:  # A 64-bit size follows.
            size = int.from_bytes(file.read(8))
        if size < _MP4_BOX_HEADER.size:
            return
        file.seek(min(offset + size, file_size))


def _read_element_header(file: BinaryIO) -> tuple[int, int | None]:
    """Returns an EBML element's id, or 0 if invalid, and its size, which a live recording may leave unknown."""
    element_id, _ = _read_variable_integer(file)
    size_with_marker, marker = _read_variable_integer(file)
    size = size_with_marker - marker
    return element_id if marker else 0, None if size == marker - 1 else size


def _read_variable_integer(file: BinaryIO) -> tuple[int, int]:
    """Returns an EBML variable-size integer with its length marker bit, and that bit. Both are 0 if it is invalid."""
    first_byte = file.read(1)
    if first_byte in (b"", b"\0"):
        return 0, 0
    byte_count = 9 - first_byte[0].bit_length()
    return int.from_bytes(first_byte + file.read(byte_count - 1)), 1 << 7 * byte_count
