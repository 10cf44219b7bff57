"""Reads an SVG file as markup with no external references.

The file is parsed and serialised again, so resvg never sees a DTD, an entity or a processing instruction. resvg opens
files only for an `href`, and each of those is checked here. It loads nothing that CSS refers to.
"""

import base64
import gzip
import io
import math
import re
import urllib.parse
import zlib
from pathlib import Path
from xml.etree import ElementTree

from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.drawings import _segmentation
from mlf_kelm_jax.errors import InputError

# The limit on a file's size after decompression.
MAX_BYTES = 10_000_000
# resvg treats any href of these elements as a path, even one that starts with "#".
_IMAGE_TAGS = ("image", "feimage")
# The href of these elements does not affect the drawing, so it is removed.
_NON_RENDERED_LINK_TAGS = ("a", "color-profile", "cursor", "font-face-uri", "script")
_EXTERNAL_URL_PATTERN = re.compile(r"""url\([\s'"]*([^#\s'")][^'")]*)""")
# The longer side that is declared for the root element, in pixels. It makes resvg's rounding negligible.
_DECLARED_SIZE = 1024
_GZIP_SIGNATURE = b"\x1f\x8b"


def read_sanitized_svg(path: Path) -> str:
    """Returns the markup of an SVG or SVGZ file. Raises `InputError` if the drawing depends on another file."""
    content = _read_decompressed(path)
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is empty, damaged or not SVG ({error}).") from error
    if _get_local_name(root.tag) != "svg":
        raise InputError(f"{path} is not SVG: its root element is {_get_local_name(root.tag)!r}.")
    from mlf_kelm_jax.drawings import _svg_styles  # Commands that read no SVG do not import the CSS parser.

    try:
        _svg_styles.inline_styles(root, path)
        for element in root.iter():
            _sanitize_links(element, path)
            _check_text_is_supported(element, path)
        _set_declared_size(root)
        return ElementTree.tostring(root, encoding="unicode")
    except RecursionError as error:
        raise InputError(f"{path} is too complex to draw: its elements are nested too deeply.") from error


def _read_decompressed(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_SIGNATURE) else file
            content = stream.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES // 10**6} MB of SVG. Export it as PNG.")
    return content


def _get_local_name(qualified_name: str) -> str:
    return qualified_name.rpartition("}")[2].lower()


def _sanitize_links(element: ElementTree.Element, path: Path) -> None:
    """Keeps the fragment links and embedded images of `element`, and raises `InputError` for external links."""
    tag = _get_local_name(element.tag)
    for attribute in [name for name in element.attrib if _get_local_name(name) == "href"]:
        target = element.attrib.pop(attribute).strip()
        if not target or tag in _NON_RENDERED_LINK_TAGS:
            continue
        if tag in _IMAGE_TAGS and target[:5].lower() == "data:":
            element.set(attribute, _reencode_data_url(target, path))
        elif tag not in _IMAGE_TAGS and target.startswith("#"):
            element.set(attribute, target)
        else:
            raise _make_link_error(path, target)
    # resvg would silently substitute black for a gradient in another file.
    paint_attributes = " ".join(element.get(name, "") for name in ("fill", "stroke", "style"))
    if match := _EXTERNAL_URL_PATTERN.search(paint_attributes):
        raise _make_link_error(path, match[1])


def _make_link_error(path: Path, target: str) -> InputError:
    return InputError(f"{path} links to {target[:80]!r}, and links are never followed. Embed it, or export a PNG.")


def _reencode_data_url(url: str, path: Path) -> str:
    """Re-encodes an embedded image as PNG, so that it cannot be a nested SVG with external links."""
    source = f"An image embedded in {path}"
    header, _, body = url.partition(",")
    content = urllib.parse.unquote_to_bytes(body)
    try:
        content = base64.b64decode(content + b"==") if "base64" in header.lower() else content
    except ValueError as error:
        raise InputError(f"{source} is truncated or damaged ({error}).") from error
    image = _segmentation.to_rgba(image_io.read_image(io.BytesIO(content), source), source)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _check_text_is_supported(parent: ElementTree.Element, path: Path) -> None:
    """Raises `InputError` for flowed text and HTML, which resvg skips silently, unless a `switch` has a fallback."""
    if _get_local_name(parent.tag) == "switch":
        return
    for child in parent:
        if _get_local_name(child.tag) in ("flowroot", "foreignobject") and "".join(child.itertext()).strip():
            raise InputError(f"{path} has flowed or HTML text, which cannot be drawn. Convert the text to paths.")


def _set_declared_size(root: ElementTree.Element) -> None:
    """resvg rounds the declared size to integers before scaling, which would distort a small viewBox."""
    try:
        _, _, width, height = map(float, re.split(r"[\s,]+", root.get("viewBox", "").strip()))
    except ValueError:
        return
    if 0 < width < math.inf and 0 < height < math.inf and root.get("preserveAspectRatio") != "none":
        root.set("width", str(_DECLARED_SIZE * width / max(width, height)))
        root.set("height", str(_DECLARED_SIZE * height / max(width, height)))
