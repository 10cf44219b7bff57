"""Measures `map` end to end on KITTI's odometry sequence 00, against the 15 signs that Chawla et al. (2020) surveyed.

The GPX track is synthetic: the sequence's true positions once a second, placed near Karlsruhe, optionally with noise.
"""

import datetime
import fractions
import json
from pathlib import Path
from typing import Any

import gpxpy.gpx
import numpy as np

from mlf_kelm_jax import recognizer
from mlf_kelm_jax._io import atomic
from mlf_kelm_jax.mapping import _inventory, _preflight, _search, _segments, _tables, _views, association, geodesy
from mlf_kelm_jax.scenes import _file_batches, _inference, detector

_FOCAL_LENGTH, _PRINCIPAL_POINT, _WIDTH = 718.856, np.array([607.19, 185.22]), 1241
FIELD_OF_VIEW = float(np.degrees(2 * np.arctan(_WIDTH / 2 / _FOCAL_LENGTH)))
START_TIME = datetime.datetime(2011, 10, 3, 12, tzinfo=datetime.UTC)
_ORIGIN = geodesy.convert_to_ecef(np.array([49.0]), np.array([8.4]))
# The noise is a Gauss-Markov process with this standard deviation on each axis, and this correlation time.
_NOISE_METRES, _NOISE_SECONDS = 3.0, 30.0
_NOISE_SEEDS = 0, 1, 2
# A box shows a surveyed sign that is within this many metres, and whose image lies in the box with this margin.
_MAX_DEPTH, _BOX_MARGIN = 60.0, 0.25


def measure_sequence(sequence_directory: Path, signs_path: Path, work_directory: Path) -> dict[str, Any]:
    """Maps the video with a clean track and with noisy ones. The video is searched once, and the records are cached."""
    frame_times = np.loadtxt(sequence_directory / "times.txt")
    frame_poses = np.loadtxt(sequence_directory / "00.txt").reshape(-1, 3, 4)
    video_path = work_directory / "kitti00.mp4"
    _retime_video(sequence_directory / "video.mp4", frame_times, video_path)
    records = _search_video(video_path, work_directory / "records.json")
    tables = _tables.collect_tables(records, [str(video_path)])
    surveyed_positions = _read_surveyed_positions(signs_path, frame_poses)
    frames = np.abs(tables.boxes.times[:, None] - frame_times[None]).argmin(1)
    is_shown = _find_shown_signs(tables.boxes.corners, frame_poses[frames], surveyed_positions)
    # Each sighting shows a surveyed sign in this many of its boxes.
    hit_counts = _segments.sum_groups(is_shown, tables.boxes.sightings)

    results = {}
    for seed in None, *_NOISE_SEEDS:
        gpx_path = work_directory / ("track.gpx" if seed is None else f"noisy-{seed}.gpx")
        _write_gpx(gpx_path, frame_times, frame_poses, seed)
        inputs = _preflight.select_inputs([str(video_path)], gpx_path, START_TIME, FIELD_OF_VIEW, _raise_error)
        views, _ = _views.locate_views(tables, inputs.video_tracks, FIELD_OF_VIEW)
        assert views
        results[gpx_path.stem] = _score_views(views, tables.sightings, hit_counts, surveyed_positions)
    return results


def _score_views(
    views: _views.Views, sightings: _tables.Sightings, hit_counts: np.ndarray, surveyed_positions: np.ndarray
) -> dict[str, Any]:
    """A mapped sign is a surveyed one if most of its boxes show that, wherever it was put."""
    view_signs = association.associate_views(views.poses, views.rays, views.identities)
    inventory, _ = _inventory.build_inventory(views, view_signs, sightings)
    sighting_indices, first_views = np.unique(views.identities.tracks, return_index=True)
    fractions_shown = _segments.sum_groups(hit_counts[sighting_indices], view_signs[first_views])
    fractions_shown = fractions_shown / inventory.view_counts[:, None]
    is_surveyed = fractions_shown.max(1) > 0.5
    matches = fractions_shown.argmax(1)[is_surveyed]
    mapped_counts = np.bincount(matches, minlength=len(surveyed_positions))
    locations = _segments.take_rows(inventory.locations, is_surveyed)
    errors = np.linalg.norm(locations.points - _convert_to_ecef(surveyed_positions)[matches], axis=1)
    return {
        "mapped_signs": len(is_surveyed),
        "surveyed_mapped_once": int(np.sum(mapped_counts == 1)),
        "surveyed_missed": int(np.sum(mapped_counts == 0)),
        "duplicates": int(np.maximum(mapped_counts - 1, 0).sum()),
        "median_error_m": float(np.median(errors)),
        "within_twice_position_error": float(np.mean(errors <= 2 * locations.errors)),
    }


