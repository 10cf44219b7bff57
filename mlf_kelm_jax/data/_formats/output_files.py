"""What the writers share: output directories, portable file names, and image files without metadata."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from mlf_kelm_jax._io import atomic, image_metadata, resumable
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax.data._formats import paths
from mlf_kelm_jax.errors import InputError

# Characters that some file system forbids in a name, or that would make the readers skip the file as hidden.
_FORBIDDEN_CHARACTER = re.compile(r'[<>:"/\\|?*]|^[.@]|^_(?=_MACOSX)|\.$')
# The distance in Unicode from an ASCII character to its full-width form.
_FULL_WIDTH_OFFSET = 0xFEE0
# File systems allow 255 bytes, and a name may gain a number and an extension.
_MAX_NAME_BYTES = 200
# In labels/, a text file with one of these stems would be read as class names or as GTSDB's boxes.
_RESERVED_STEMS = ("classes", "labels", "gt")
# The end of the stem of a video's frame or further stream.
_FRAME_STEM = re.compile(r"-(\d{8,}ms|stream\d+)(\.\w+)?$", re.IGNORECASE)
# A new output directory with one of these extensions was probably meant as a file.
_FILE_SUFFIXES = {".json", ".txt", ".yaml"} | image_io.SUFFIXES | video_io.SUFFIXES
# The formats that annotation tools read, with their extensions.
_PORTABLE_SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "MPO": (".jpg", ".jpeg"), "PNG": (".png",)}
_LOSSY_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF", "WEBP")
# The bytes of an ICC profile that name its colour space.
_ICC_COLOUR_SPACE = slice(16, 20)
_JPEG_QUALITY = 95
# Higher levels take several times as long, for files that are little smaller.
_PNG_COMPRESS_LEVEL = 2


class ExportedImage(NamedTuple):
    """An image for a writer.

    Attributes:
      stem: its file name without the extension, from `allocate_stems`.
      suffix: ".jpg" or ".png", the format in which `pixels` are encoded.
      pixels: the EXIF-oriented RGB image.
      original_path: a file with the same pixels, whose compressed data is copied in place of encoding them.
    """

    stem: str
    suffix: str
    pixels: Image.Image
    original_path: Path | None = None

    def save(self, output_directory: Path) -> str:
        """Writes the image in `output_directory`, and returns its file name."""
        if not self.original_path:
            write_image(output_directory / (self.stem + self.suffix), self.pixels)
            return self.stem + self.suffix
        file_name = self.stem + self.original_path.suffix.lower()
        _write_without_metadata(output_directory / file_name, self.original_path.read_bytes())
        return file_name


def allocate_stems(input_paths: Sequence[str]) -> Iterator[str]:
    """Yields the stem of each input's output files: the first of STEM, STEM-2 and so on that is unused in any case."""
    has_video = any(map(video_io.is_video, input_paths))
    # For each key in use, the last number that was tried with it.
    last_numbers = dict.fromkeys(_RESERVED_STEMS, 1)
    for input_path in input_paths:
        stem = sanitise_file_name(Path(input_path).stem)
        # A video's frames are named as they are found, perhaps in another process, so no input may take such a name.
        if has_video and _FRAME_STEM.search(stem):
            stem += "_"
        # The readers take a.jpg.txt to be for a.jpg, so the stems a and a.jpg collide.
        key, unused_stem = paths.get_image_stem(stem), stem
        while paths.get_image_stem(unused_stem) in last_numbers:
            last_numbers[key] += 1
            unused_stem = f"{stem}-{last_numbers[key]}"
        last_numbers[paths.get_image_stem(unused_stem)] = 1
        yield unused_stem


def prepare_image(path: Path, raw_image: Image.Image, stem: str) -> ExportedImage:
    """Returns the export of `raw_image`, as decoded from `path`.

    Annotation tools disagree on EXIF orientation and read few formats, so only an unrotated JPEG or PNG is copied.
    """
    can_copy = (
        path.suffix.lower() in _PORTABLE_SUFFIXES.get(raw_image.format or "", ())
        and raw_image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and path.is_file()
    )
    suffix = ".jpg" if raw_image.format in _LOSSY_FORMATS else ".png"
    pixels = image_io.remove_alpha(image_io.apply_orientation(raw_image), "RGB")
    pixels.info["icc_profile"] = raw_image.info.get("icc_profile")  # Compositing drops it.
    return ExportedImage(stem, suffix, pixels, path if can_copy else None)


def validate_output_directories(directories: dict[str, Path], *, resume: bool) -> None:
    """Raises `InputError` unless the `directories`, by flag name, are disjoint and `resumable` accepts them."""
    if directories:
        resumable.validate_directories(list(directories.values()), resume=resume)
    elif resume:
        raise InputError("--resume needs --annotated, --crops, --coco or --yolo, in which a run records its progress.")
    for flag, directory in directories.items():
        if directory.suffix.lower() in _FILE_SUFFIXES and not directory.exists():
            raise InputError(
                f"--{flag} takes a directory, but {directory} is named like a file. Try {directory.with_suffix('')}."
            )
    for (outer_flag, outer), (inner_flag, inner) in itertools.permutations(directories.items(), 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise InputError(f"--{inner_flag}={inner} is within --{outer_flag}={outer}. Name separate directories.")


def sanitise_file_name(name: str) -> str:
    """Returns a portable file name. Forbidden characters become their full-width forms, which name the same class."""
    name = "".join(character if character.isprintable() else " " for character in name)
    name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip() or "_"
    return _FORBIDDEN_CHARACTER.sub(lambda match: chr(ord(match[0]) + _FULL_WIDTH_OFFSET), name)


def write_image(path: Path, image: Image.Image) -> None:
    """Writes an RGB image as a .jpg or .png file, atomically, with its colour profile and no other metadata."""
    buffer, profile = io.BytesIO(), _get_rgb_profile(image)
    if path.suffix == ".jpg":
        image.save(buffer, "JPEG", icc_profile=profile, quality=_JPEG_QUALITY, subsampling=0)
    else:
        image.save(buffer, "PNG", icc_profile=profile, compress_level=_PNG_COMPRESS_LEVEL)
    _write_without_metadata(path, buffer.getvalue())


def _write_without_metadata(path: Path, content: bytes) -> None:
    with atomic.atomic_write(path) as file:
        file.write(image_metadata.strip_metadata(content))


def _get_rgb_profile(image: Image.Image) -> bytes | None:
    """Returns the ICC profile, unless it describes the grey or CMYK samples from which `image` was converted."""
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and profile[_ICC_COLOUR_SPACE] == b"RGB " else None
