"""Finds the inputs that can be located, before any is searched."""

import datetime
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._io import panoramas
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.filesystem import OnError
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.mapping import _geotags, _video_tracks

_NO_POSITION = "no GPS position in its EXIF data. Supply the originals, or geotag them from a track"
_NO_PROJECTION = (
    "the shape of a panorama, but neither GPano tags nor a focal length. Supply --field_of_view=360 if it is "
    "equirectangular, and otherwise its field of view"
)


class Inputs(NamedTuple):
    """The paths that can be located, and the track of each video by its index among them."""

    paths: list[str]
    video_tracks: dict[int, _video_tracks.VideoTrack]


def select_inputs(
    paths: Sequence[str],
    gpx_path: Path | None,
    start_time: datetime.datetime | None,
    field_of_view: float | None,
    on_error: OnError,
) -> Inputs:
    """Reads the headers of `paths`, and calls `on_error` once for all photographs that have the same defect."""
    _video_tracks.validate_start_time(start_time, list(filter(video_io.is_video, paths)), gpx_path)
    gpx = _video_tracks.read_gpx(gpx_path) if gpx_path else None
    inputs = Inputs([], {})
    defects: dict[str, tuple[str, int]] = {}
    for path in progress.make_bar(paths, "Reading positions", unit="file", leave=False):
        try:
            if video_io.is_video(path):
                track = _video_tracks.find_video_track(Path(path), gpx, start_time)
                defect = _NO_PROJECTION if track.size[0] == 2 * track.size[1] and not field_of_view else None
            else:
                track, defect = None, _find_photograph_defect(path, field_of_view)
        except InputError as error:
            on_error(error)
            continue
        if defect:
            first_path, count = defects.get(defect, (path, 0))
            defects[defect] = first_path, count + 1
            continue
        if track:
            inputs.video_tracks[len(inputs.paths)] = track
        inputs.paths.append(path)
    for defect, (first_path, count) in defects.items():
        subject = first_path if count == 1 else f"Each of {count:,} files, such as {first_path},"
        on_error(InputError(f"{subject} has {defect}."))
    return inputs


def _find_photograph_defect(path: str, field_of_view: float | None) -> str | None:
    with image_io.open_header(Path(path), path) as image:
        geotag = _geotags.read_geotag(image, image.size)
        if geotag is None:
            return _NO_POSITION
        has_projection = field_of_view or math.isfinite(geotag.field_of_view) or panoramas.read_panorama(image)
        return _NO_PROJECTION if image.width == 2 * image.height and not has_projection else None
