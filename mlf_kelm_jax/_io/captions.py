"""Renders one line of text in any script, with the same fonts on every machine.

Matplotlib lays the text out, since Pillow has no font fallback, and shapes Thai and Devanagari only on some systems.
"""

import functools
import unicodedata
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mlf_kelm_jax._io.terminal import escape_controls

# In order of preference. DejaVu Sans, which comes first, has Latin, Greek, Cyrillic, Arabic, Hebrew and a few more.
_FALLBACK_FONTS = (
    ("noto_cjk_sans_jp_regular", "NotoSansCJKjp-Regular.otf"),
    ("fontpkg_noto_sans_thai", "files/NotoSansThai[wdth,wght].ttf"),
    ("fontpkg_noto_sans_devanagari", "files/NotoSansDevanagari[wdth,wght].ttf"),
)
# These control the shaping of Persian and Indic words, and are not drawn.
_JOINERS = "\u200c\u200d"
# Matplotlib's sizes are in points, which are pixels at this resolution.
_DPI = 72
# The height of a line, and of the part of it below the baseline, as fractions of the font size.
_LINE_HEIGHT = 1.5
_DESCENT = 0.4


@functools.lru_cache(maxsize=256)
def render_line(text: str, font_size: int) -> Image.Image:
    """Returns the mode "L" mask of `text`, which must not be modified. Its height depends only on `font_size`."""
    from matplotlib import font_manager  # Imported here because it is slow to import.

    font = font_manager.get_font(_list_font_paths())
    font.set_size(font_size, _DPI)
    font.set_text(make_drawable(text))
    font.draw_glyphs_to_bitmap()
    glyphs = Image.fromarray(np.array(font.get_image()))
    mask = Image.new("L", (glyphs.width, round(_LINE_HEIGHT * font_size)))
    # FreeType's unit is 1/64 of a pixel.
    bottom = round(mask.height - _DESCENT * font_size + font.get_descent() / 64) + 1
    mask.paste(glyphs, (0, bottom - glyphs.height))
    return mask


def make_drawable(text: str) -> str:
    """Returns `text` with control characters escaped, and with those that no font has transliterated or escaped."""
    return "".join(map(_make_drawable_character, unicodedata.normalize("NFC", text)))


@functools.cache
def _make_drawable_character(character: str) -> str:
    if character in _JOINERS:
        return character
    if unicodedata.category(character) == "Zs":
        return " "
    if not character.isprintable():
        return escape_controls(character)
    if any(_load_font(path).get_char_index(ord(character)) for path in _list_font_paths()):
        return character
    from anyascii import anyascii

    is_mark = unicodedata.category(character).startswith("M")
    return anyascii(character) or ("" if is_mark else ascii(character)[1:-1])


@functools.cache
def _load_font(path: str) -> Any:
    from matplotlib import ft2font

    return ft2font.FT2Font(path)


@functools.cache
def _list_font_paths() -> tuple[str, ...]:
    import matplotlib

    fallback_paths = (str(resources.files(package) / name) for package, name in _FALLBACK_FONTS)
    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")), *fallback_paths
