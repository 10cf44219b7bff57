"""Gives each box of a run its camera pose and its ray, one sequence of images at a time."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.mapping import _evidence, _segments, calibration, cameras, geodesy, trajectories
from mlf_kelm_jax.mapping._tables import Boxes, Camera, Photographs, Sightings, Tables
from mlf_kelm_jax.mapping._video_tracks import VideoTrack
from mlf_kelm_jax.mapping.association import Identities

# Photographs that are this many seconds apart are calibrated separately, since the camera may have been remounted.
_MAX_SEQUENCE_GAP_SECONDS = 3600.0
# A longer step or pause between images breaks the line of travel.
_MAX_STEP_METRES, _MAX_STEP_SECONDS = 100.0, 120.0
# A photograph's position is often rounded, or interpolated to a rounded time. This is its least noise, in metres.
_MIN_PHOTOGRAPH_NOISE = 0.3
# A video's direction of travel is computed at this interval, in seconds.
_VIDEO_SAMPLE_INTERVAL = 0.1
# The metres that an estimated field of view adds to the position error.
_FIELD_OF_VIEW_ERROR = 1.0
# A recorded heading that stays the same through a larger turn is not a measurement.
_MIN_TURN = np.radians(10)
_ODOMETER_GAP = 10 * _evidence.MAX_PASS_GAP
_logger = logging.getLogger(__name__)


class Views(NamedTuple):
    """The n boxes that have a position. `identities.tracks` are sighting indices, and `times` as in `Geotag`."""

    poses: trajectories.Poses
    rays: cameras.Rays
    identities: Identities
    times: np.ndarray
    has_time_zone: np.ndarray


class _Sequence(NamedTuple):
    """Consecutive images of one camera, as `lines` of ECEF points, and their boxes in order of time."""

    lines: list[np.ndarray]
    boxes: Boxes
    travel: trajectories.Poses
    recorded_headings: np.ndarray
    times: np.ndarray
    has_time_zone: np.ndarray


def locate_views(
    tables: Tables, video_tracks: Mapping[int, VideoTrack], video_field_of_view: float | None
) -> tuple[Views | None, list[np.ndarray]]:
    """Returns the views, or None if there are none, and the lines of ECEF points along which the cameras travelled."""
    parts, lines = [], []
    odometer, frame_count = 0.0, 0
    for camera, sequence in _generate_sequences(tables, video_tracks):
        lines += sequence.lines
        if not len(sequence.times):
            continue
        field_of_view = camera.field_of_view if camera.video_number is None else video_field_of_view
        views = _calibrate_views(camera._replace(field_of_view=field_of_view), sequence, tables.sightings)
        views.poses.odometers[:] += odometer
        views.identities.frames[:] += frame_count
        odometer, frame_count = views.poses.odometers[-1] + _ODOMETER_GAP, views.identities.frames[-1] + 1
        parts.append(views)
    for track in video_tracks.values():
        fixes = _segments.take_rows(track.fixes, (track.fixes.times >= 0) & (track.fixes.times <= track.duration))
        lines += np.split(fixes.points, _find_breaks(fixes.points, fixes.times))
    return _segments.concatenate_rows(parts) if parts else None, lines


def _generate_sequences(tables: Tables, video_tracks: Mapping[int, VideoTrack]) -> Iterator[tuple[Camera, _Sequence]]:
    box_groups = _segments.list_group_rows(tables.boxes.cameras, len(tables.cameras))
    photograph_groups = _segments.list_group_rows(tables.photographs.cameras, len(tables.cameras))
    for camera, box_rows, rows in zip(tables.cameras, box_groups, photograph_groups, strict=True):
        boxes = _segments.take_rows(tables.boxes, box_rows)
        if camera.video_number is not None:
            yield camera, _locate_video(boxes, video_tracks[camera.video_number])
            continue
        # Without times, the order is that of the file names.
        if np.isfinite(times := tables.photographs.times[rows]).all():
            rows = rows[np.argsort(times, kind="stable")]
        starts = np.flatnonzero(np.diff(tables.photographs.times[rows]) > _MAX_SEQUENCE_GAP_SECONDS) + 1
        for sequence_rows in np.split(rows, starts):
            yield camera, _locate_photographs(boxes, _segments.take_rows(tables.photographs, sequence_rows))


def _locate_photographs(camera_boxes: Boxes, photographs: Photographs) -> _Sequence:
    points = geodesy.convert_to_ecef(photographs.latitudes, photographs.longitudes)
    spikes = np.flatnonzero(trajectories.find_spikes(points, photographs.times))
    points[spikes] = (points[spikes - 1] + points[spikes + 1]) / 2
    noise = max(trajectories.estimate_noise(points), _MIN_PHOTOGRAPH_NOISE)
    lines = np.split(points, _find_breaks(points, photographs.times))
    travel = _estimate_travel(lines, noise)
    # A receiver reports a radius, and the poses have the error on each axis.
    travel = travel._replace(gps_errors=np.fmax(travel.gps_errors, photographs.gps_errors / np.sqrt(2)))

    starts, stops = (np.searchsorted(camera_boxes.numbers, photographs.numbers, side) for side in ("left", "right"))
    images = np.arange(len(points)).repeat(stops - starts)
    rows = starts[images] + np.arange(len(images)) - np.searchsorted(images, images)
    return _Sequence(
        lines,
        _segments.take_rows(camera_boxes, rows),
        _segments.take_rows(travel, images),
        _select_headings(photographs.headings, travel.headings)[images],
        photographs.times[images],
        photographs.has_time_zone[images] > 0,
    )


def _select_headings(degrees: np.ndarray, travel_headings: np.ndarray) -> np.ndarray:
    """Returns the recorded headings in radians, or NaN if they are the constant of a camera without a compass."""
    is_constant = len(degrees) > 1 and (degrees == degrees[0]).all()
    has_turns = (np.cos(travel_headings - travel_headings[0]) < np.cos(_MIN_TURN)).any()
    return np.radians(degrees) * (np.nan if is_constant and (has_turns or degrees[0] == 0) else 1)


def _locate_video(boxes: Boxes, track: VideoTrack) -> _Sequence:
    boxes = _segments.take_rows(boxes, np.argsort(boxes.times, kind="stable"))
    sample_times = np.arange(boxes.times[0] - 5, boxes.times[-1] + 5, _VIDEO_SAMPLE_INTERVAL)
    times = np.union1d(sample_times, boxes.times)
    points = trajectories.interpolate_track(*track.fixes, times)
    has_fix = np.isfinite(points[:, 0])
    times, points = times[has_fix], points[has_fix]
    boxes = _segments.take_rows(boxes, np.isin(boxes.times, times))

    lines = np.split(points, np.flatnonzero(np.diff(times) > 2 * _VIDEO_SAMPLE_INTERVAL) + 1)
    travel = _estimate_travel(lines, trajectories.estimate_noise(track.fixes.points))
    travel = _segments.take_rows(travel, np.searchsorted(times, boxes.times))
    box_count = len(boxes.times)
    return _Sequence(
        [], boxes, travel, np.full(box_count, np.nan), track.start_time + boxes.times, np.ones(box_count, bool)
    )


def _find_breaks(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    is_break = np.linalg.norm(np.diff(points, axis=0), axis=1) > _MAX_STEP_METRES
    return np.flatnonzero(is_break | (np.diff(times) > _MAX_STEP_SECONDS)) + 1


def _estimate_travel(lines: list[np.ndarray], noise: float) -> trajectories.Poses:
    """Returns the poses along all `lines`, with odometers that make each line another pass."""
    parts, odometer = [], 0.0
    for points in lines:
        poses = trajectories.estimate_poses(points, noise)
        parts.append(poses._replace(odometers=poses.odometers + odometer))
        odometer += poses.odometers.max(initial=0) + _ODOMETER_GAP
    return _segments.concatenate_rows(parts)


def _calibrate_views(camera: Camera, sequence: _Sequence, sightings: Sightings) -> Views:
    boxes, travel, indices = sequence.boxes, sequence.travel, sequence.boxes.sightings
    identities = Identities(
        frames=np.r_[0, np.cumsum((np.diff(boxes.numbers) != 0) | (np.diff(boxes.times) != 0))],
        tracks=indices,
        descriptors=sightings.descriptors[indices],
        labels=np.where(sightings.unknown[indices], -1, sightings.labels[indices, 0]),
    )

    def cast_rays(field_of_view: float) -> cameras.Rays:
        return cameras.cast_rays(boxes.corners, camera.size, field_of_view)

    field_of_view = camera.field_of_view
    if field_of_view is None:
        field_of_view = calibration.estimate_field_of_view(travel, sequence.recorded_headings, cast_rays, identities)
        travel = travel._replace(gps_errors=np.hypot(travel.gps_errors, _FIELD_OF_VIEW_ERROR))
        _logger.info(
            "Note: the field of view in %s is not known, so %.0f° is used. Pass --field_of_view if you know it.",
            camera.source.partition("\0")[0],
            field_of_view,
        )
    rays = cast_rays(field_of_view)
    # A dashcam's second stream may look in any direction.
    poses = calibration.estimate_headings(
        travel, sequence.recorded_headings, rays, identities, assume_forward=not camera.stream
    )
    return Views(poses, rays, identities, sequence.times, sequence.has_time_zone)
