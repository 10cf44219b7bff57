"""Removes the metadata of JPEG and PNG files without decoding them.

Only the parts that determine the pixels and their colours are kept, so an unknown kind of metadata is removed too.
"""

import re
from collections.abc import Iterator

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_KEPT_PNG_CHUNKS = frozenset(b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP sBIT cICP mDCV cLLI pHYs".split())
# A chunk's length, type and checksum.
_PNG_CHUNK_OVERHEAD_BYTES = 12

# In compressed data, 0xFF is followed by 0 or a restart marker. It can also pad a marker. 0x01 has no segment.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN = 0xDA
# Frame headers, tables and scans. Application segments and comments have higher markers.
_CODING_MARKERS = range(0xC0, 0xE0)
_JFIF_MARKER, _ICC_MARKER, _ADOBE_MARKER = 0xE0, 0xE2, 0xEE
# A JFIF or an Adobe segment tells a decoder the colour transform, in this many bytes.
_FIXED_FIELD_BYTES = 12


def strip_metadata(content: bytes) -> bytes:
    """Returns a JPEG or PNG file without EXIF, XMP, IPTC, text, thumbnails, further frames or trailing data."""
    return b"".join(_filter_png(content) if content.startswith(_PNG_SIGNATURE) else _filter_jpeg(content))


def _filter_png(content: bytes) -> Iterator[bytes]:
    yield _PNG_SIGNATURE
    offset, chunk_type = len(_PNG_SIGNATURE), b""
    while offset < len(content) and chunk_type != b"IEND":
        end_offset = offset + int.from_bytes(content[offset : offset + 4]) + _PNG_CHUNK_OVERHEAD_BYTES
        chunk_type = content[offset + 4 : offset + 8]
        if chunk_type in _KEPT_PNG_CHUNKS:
            yield content[offset:end_offset]
        offset = end_offset


def _filter_jpeg(content: bytes) -> Iterator[bytes]:
    yield _START_OF_IMAGE
    offset, marker = len(_START_OF_IMAGE), None
    while True:
        match = _JPEG_MARKER.search(content, offset)
        if marker == _START_OF_SCAN:  # The compressed data lies between a scan's header and the next marker.
            yield content[offset : match.start() if match else None]
        if not match or match[0] == _END_OF_IMAGE:
            break
        marker = match[0][1]
        offset = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        if (payload := _filter_jpeg_payload(marker, content[match.end() + 2 : offset])) is not None:
            yield match[0] + (len(payload) + 2).to_bytes(2) + payload
    yield _END_OF_IMAGE


def _filter_jpeg_payload(marker: int, payload: bytes) -> bytes | None:
    """Returns what to keep of a segment, or None to drop it."""
    if marker in _CODING_MARKERS or (marker == _ICC_MARKER and payload.startswith(b"ICC_PROFILE\0")):
        return payload
    if marker == _JFIF_MARKER and payload.startswith(b"JFIF\0"):
        return payload[:_FIXED_FIELD_BYTES] + b"\0\0"  # A thumbnail of 0×0 pixels.
    if marker == _ADOBE_MARKER and payload.startswith(b"Adobe"):
        return payload[:_FIXED_FIELD_BYTES]
    return None
