"""Makes synthetic clips from real scenes, and counts how often tracking reports each sign exactly once."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.reporting import markdown
from mlf_kelm_jax import evaluation, recognizer, scenes
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax.data import _annotations, folders
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH
from mlf_kelm_jax.scenes.tracking import Track

FRAME_COUNT = 31
FRAME_RATE = 25
# The fractions of a scene's width and height that a pan shows. The spare height leaves room for camera shake.
_PAN_VIEW_FRACTIONS = (0.5, 0.98)
# The magnification of a zoom's last frame.
_FINAL_MAGNIFICATION = 2.0
# The standard deviation of the camera shake, in the scene's pixels.
_SHAKE_PIXELS = 2.0
# A sign is expected to be reported if it is fully inside this many frames.
_MIN_VISIBLE_FRAMES = 3
_COLUMNS = ("Signs", "Reported once", "More than once", "Missed", "Correct class", "Unmatched tracks")


def report_tracking(data_dir: str, model: str | None, detector: str | None, count: int, every: Sequence[str]) -> str:
    """Returns a Markdown table with one row per camera motion and value of `every`."""
    if not all(search == "adaptive" or search.isdecimal() for search in every):
        raise InputError(f"--every takes integers and the word adaptive, got {','.join(every)}.")
    loaded_model = recognizer.load(model or DEFAULT_MODEL_PATH)
    loaded_detector = scenes.detector.load(detector or scenes.detector.DEFAULT_DETECTOR_PATH)
    annotated_images = _select_scenes(data_dir, loaded_model.class_names, count)
    rng = np.random.default_rng(0)
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for annotated_image in annotated_images:
        scene = annotated_image.read_rgb_image()
        for motion in "pan", "zoom":
            viewports = _make_viewports(motion, scene.size, rng)
            frame_size = round(viewports[0, 2] - viewports[0, 0]), round(viewports[0, 3] - viewports[0, 1])
            ground_truth_boxes = _project_boxes(annotated_image.boxes, viewports, frame_size)
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "clip.mp4")
                _write_clip(path, scene, viewports, frame_size)
                for search in every:
                    step = None if search == "adaptive" else int(search)
                    tracks = list(scenes.video.find(loaded_model, path, detector=loaded_detector, every=step))
                    totals[motion, search] += count_outcomes(
                        tracks, ground_truth_boxes, annotated_image.labels, frame_size
                    )
    rows = [[*key, *(counts[column] for column in _COLUMNS)] for key, counts in totals.items()]
    table = markdown.format_table(["Clip", "Every", *_COLUMNS], rows)
    return f"Synthetic pans and zooms over {len(annotated_images)} scenes. Real video is harder.\n\n{table}"


def count_outcomes(
    tracks: Sequence[Track], ground_truth_boxes: np.ndarray, labels: np.ndarray, frame_size: tuple[int, int]
) -> Counter[str]:
    """Returns the table's counts for one clip. Each track is matched to a sign in the track's best frame.

    Args:
      tracks: all tracks of the clip.
      ground_truth_boxes: (FRAME_COUNT, n, 4) boxes of the n signs in every frame.
      labels: (n,) their class indices.
      frame_size: the clip's width and height.
    """
    tracks_by_sign: list[list[Track]] = [[] for _ in labels]
    counts = Counter[str]()
    for track in tracks:
        [sign_index] = scenes.boxes.match(np.array([track.box]), ground_truth_boxes[round(track.time * FRAME_RATE)])
        if sign_index >= 0:
            tracks_by_sign[sign_index].append(track)
        else:
            counts["Unmatched tracks"] += 1

    starts_inside = (ground_truth_boxes[..., :2] >= 0).all(2)
    ends_inside = (ground_truth_boxes[..., 2:] <= np.array([[frame_size]])).all(2)
    for sign_index in np.flatnonzero((starts_inside & ends_inside).sum(0) >= _MIN_VISIBLE_FRAMES):
        predictions = [track.verdicts for track in tracks_by_sign[sign_index]]
        counts["Signs"] += 1
        counts[("Missed", "Reported once", "More than once")[min(len(predictions), 2)]] += 1
        counts["Correct class"] += bool(predictions) and all(
            prediction.labels[0] == labels[sign_index] and not np.any(prediction.unknown) for prediction in predictions
        )
    return counts


def _select_scenes(data_dir: str, class_names: Sequence[str], count: int) -> list[AnnotatedImage]:
    """Returns `count` evenly spaced scenes that have signs, with their labels as indices into `class_names`."""
    entries = folders.listing(data_dir, known=class_names)
    if not _annotations.has_boxes(entries):
        raise InputError(f"{data_dir} has no boxes.")
    files = list(dict.fromkeys(entry.file for entry in entries))
    selected_files = set(files[:: max(len(files) // count, 1)][:count])
    listing = Listing([entry for entry in entries if entry.file in selected_files])
    names = list({entry.label for entry in listing.entries})
    label_by_name = dict(zip(names, evaluation.match(class_names, names), strict=True))
    return [
        image._replace(labels=np.array([label_by_name[name] for name in image.labels]))
        for image, _ in _annotations.load_annotated_images(listing)
    ]


def _make_viewports(motion: str, scene_size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Returns the (FRAME_COUNT, 4) box of the scene that each frame of a "pan" or a "zoom" shows."""
    progress = np.linspace(0, 1, FRAME_COUNT)[:, None]
    scene_extents = np.array([scene_size], float)
    if motion == "pan":
        extents = np.repeat(scene_extents * [_PAN_VIEW_FRACTIONS], FRAME_COUNT, axis=0)
        origins = (scene_extents - extents) * np.hstack([progress, np.full_like(progress, 0.5)])
    else:  # At a constant speed, the viewport shrinks linearly.
        extents = scene_extents * (1 - progress * (1 - 1 / _FINAL_MAGNIFICATION))
        origins = (scene_extents - extents) / 2
    origins = np.clip(origins + rng.normal(0, _SHAKE_PIXELS, origins.shape), 0, scene_extents - extents)
    return np.hstack([origins, np.minimum(origins + extents, scene_extents)])


def _project_boxes(scene_boxes: np.ndarray, viewports: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """Returns the (FRAME_COUNT, n, 4) positions of (n, 4) `scene_boxes` in the pixels of each frame."""
    scales = np.tile(np.array([frame_size]) / (viewports[:, 2:] - viewports[:, :2]), 2)
    origins = np.tile(viewports[:, :2], 2)
    return (scene_boxes[None] - origins[:, None]) * scales[:, None]


def _write_clip(path: Path, scene: Image.Image, viewports: np.ndarray, frame_size: tuple[int, int]) -> None:
    with video_io.open_video_writer(path) as write_frame:
        for index, viewport in enumerate(viewports.tolist()):
            image = scene.resize(frame_size, Image.Resampling.BILINEAR, viewport)
            write_frame(video_io.Frame(index / FRAME_RATE, image))
