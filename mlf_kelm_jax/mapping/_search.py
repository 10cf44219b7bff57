"""The part of `map` that a cluster's workers can run: it turns input files into records of the signs in them.

A sighting is one detection in a photograph, or one track in a video. Records consist of JSON values, and hold the
sightings' crops, so the journal of a run is all that the later stages read.
"""

import base64
import dataclasses
import functools
import io
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mlf_kelm_jax import features, recognizer
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import panoramas
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax.data._boxes import crop_box
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.mapping import _geotags
from mlf_kelm_jax.mapping.cameras import PANORAMA_FIELD_OF_VIEW
from mlf_kelm_jax.scenes import _file_batches, _inference, _plates, _video_search
from mlf_kelm_jax.scenes._file_batches import InputFile
from mlf_kelm_jax.scenes.detector import Detector
from mlf_kelm_jax.scenes.tracking import Track

DESCRIPTOR_SIZE = 64
CANDIDATE_COUNT = 3
CROPS_PER_SIGN = 3
_MAX_CROP_SIZE = 128
_CROP_QUALITY = 90


class Sighting(NamedTuple):
    """One sign in one input.

    Attributes:
      number: identifies it within its input.
      parent: the number of the sign whose plate it is, or -1.
      observations: the time within the video, x1, y1, x2 and y2 of each of its boxes.
      score: the detector's.
      labels: its best classes.
      probabilities: theirs.
      unknown: the recogniser's flag.
      value: the number on it, or NaN.
      descriptor: `DESCRIPTOR_SIZE` float16 values, in base 64.
      crops: JPEG files in base 64, best first.
    """

    number: int
    parent: int
    observations: list[list[float]]
    score: float
    labels: list[int]
    probabilities: list[float]
    unknown: bool
    value: float
    descriptor: str
    crops: list[str]


class Record(NamedTuple):
    """The result for a photograph, or one part of that for a video.

    Attributes:
      number: the index of its input.
      sightings: the fields of each `Sighting`.
      size: the image's width and height. For a panorama they are those of the full sphere, as the boxes are.
      geotag: the fields of a photograph's `Geotag`.
      stream: the index of a video's stream.
      error: the message if the input could not be read in full.
      is_last: whether it completes its input.
      checkpoint: where the search of a video can resume, if all its signs up to there have been reported.
    """

    number: int
    sightings: Sequence[Sequence[Any]] = ()
    size: Sequence[int] = (0, 0)
    geotag: Sequence[Any] | None = None
    stream: int = 0
    error: str | None = None
    is_last: bool = True
    checkpoint: _video_search.Checkpoint | None = None


@dataclasses.dataclass(frozen=True)
class Search:
    """What all inputs of a run share.

    Attributes:
      field_of_view: in degrees, for the photographs without GPano tags, or None to read it from EXIF.
      first_number: the inputs before this one are complete.
      checkpoint: where to resume the video `first_number`.
      on_frame: called for each frame of a video, to show progress.
    """

    model: recognizer.Recognizer
    detector: Detector
    min_score: float
    field_of_view: float | None
    first_number: int = 0
    checkpoint: _video_search.Checkpoint | None = None
    on_frame: Callable[[], object] | None = None


def search_files(search: Search, inputs: Iterable[InputFile], on_record: Callable[[Record], object]) -> None:
    """Reports the records of `inputs`, in order."""
    for is_video, files in itertools.groupby(inputs, lambda file: video_io.is_video(file.absolute_path)):
        if is_video:
            for file in files:
                _search_video(search, file, on_record)
            continue
        for file, outcome in _file_batches.detect_in_inputs(search.model, search.detector, files, search.min_score):
            if file.number < search.first_number:
                continue
            if isinstance(outcome, InputError):
                on_record(Record(file.number, error=str(outcome)))
            else:
                on_record(_describe_photograph(search, file, *outcome))


