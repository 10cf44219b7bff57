"""Times association on Panoramax's table of detections in Strasbourg, and on copies of it side by side."""

import csv
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.surveys.kitti_ts import make_class_descriptors
from mlf_kelm_jax.mapping import _segments, association, cameras, geodesy, trajectories, triangulation

_COPY_COUNTS = 1, 10
_PANORAMA_SIZE = 11000, 5500
_HEADING_ERROR, _JITTER = np.radians(1.5), 0.3
# The table has no track, so its odometer is the time at this speed, in metres per second.
_SPEED = 5.0


def measure_association(path: Path) -> dict[str, Any]:
    """Returns the seconds to associate and triangulate the table, and ten copies a degree of longitude apart."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    latitudes, longitudes, headings = np.array(
        [[row[column] or "nan" for column in ("lat", "lon", "gpsimagedirection")] for row in rows], float
    ).T
    labels = _segments.renumber_groups(np.array([row["directory"] for row in rows]))
    frames = _segments.renumber_groups(np.array([f"{row['date']} {row['lat']} {row['lon']}" for row in rows]))
    odometers = _SPEED * np.array([_parse_seconds(row["date"]) for row in rows])
    rays = _cast_rays([json.loads(row["comment"]) for row in rows])
    headings = np.radians(np.where(headings <= 360, headings, np.nan))
    heading_errors, gps_errors, jitters = np.outer(
        [_HEADING_ERROR, trajectories.DEFAULT_GPS_ERROR, _JITTER], np.ones(len(rows))
    )
    descriptors = make_class_descriptors(labels)

    results = {}
    for copy_count in _COPY_COUNTS:
        copies = [
            (
                trajectories.Poses(
                    geodesy.convert_to_ecef(latitudes, longitudes + index),
                    headings,
                    heading_errors,
                    gps_errors,
                    jitters,
                    odometers,
                ),
                rays,
                association.Identities(
                    frames + index * len(rows), np.arange(len(rows)) + index * len(rows), descriptors, labels
                ),
            )
            for index in range(copy_count)
        ]
        poses, all_rays, identities = (_segments.concatenate_rows(list(tables)) for tables in zip(*copies, strict=True))
        start_time = time.perf_counter()
        sign_indices = association.associate_views(poses, all_rays, identities)
        locations = triangulation.triangulate_signs(poses, all_rays, sign_indices)
        seconds = time.perf_counter() - start_time
        results[f"{copy_count}x"] = {
            "detections": len(sign_indices),
            "signs": len(locations.points),
            "seconds": seconds,
        }
    return results


def _cast_rays(detections: list[dict[str, Any]]) -> cameras.Rays:
    """Scales all boxes to the commonest size of panorama."""
    boxes = np.array([np.multiply(item["xywh"], _PANORAMA_SIZE[0] / item["width"]) for item in detections])
    boxes[:, 2:] += boxes[:, :2]
    return cameras.cast_rays(boxes, _PANORAMA_SIZE, cameras.PANORAMA_FIELD_OF_VIEW)


def _parse_seconds(text: str) -> float:
    """The table's dates have several spellings, which all start with the same 14 digits."""
    digits = "".join(filter(str.isdigit, text))[:14]
    return time.mktime(time.strptime(digits, "%Y%m%d%H%M%S"))