def _retime_video(source_path: Path, frame_times: np.ndarray, output_path: Path) -> None:
    """Copies the packets with the true times, since the container's frame rate is wrong."""
    import av  # The other measurements do not need the video extra.

    with av.open(str(source_path)) as source, av.open(str(output_path), "w") as output:
        [stream] = source.streams.video
        output_stream = output.add_stream_from_template(stream)
        for packet in source.demux(stream):
            if packet.dts is not None:
                frames = np.array([packet.pts, packet.dts]) * float(stream.time_base * stream.average_rate)
                seconds = np.interp(frames, np.arange(len(frame_times)), frame_times) + np.minimum(frames, 0) / 10
                packet.pts, packet.dts = np.rint(1000 * seconds).astype(int).tolist()
                packet.duration, packet.time_base, packet.stream = 104, fractions.Fraction(1, 1000), output_stream
                output.mux(packet)


def _search_video(video_path: Path, cache_path: Path) -> list[_search.Record]:
    if not cache_path.exists():
        records: list[_search.Record] = []
        search = _search.Search(recognizer.load(), detector.load(), _inference.MIN_SCORE, FIELD_OF_VIEW)
        _search.search_files(search, next(_file_batches.make_batches([str(video_path)])), records.append)
        atomic.write_text(cache_path, json.dumps(records))
    return [_search.Record(*fields) for fields in json.loads(cache_path.read_bytes())]


def _read_surveyed_positions(path: Path, frame_poses: np.ndarray) -> np.ndarray:
    """Returns each sign's mean (m, 3) position in the first camera's frame."""
    table = np.loadtxt(path, delimiter=";", skiprows=1)
    positions = np.matvec(frame_poses[table[:, 0].astype(int)], np.column_stack([table[:, 1:4], np.ones(len(table))]))
    signs = _segments.renumber_groups(table[:, 4])
    return _segments.sum_groups(positions, signs) / np.bincount(signs)[:, None]


def _find_shown_signs(boxes: np.ndarray, poses: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns whether each of the (n, 4) `boxes` shows each of the m surveyed signs, as an (n, m) array."""
    camera_positions = (positions[None] - poses[:, None, :, 3]) @ poses[:, :, :3]
    depths = camera_positions[..., 2]
    pixels = _FOCAL_LENGTH * camera_positions[..., :2] / depths[..., None] + _PRINCIPAL_POINT[None, None]
    centres, sizes = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2, boxes[:, None, 2:] - boxes[:, None, :2]
    return (np.abs(pixels - centres) <= (0.5 + _BOX_MARGIN) * sizes).all(2) & (depths > 0) & (depths < _MAX_DEPTH)


def _write_gpx(path: Path, frame_times: np.ndarray, frame_poses: np.ndarray, noise_seed: int | None) -> None:
    times = np.arange(frame_times[-1])
    positions = np.column_stack([np.interp(times, frame_times, coordinates) for coordinates in frame_poses[:, :, 3].T])
    if noise_seed is not None:
        rng, correlation = np.random.default_rng(noise_seed), np.exp(-1 / _NOISE_SECONDS)
        noise = rng.normal(0, _NOISE_METRES, 3)
        for position in positions:
            position += noise
            noise = correlation * noise + rng.normal(0, _NOISE_METRES * np.sqrt(1 - correlation**2), 3)
    latitudes, longitudes = geodesy.convert_to_geodetic(_convert_to_ecef(positions))
    segment = gpxpy.gpx.GPXTrackSegment(
        [
            gpxpy.gpx.GPXTrackPoint(latitude, longitude, time=START_TIME + datetime.timedelta(seconds=time))
            for latitude, longitude, time in np.column_stack([latitudes, longitudes, times]).tolist()
        ]
    )
    gpx = gpxpy.gpx.GPX()
    gpx.tracks.append(gpxpy.gpx.GPXTrack())
    gpx.tracks[0].segments.append(segment)
    atomic.write_text(path, gpx.to_xml())


def _convert_to_ecef(positions: np.ndarray) -> np.ndarray:
    """The first camera's x is east, and its z is north."""
    return geodesy.apply_offsets(_ORIGIN.repeat(len(positions), 0), positions[:, ::2])


def _raise_error(error: Exception) -> None:
    raise error