def _describe_photograph(
    search: Search, file: InputFile, image_file: _inference.ImageFile, signs: _inference.Signs
) -> Record:
    image = image_file.rgb_image
    geotag = _geotags.read_geotag(image_file.raw_image, image.size)
    if geotag is None:
        return Record(file.number, error=f"{file.path} has no GPS position.")
    size, origin = image.size, (0, 0)
    panorama = panoramas.read_panorama(image_file.raw_image)
    if panorama is None and search.field_of_view == PANORAMA_FIELD_OF_VIEW:
        panorama = panoramas.make_centred_panorama(image.size)
    if panorama:
        size, origin = (panorama.full_width, panorama.full_width // 2), (panorama.left, panorama.top)
    field_of_view = PANORAMA_FIELD_OF_VIEW if panorama else search.field_of_view or geotag.field_of_view

    sightings = []
    for index, (box, parent) in enumerate(
        zip(signs.boxes.tolist(), _plates.find_parent_signs(signs.boxes), strict=True)
    ):
        observations = [[0.0, *np.add(box, origin * 2).tolist()]]
        appearance = _describe_appearance(
            search.model, signs.verdicts, index, signs.values[index], [crop_box(image, box)]
        )
        sightings.append(Sighting(index, int(parent), observations, float(signs.scores[index]), *appearance))
    return Record(file.number, sightings, size, geotag._replace(field_of_view=field_of_view))


def _search_video(search: Search, file: InputFile, on_record: Callable[[Record], object]) -> None:
    def on_frame(*_: object) -> None:
        if search.on_frame:
            search.on_frame()

    tracks = _video_search.track_signs(
        search.model,
        search.detector,
        file.absolute_path,
        search.min_score,
        None,
        on_frame,
        checkpoint=search.checkpoint if file.number == search.first_number else None,
        on_checkpoint=lambda checkpoint: on_record(Record(file.number, is_last=False, checkpoint=checkpoint)),
    )
    error_message = None
    try:
        for track in tracks:
            size = track.observations[0].frame_size
            on_record(Record(file.number, [_describe_track(search, track)], size, stream=track.stream, is_last=False))
    except InputError as error:  # The readable part of the video is still mapped.
        error_message = file.format_error(error)
    on_record(Record(file.number, error=error_message))


def _describe_track(search: Search, track: Track) -> Sighting:
    parent_number = _plates.find_parent_track(track.number, track.beside)
    observations = [[observation.time, *observation.box] for observation in track.observations]
    value = math.nan if track.value is None else track.value
    appearance = _describe_appearance(search.model, track.verdicts, 0, value, track.best_crops[:CROPS_PER_SIGN])
    return Sighting(track.number, parent_number, observations, track.score, *appearance)


def _describe_appearance(
    model: recognizer.Recognizer,
    predictions: recognizer.Verdicts,
    index: int,
    value: float,
    crops: Sequence[tuple[Image.Image, image_io.Box]],
) -> tuple[list[int], list[float], bool, float, str, list[str]]:
    """Returns the fields of `Sighting` from `labels` on, for row `index` of `predictions`."""
    # A model of two classes repeats its last one, with no probability.
    labels = np.resize(np.argsort(-predictions.scores[index], kind="stable"), CANDIDATE_COUNT)
    probabilities = predictions.probabilities[index, labels] * (np.arange(CANDIDATE_COUNT) < len(model.class_names))
    descriptor = _compute_descriptor(model, *crops[0])
    return (
        labels.tolist(),
        probabilities.astype(float).round(4).tolist(),
        bool(predictions.unknown[index]),
        float(value),
        base64.b64encode(descriptor.astype("<f2").tobytes()).decode(),
        [_encode_crop(crop) for crop, _ in crops],
    )


def _compute_descriptor(model: recognizer.Recognizer, crop: Image.Image, box: image_io.Box) -> np.ndarray:
    """Returns the recogniser's features on random directions, which preserve their cosine similarities."""
    pixels = image_io.resize_to_format(crop, model.image_format, box)
    pooled_features = features.extract(model.network, model.variables, pixels[None], progress=False).features
    [embedding] = np.asarray(features.embed(model.scaler, model.projection, pooled_features))
    descriptor = embedding @ _make_random_directions(len(embedding))
    return descriptor / max(float(np.linalg.norm(descriptor)), 1e-12)


@functools.cache
def _make_random_directions(dimension: int) -> np.ndarray:
    # Unlike a Generator's, RandomState's stream is the same in every NumPy release, and so on every worker.
    return np.random.RandomState(0).standard_normal((dimension, DESCRIPTOR_SIZE)).astype(np.float32)


def _encode_crop(crop: Image.Image) -> str:
    crop = crop.copy()
    crop.info.clear()
    crop.thumbnail((_MAX_CROP_SIZE, _MAX_CROP_SIZE))
    crop.save(buffer := io.BytesIO(), "JPEG", quality=_CROP_QUALITY, subsampling=0)
    return base64.b64encode(buffer.getvalue()).decode()
