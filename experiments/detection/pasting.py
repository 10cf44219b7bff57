"""Pastes crops of signs into scenes, and reports how many of them the detector finds at the default score."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.detection import data
from experiments.reporting import markdown
from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax.data import _annotations, folders
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH

_CROPS_PER_SCENE = 12
# The minimum distance from a crop to another sign or crop, in pixels.
_MIN_DISTANCE = 24
# Random positions that are tried for one crop.
_POSITION_ATTEMPT_COUNT = 200
# A crop is greyscale if no pixel's channels differ by more than this, which allows for lossy compression.
_MAX_GREYSCALE_CHROMA = 8
# The lower bounds of the reported ranges of a crop's longer side, in pixels.
_SIZE_BOUNDS = (0, 24, 32, 48)


def report_recall(data_dir: str, crops: str, model: str | None, detector: str | None, count: int, seed: int) -> str:
    """Returns a Markdown table of the recall at an IoU of 0.5: of all crops, by colour and by size."""
    loaded_model = recognizer.load(model or DEFAULT_MODEL_PATH)
    loaded_detector = scenes.detector.load(detector or scenes.detector.DEFAULT_DETECTOR_PATH)
    backgrounds = data.load_splits(Path(data_dir).expanduser(), 0)["test"]
    if not backgrounds:
        raise InputError(
            f"{data_dir} has none of GTSDB's test scenes, whose numbers start at {data.TRAIN_IMAGE_COUNT}."
        )
    rng = np.random.default_rng(seed)
    outcomes = []
    for scene, crop_boxes in generate_scenes(rng, backgrounds, load_crops(rng, crops, count)):
        signs = scenes.find(loaded_model, scene, detector=loaded_detector)
        is_detected = np.isin(np.arange(len(crop_boxes)), scenes.boxes.match(signs.boxes, crop_boxes))
        sizes = (crop_boxes[:, 2:] - crop_boxes[:, :2]).max(1)
        outcomes.append(np.broadcast_arrays(is_detected, scene.mode == "L", sizes))
    is_detected, is_greyscale, sizes = (np.concatenate(column) for column in zip(*outcomes, strict=True))

    masks_by_subset = {"All": sizes > 0, "Colour": ~is_greyscale, "Greyscale": is_greyscale}
    for lower_bound, upper_bound in itertools.pairwise(_SIZE_BOUNDS):
        masks_by_subset[f"{lower_bound} to {upper_bound - 1} pixels"] = (sizes >= lower_bound) & (sizes < upper_bound)
    masks_by_subset[f"{_SIZE_BOUNDS[-1]} pixels or more"] = sizes >= _SIZE_BOUNDS[-1]
    rows = [
        [name, mask.sum(), is_detected[mask].sum(), f"{100 * is_detected[mask].mean():.1f}"]
        for name, mask in masks_by_subset.items()
        if mask.any()
    ]
    table = markdown.format_table(["Crops", "Pasted", "Found", "Recall (%)"], rows)
    return f"Synthetic scenes: real crops, pasted into GTSDB's test scenes.\n\n{table}"


def load_crops(rng: np.random.Generator, directory: str, count: int) -> list[Image.Image]:
    """Returns at most `count` random images of `directory`, in mode "L" if they have no colour and else in "RGB"."""
    files = _annotations.list_image_files(folders.read_listing(directory))
    crops = []
    for index in rng.permutation(len(files))[:count]:
        crop = AnnotatedImage(files[index], np.empty((0, 4)), np.empty(0)).read_rgb_image()
        crops.append(crop if np.ptp(np.asarray(crop), axis=2).max() > _MAX_GREYSCALE_CHROMA else crop.convert("L"))
    return crops


def generate_scenes(
    rng: np.random.Generator, backgrounds: Sequence[AnnotatedImage], crops: Sequence[Image.Image]
) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Yields scenes, and the (n, 4) boxes of their crops. Greyscale crops are pasted into greyscale scenes."""
    background_cycle = itertools.cycle(backgrounds)
    for mode in "RGB", "L":
        for batch in itertools.batched((crop for crop in crops if crop.mode == mode), _CROPS_PER_SCENE):
            background = next(background_cycle)
            scene, occupied_boxes = background.read_rgb_image().convert(mode), background.boxes
            for crop in batch:
                box = _sample_free_box(rng, crop.size, scene.size, occupied_boxes)
                scene.paste(crop, tuple(box[:2].tolist()))
                occupied_boxes = np.vstack([occupied_boxes, box])
            yield scene, occupied_boxes[len(background.boxes) :]


def _sample_free_box(
    rng: np.random.Generator, crop_size: tuple[int, int], scene_size: tuple[int, int], occupied_boxes: np.ndarray
) -> np.ndarray:
    origins = (rng.random((_POSITION_ATTEMPT_COUNT, 2)) * np.subtract(scene_size, crop_size)).astype(int)
    candidates = np.hstack([origins, origins + crop_size])
    expanded_boxes = occupied_boxes + _MIN_DISTANCE * np.array([-1, -1, 1, 1])
    is_free = ~scenes.boxes.intersection(candidates[:, None], expanded_boxes[None]).any(1)
    if not is_free.any() or np.greater(crop_size, scene_size).any():
        raise InputError(
            f"There is no space for a crop of {crop_size[0]}×{crop_size[1]} pixels in a scene of "
            f"{scene_size[0]}×{scene_size[1]}. --crops must hold crops of single signs."
        )
    return candidates[is_free.argmax()]
