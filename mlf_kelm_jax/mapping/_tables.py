"""Collects the records of a run in compact columns, without their crops."""

import array
import base64
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.mapping._geotags import Geotag
from mlf_kelm_jax.mapping._search import CANDIDATE_COUNT, DESCRIPTOR_SIZE, Record, Sighting


class Camera(NamedTuple):
    """What the images of one camera share: a directory of photographs, or a stream of the video `video_number`."""

    source: str
    size: tuple[int, int]
    field_of_view: float | None = None
    video_number: int | None = None
    stream: int = 0


class Photographs(NamedTuple):
    """The input index, the camera index and the `Geotag` of each located photograph."""

    numbers: np.ndarray
    cameras: np.ndarray
    latitudes: np.ndarray
    longitudes: np.ndarray
    times: np.ndarray
    headings: np.ndarray
    gps_errors: np.ndarray
    has_time_zone: np.ndarray


class Sightings(NamedTuple):
    """The fields of each `Sighting` in the order of the journal. `parents` are indices in this table, or -1."""

    parents: np.ndarray
    scores: np.ndarray
    unknown: np.ndarray
    values: np.ndarray
    crop_counts: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    descriptors: np.ndarray


class Boxes(NamedTuple):
    """For each observation: the indices of its sighting, input and camera, its time in a video, and its corners."""

    sightings: np.ndarray
    numbers: np.ndarray
    cameras: np.ndarray
    times: np.ndarray
    corners: np.ndarray


class Tables(NamedTuple):
    cameras: list[Camera]
    photographs: Photographs
    sightings: Sightings
    boxes: Boxes


def collect_tables(records: Iterable[Record], input_paths: Sequence[str]) -> Tables:
    """Reads `records` once. A photograph takes 64 bytes, besides its sightings."""
    camera_indices: dict[Camera, int] = {}
    photographs, sightings, boxes, parents = (array.array("d") for _ in range(4))
    descriptors = bytearray()
    for number, input_records in itertools.groupby(records, lambda record: record.number):
        sighting_indices: dict[int, int] = {}
        parent_numbers: list[int] = []
        for record in input_records:
            if not (record.geotag or record.sightings):
                continue
            camera = camera_indices.setdefault(_identify_camera(record, input_paths[number]), len(camera_indices))
            if record.geotag:
                tag = Geotag(*record.geotag)
                position = tag.latitude, tag.longitude
                photographs.extend((number, camera, *position, tag.time, tag.heading, tag.gps_error, tag.has_time_zone))
            for sighting in itertools.starmap(Sighting, record.sightings):
                index = sighting_indices[sighting.number] = len(parents) + len(parent_numbers)
                parent_numbers.append(sighting.parent)
                sightings.extend((sighting.score, sighting.unknown, sighting.value, len(sighting.crops)))
                sightings.extend((*sighting.labels, *sighting.probabilities))
                descriptors += base64.b64decode(sighting.descriptor)
                for observation in sighting.observations:
                    boxes.extend((index, number, camera, *observation))
        parents.extend(sighting_indices.get(parent_number, -1) for parent_number in parent_numbers)

    photograph_columns, box_columns = np.frombuffer(photographs).reshape(-1, 8).T, np.frombuffer(boxes).reshape(-1, 8).T
    scores, unknown, values, crop_counts, *candidates = np.frombuffer(sightings).reshape(-1, 4 + 2 * CANDIDATE_COUNT).T
    labels, probabilities = np.split(np.column_stack(candidates), 2, axis=1)
    return Tables(
        list(camera_indices),
        Photographs(*photograph_columns[:2].astype(int), *photograph_columns[2:]),
        Sightings(
            np.array(parents, int),
            scores,
            unknown > 0,
            values,
            crop_counts.astype(int),
            labels.astype(int),
            probabilities,
            np.frombuffer(descriptors, "<f2").reshape(-1, DESCRIPTOR_SIZE),
        ),
        Boxes._make([*box_columns[:3].astype(int), box_columns[3], box_columns[4:].T]),
    )


def _identify_camera(record: Record, path: str) -> Camera:
    width, height = record.size
    if not record.geotag:
        return Camera(path, (width, height), None, record.number, record.stream)
    tag = Geotag(*record.geotag)
    field_of_view = None if np.isnan(tag.field_of_view) else tag.field_of_view
    return Camera(f"{Path(path).parent}\0{tag.camera}", (width, height), field_of_view)
