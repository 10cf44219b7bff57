"""Rasterises SVG files with resvg, which runs in a worker process."""

import base64
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageChops, ImageOps

from mlf_kelm_jax.drawings import _segmentation, _svg_sanitizer
from mlf_kelm_jax.errors import InputError

# The worker exits if one drawing takes longer than this.
TIMEOUT_SECONDS = 20
# The canvas's longer side, in pixels.
_CANVAS_SIZE = 256
# The limit to which the canvas grows for a small sign on a large page.
_MAX_CANVAS_SIZE = 4096
# Tried in order for text whose font is not installed. Linux, macOS and Windows each have at least one.
_FALLBACK_FONTS = ("Arial", "Liberation Sans", "Helvetica", "DejaVu Sans", "Noto Sans")
_FONT_OPTIONS = (
    "font_family",
    "serif_family",
    "sans_serif_family",
    "cursive_family",
    "fantasy_family",
    "monospace_family",
)
_MISSING_FONT_PATTERN = re.compile(r"No match for .* font-family")
_MISSING_GLYPH_PATTERN = re.compile(r"No fonts with a .*/(U\+[0-9A-F]+) character")
# resvg substitutes a default, such as black, for an invalid paint and for any value with a function that it lacks.
_INVALID_VALUE_PATTERNS = (
    re.compile(r"Failed to parse (fill|stroke|[a-z-]*color) value: '(.*)'"),
    re.compile(r"Failed to parse ([a-z-]+) value: '(.*\b(?:var|calc)\(.*)'"),
)
_WORKER_SCRIPT = Path(__file__).with_name("_svg_worker.py")


class Rasteriser(contextlib.ExitStack):
    """A context manager around one worker process, which starts at the first file and restarts after a crash."""

    _process: subprocess.Popen[str] | None = None

    def rasterise(self, path: Path) -> Image.Image:
        """Returns the SVG file at `path` as an RGBA image in which the content spans at least half of 256 pixels."""
        markup = _svg_sanitizer.read_sanitized_svg(path)
        image = self._rasterise_markup(markup, _CANVAS_SIZE, path)
        content_size = _measure_content(image)
        if content_size < _CANVAS_SIZE / 2:
            return self._rasterise_markup(markup, min(_CANVAS_SIZE**2 // content_size, _MAX_CANVAS_SIZE), path)
        return image

    def _rasterise_markup(self, markup: str, size: int, path: Path) -> Image.Image:
        """Tries each fallback font. resvg omits text that it has no font for, and reports that only in its log."""
        for font in _FALLBACK_FONTS:
            request = {"svg_string": markup, "width": size, "height": size, "dpi": 96, "log_information": True}
            png, log = self._call_worker(request | dict.fromkeys(_FONT_OPTIONS, font), path)
            for pattern in _INVALID_VALUE_PATTERNS:
                if match := pattern.search(log):
                    raise InputError(
                        f"{path} has the {match[1]} {match[2][:80]!r}, which cannot be resolved. "
                        "Replace it with a literal value, or export a PNG."
                    )
            if match := _MISSING_GLYPH_PATTERN.search(log):
                raise InputError(
                    f"{path} has the character {match[1]}, which no installed font has. Convert the text to paths."
                )
            if not _MISSING_FONT_PATTERN.search(log):
                image = Image.open(io.BytesIO(png)).convert("RGBA")
                image.info[_segmentation.IS_VECTOR_KEY] = True
                return image
        raise InputError(
            f"{path} has text, but neither its font nor any of {', '.join(_FALLBACK_FONTS)} is installed. "
            "Install one, or convert the text to paths."
        )

    def _call_worker(self, request: dict[str, Any], path: Path) -> tuple[bytes, str]:
        """Returns the PNG for `request`, and what resvg logged while rendering it."""
        process = self._process or self._start_worker()
        assert process.stdin and process.stdout
        self._log_file.seek(0)
        self._log_file.truncate()
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin, flush=True)
        line = process.stdout.readline()
        self._log_file.seek(0)
        log = self._log_file.read().decode(errors="replace")
        if not line:
            self.close()
            self._process = None
            if "ModuleNotFoundError" in log:
                raise InputError(f"{path} is SVG, which needs the package resvg-py. Install it with pip.")
            raise InputError(
                f"{path} is too complex to draw: the renderer crashed, or took more than {TIMEOUT_SECONDS} seconds."
            )
        response = json.loads(line)
        if "error" in response:
            raise InputError(f"{path} cannot be drawn ({response['error']}).")
        return base64.b64decode(response["png"]), log

    def _start_worker(self) -> subprocess.Popen[str]:
        self._log_file = self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        command = [sys.executable, "-P", str(_WORKER_SCRIPT), str(TIMEOUT_SECONDS)]
        self.enter_context(contextlib.suppress(BrokenPipeError))  # Raised on closing the stdin of a dead process.
        self._process = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log_file, text=True)
        )
        self.callback(self._process.kill)
        return self._process


def _measure_content(image: Image.Image) -> int:
    """Returns the longer side of the bounding box of the pixels that differ from the top left corner."""
    interior = ImageOps.crop(image, 1) if min(image.size) > 2 else image
    difference = ImageChops.difference(interior, Image.new("RGBA", interior.size, interior.getpixel((0, 0))))
    left, top, right, bottom = difference.getbbox(alpha_only=False) or (0, 0, _CANVAS_SIZE, _CANVAS_SIZE)
    return max(right - left, bottom - top)
