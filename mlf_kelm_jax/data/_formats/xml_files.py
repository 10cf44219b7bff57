"""Parses XML annotation files in the encoding that they state."""

import codecs
import re
from xml.etree import ElementTree

from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.errors import InputError

# Where this matches, the file is not in UTF-16, although some programs declare that for any string that they save.
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!(?i:utf-16))([\w.-]+)""")
# The root tag must start within this many bytes.
_MARKER_BYTES = 4096


def has_tag(file: File, tag: str) -> bool:
    """Returns whether `tag` opens near the start of `file`."""
    ascii_bytes = file.read(_MARKER_BYTES).replace(b"\0", b"")  # UTF-16 has a zero byte in each ASCII character.
    return bool(re.search(rf"<{tag}[\s>]".encode(), ascii_bytes))


def parse_file(file: File) -> ElementTree.Element:
    """Returns the root element. The text is decoded here, since expat supports no multi-byte encoding but Unicode's."""
    content = file.read()
    encoding = "utf-8-sig"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    elif match := _DECLARED_ENCODING.match(content):
        encoding = match[1].decode().lower().replace("gb2312", "gb18030")  # Windows writes this superset as GB2312.
    try:
        return ElementTree.fromstring(content.decode(encoding).lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # The last two mean a wrong encoding.
        raise InputError(f"{file} is not valid XML ({error}).") from error
