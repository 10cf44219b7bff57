"""Distinguishes a full scene from a crop of one sign, so that `predict` can recommend `detect`."""

import heapq
from collections.abc import Iterable
from pathlib import Path

from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax._io import images as image_io

# Only this many files, the largest, are checked. Each costs one run of the detector.
_MAX_CHECKED_FILES = 3
# An image with a shorter side, in pixels, counts as a crop without running the detector.
_MIN_SCENE_SIZE = 160
# A large JPEG is decoded at a reduced size of at least this many pixels. Lower is faster, and misses small signs.
_DECODE_SIZE = 800
# An image counts as a crop if a sign spans this fraction of its longer side. Lower values accept looser crops.
_MIN_CROP_SIGN_FRACTION = 0.4


def find_full_scene(model: recognizer.Recognizer, paths: Iterable[Path]) -> Path | None:
    """Returns the path of a full scene among the largest files in `paths`, or None. Pipes are skipped."""
    regular_files = filter(Path.is_file, paths)
    largest_files = heapq.nlargest(_MAX_CHECKED_FILES, regular_files, key=lambda path: path.stat().st_size)
    return next((path for path in largest_files if _is_full_scene(model, path)), None)


def _is_full_scene(model: recognizer.Recognizer, path: Path) -> bool:
    """Returns whether the image has signs and all are small in it. Its size does not tell, as a crop may be large."""
    image = image_io.read_image(path, path, min_size=_DECODE_SIZE)
    if min(image.size) < _MIN_SCENE_SIZE:
        return False
    boxes = scenes.find(model, image).boxes
    if len(boxes) == 0:
        return False
    max_sign_size = (boxes[:, 2:] - boxes[:, :2]).max()
    return bool(max_sign_size < _MIN_CROP_SIGN_FRACTION * max(image.size))
