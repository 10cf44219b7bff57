"""Measures triangulation and association on KITTI-TS (Han et al., 2025), which has boxes and poses but no images."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlf_kelm_jax.mapping import _segments, association, cameras, geodesy, trajectories, triangulation

# `cast_rays` takes the centre of the image as the principal point, so the boxes are moved into a symmetric frame.
_IMAGE_SIZE = 1242, 375
_PRINCIPAL_POINT = np.array([609.6, 172.9])
_FOCAL_LENGTH = 721.5
# The poses come from an inertial system with RTK corrections.
_HEADING_ERROR, _JITTER, _GPS_ERROR = np.radians(0.3), 0.02, 1.0


class Split(NamedTuple):
    """The n boxes of m signs. `points` are the (m, 3) surveyed positions."""

    poses: trajectories.Poses
    rays: cameras.Rays
    frames: np.ndarray
    categories: np.ndarray
    sign_indices: np.ndarray
    points: np.ndarray


def load_split(path: Path) -> Split:
    """Reads one `sign_id_GT.json`, without the signs that have neither a position nor poses."""
    signs = [sign for sign in json.loads(path.read_bytes()).values() if sign["Geolocation"]]
    records = [(index, sign, frame) for index, sign in enumerate(signs) for frame in sign["images"]]
    frame_names, first_rows, frames = np.unique([frame for *_, frame in records], True, True)
    points = geodesy.convert_to_ecef(*np.array([sign["image_geolocations"][frame] for _, sign, frame in records]).T)

    # Frames are named by drive and number. A frame that is missing from the split is assumed to cover a metre.
    drives, numbers = np.array([name.rsplit("_", 1) for name in frame_names]).T
    steps = np.maximum(np.linalg.norm(np.diff(points[first_rows], axis=0), axis=1), np.diff(numbers.astype(int)) - 10)
    odometers = np.r_[0, np.cumsum(np.where(drives[1:] == drives[:-1], steps, 1000))][frames]
    headings = np.pi / 2 - np.array([sign["image_yaws"][frame] for _, sign, frame in records])
    heading_errors, gps_errors, jitters = np.outer([_HEADING_ERROR, _GPS_ERROR, _JITTER], np.ones(len(records)))

    boxes = np.array([sign["images"][frame] for _, sign, frame in records], float)
    boxes += np.tile(np.divide(_IMAGE_SIZE, 2) - _PRINCIPAL_POINT, 2)[None]
    field_of_view = np.degrees(2 * np.arctan(_IMAGE_SIZE[0] / 2 / _FOCAL_LENGTH))
    return Split(
        trajectories.Poses(points, headings, heading_errors, gps_errors, jitters, odometers),
        cameras.cast_rays(boxes, _IMAGE_SIZE, field_of_view),
        frames,
        np.array([int(sign["category"]) for _, sign, _ in records]),
        np.array([index for index, *_ in records]),
        geodesy.convert_to_ecef(*np.array([sign["Geolocation"] for sign in signs]).T),
    )


def measure_split(split: Split) -> dict[str, Any]:
    """Returns the errors with the true association, and the fraction of signs that are mapped once without it."""
    locations = triangulation.triangulate_signs(split.poses, split.rays, split.sign_indices)
    errors = np.linalg.norm(locations.points - split.points, axis=1)

    # A category stands in for the recogniser's features.
    identities = association.Identities(
        split.frames, np.arange(len(split.frames)), make_class_descriptors(split.categories), split.categories
    )
    mapped_indices = association.associate_views(split.poses, split.rays, identities)
    # KITTI-TS lists a sign once for each pass, so a mapped sign counts once for each of its passes too.
    pass_indices, _ = triangulation.split_passes(split.poses.odometers, mapped_indices)
    mapped_counts = _count_mapped_signs(pass_indices, split.sign_indices)
    # A sign that is listed for two passes shows how well the survey agrees with itself.
    first_rows = np.unique(split.sign_indices, return_index=True)[1]
    is_same_sign = mapped_indices[first_rows, None] == mapped_indices[None, first_rows]
    first, second = np.nonzero(np.triu(is_same_sign, 1))
    repeat_distances = np.linalg.norm(split.points[first] - split.points[second], axis=1)
    return {
        "signs": len(split.points),
        "mean_error_m": float(errors.mean()),
        "median_error_m": float(np.median(errors)),
        "within_2_m": float(np.mean(errors <= 2)),
        "mapped_once": float(np.mean(mapped_counts == 1)),
        "mapped_more_than_once": int(np.sum(mapped_counts > 1)),
        "merged_into_another": int(np.sum(mapped_counts == 0)),
        "mapped_once_if_passes_are_signs": float(np.mean(_count_mapped_signs(mapped_indices, split.sign_indices) == 1)),
        "repeated_surveys": len(first),
        "repeated_survey_mean_distance_m": float(repeat_distances.mean()) if len(first) else None,
    }


def _count_mapped_signs(mapped_indices: np.ndarray, sign_indices: np.ndarray) -> np.ndarray:
    """Returns, for each true sign, the number of mapped signs that took most of their boxes from it."""
    overlaps = _segments.make_membership(mapped_indices) @ _segments.make_membership(sign_indices).T
    return np.bincount(overlaps.argmax(1), minlength=sign_indices.max() + 1)


def make_class_descriptors(labels: np.ndarray) -> np.ndarray:
    """Returns one random descriptor per class, for data that has labels but no pixels."""
    return np.random.default_rng(0).standard_normal((labels.max() + 1, 64)).astype(np.float16)[labels]
