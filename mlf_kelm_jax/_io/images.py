"""Image decoding, EXIF orientation, and conversion to the array that a network takes."""

import contextlib
import io
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from PIL import ExifTags, Image

from mlf_kelm_jax._io import bit_depth, ppm
from mlf_kelm_jax.errors import InputError

# The pixel corners (x1, y1, x2, y2), with x2 and y2 exclusive.
Box = tuple[int, int, int, int]

# Pillow's names of the decoders that are tried. Others, such as EPS, which runs Ghostscript, are never used.
FORMATS = ("PPM", "PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
_SUPPORTED_EXTENSIONS = "ppm pgm pbm pnm png jpg jpeg jpe jfif webp bmp gif tif tiff avif heic heif"
# These cannot be decoded. They are listed so that such a file in a directory is reported instead of skipped.
_UNSUPPORTED_EXTENSIONS = "jxl jp2 dng"
SUFFIXES = frozenset(f".{extension}" for extension in f"{_SUPPORTED_EXTENSIONS} {_UNSUPPORTED_EXTENSIONS}".split())
# Larger images are rejected before decoding. Pillow needs 4 bytes per pixel, so this bounds one image at 540 MB,
# which admits a panorama of 16384 × 8192.
MAX_PIXELS = 135_000_000
# The colour behind transparent pixels. Both white and black signs keep their outline on mid-grey.
_BACKGROUND_COLOUR = (128, 128, 128, 255)
# `ImageOps.exif_transpose` is not used because it rewrites the other EXIF tags, and fails on one of the wrong type.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WARNING_FILTER_LOCK = threading.Lock()


class ArrayFormat(Protocol):
    """The attributes of `data.dataset.ImageFormat` that `resize_to_format` reads."""

    @property
    def size(self) -> int: ...

    @property
    def colour(self) -> bool: ...

    @property
    def crop(self) -> bool: ...


def read_image(source: Path | BinaryIO, name: object, *, min_size: int | None = None) -> Image.Image:
    """Decodes the first frame of an image file, at 8 bits per sample. Several threads can decode at once.

    Args:
      source: a path or a binary file, which may be a pipe. A file is not closed.
      name: identifies the image in error messages.
      min_size: lets a JPEG be decoded faster at a reduced size, with at least this width and height.

    Raises:
      InputError: if the file is unreadable, corrupt, in an unsupported format or larger than `MAX_PIXELS`.
    """
    with open_header(source, name) as raw_image:
        if raw_image.format == "PPM" and ppm.has_crlf(raw_image):
            raise InputError(
                "Its line endings were converted to CRLF, which shifts its pixels. Git's autocrlf and text-mode "
                "transfers do that. Copy it again as a binary file."
            )
        if min_size:
            raw_image.draft(None, (min_size, min_size))
        image = bit_depth.load_as_8_bit(raw_image)
        with _ignore_warnings():
            image.getexif()  # Pillow parses EXIF on first use, which for some formats needs the open file.
        return image


@contextlib.contextmanager
def open_header(source: Path | BinaryIO, name: object) -> Iterator[Image.Image]:
    """Yields an image whose pixels are not decoded yet. Any error in the block becomes an `InputError` about `name`."""
    try:
        with _open_seekable(source) as file, _open_image(file) as raw_image:
            if raw_image.width * raw_image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield raw_image
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types on a corrupt file.
        raise InputError(_format_read_error(error, name)) from error


def apply_orientation(image: Image.Image) -> Image.Image:
    """Returns `image` transposed according to its EXIF orientation, at 8 bits per sample."""
    image = bit_depth.load_as_8_bit(image)  # Pillow transposes a TIFF while loading it, and removes the tag.
    transpose_method = _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if transpose_method is None else image.transpose(transpose_method)


def remove_alpha(image: Image.Image, mode: str) -> Image.Image:
    """Composites an 8-bit `image` over mid-grey, and converts it to `mode`, such as "RGB" or "L"."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND_COLOUR), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def resize_to_format(image: Image.Image, image_format: ArrayFormat, box: Box | None = None) -> np.ndarray:
    """Returns `image` as a (size, size, channels) uint8 array, cropped to `box` first if `image_format.crop` is set."""
    image = bit_depth.load_as_8_bit(image)
    if image_format.crop and box:
        image = image.crop(box)
    image = remove_alpha(image, "RGB" if image_format.colour else "L")
    size = image_format.size
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).reshape(size, size, -1)


@contextlib.contextmanager
def _open_seekable(source: Path | BinaryIO) -> Iterator[BinaryIO]:
    """Yields `source` as a seekable file. A pipe is read into memory."""
    with Path(source).open("rb") if isinstance(source, str | Path) else contextlib.nullcontext(source) as file:
        yield file if file.seekable() else io.BytesIO(file.read())


@contextlib.contextmanager
def _ignore_warnings() -> Iterator[None]:
    """Hides Pillow's warnings about large images, which `MAX_PIXELS` limits, and about invalid metadata.

    The filters are global, so without the lock two threads could restore them out of order and leave warnings off.
    """
    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore"):
        yield


@_ignore_warnings()
def _open_image(file: BinaryIO) -> Image.Image:
    """Reads the image header. The optional HEIC plugin is only imported for a file that Pillow does not identify."""
    try:
        return Image.open(file, formats=FORMATS)
    except Image.UnidentifiedImageError as error:
        try:
            import pillow_heif
        except ModuleNotFoundError:
            raise error from None
    pillow_heif.register_heif_opener()
    return Image.open(file, formats=("HEIF",))


def _format_read_error(error: Exception, name: object) -> str:
    if isinstance(error, InputError):
        return f"Cannot read {name}. {error}"
    if isinstance(error, Image.DecompressionBombError):
        return f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Crop or downscale it first."
    if isinstance(error, Image.UnidentifiedImageError):
        return (
            f"{name} is empty, corrupt or not an image in a supported format: {', '.join(FORMATS)}, or HEIC with the "
            'heic extra (python -m pip install ".[heic]").'
        )
    if isinstance(error, OSError) and error.errno:
        return f"Cannot read {name}: {error.strerror}."
    return f"Cannot decode {name}: {str(error).strip().removesuffix('.')}."
