"""Simulated views of signs beside a road, and geotagged files of drawn squares."""

import datetime
import struct

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from mlf_kelm_jax.mapping import _segments, association, cameras, geodesy, trajectories

ORIGIN = geodesy.convert_to_ecef(np.array([48.0]), np.array([7.0]))
IMAGE_SIZE, FIELD_OF_VIEW = (1600, 900), 70.0
GPANO_NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
START_TIME = datetime.datetime(2026, 6, 1, 12, tzinfo=datetime.UTC)


def convert_offsets(offsets, origin=ORIGIN):
    offsets = np.reshape(offsets, (-1, 2)).astype(float)
    return geodesy.apply_offsets(origin.repeat(len(offsets), 0), offsets)


def project_sign(
    offset, heading, *, size=0.7, facing=np.pi, up=1.0, image_size=IMAGE_SIZE, field_of_view=FIELD_OF_VIEW
):
    """Returns the box of a square sign at `offset` east and north of a camera, or None if it is not in view."""
    along = size / 2 * np.array([np.cos(facing), -np.sin(facing)])
    edges = np.array([offset - along, offset + along])
    distance, azimuth = np.hypot(*offset), np.angle(np.exp(1j * (np.arctan2(*offset) - heading)))
    if distance > 32 or np.cos(np.arctan2(*-offset) - facing) < 0.3:
        return None
    azimuths = np.sort(azimuth + np.angle(np.exp(1j * (np.arctan2(*edges.T) - np.arctan2(*offset)))))
    slopes, (width, height) = np.array([up + size / 2, up - size / 2]) / distance, image_size
    if field_of_view == 360:
        x, y = np.array([azimuths, np.arctan(slopes)]) * width / (2 * np.pi)
    elif np.abs(azimuths).max() < np.radians(field_of_view / 2 - 1):
        focal_length = width / 2 / np.tan(np.radians(field_of_view / 2))
        x, y = focal_length * np.tan(azimuths), focal_length * slopes / np.cos(azimuth)
    else:
        return None
    return np.array([width / 2 + x[0], height / 2 - y[0], width / 2 + x[1], height / 2 - y[1]])


def simulate_pass(signs, *, step=3.0, length=60, rotation=0.0, gps_offset=(0, 0), index=0, origin=ORIGIN, **camera):
    """Drives north past `signs`, each a dict of `position`, `label` and options of `project_sign`.

    Returns:
      The poses, the boxes, the identities and the true sign index of each view.
    """
    rng, views = np.random.default_rng(index), []
    path = np.column_stack([np.zeros(int(length / step)), np.arange(int(length / step)) * step])
    for frame, camera_position in enumerate(path):
        for sign_index, sign in enumerate(signs):
            options = {key: value for key, value in sign.items() if key not in ("position", "label")}
            if (box := project_sign(sign["position"] - camera_position, rotation, **options, **camera)) is not None:
                views.append((frame, sign_index, sign.get("label", 0), box + rng.normal(0, 0.3, 4)))
    frames, sign_indices, labels, boxes = map(np.array, zip(*views, strict=True))
    poses = trajectories.estimate_poses(convert_offsets(path + np.array([gps_offset]), origin), noise=0.05)
    poses = _segments.take_rows(poses._replace(odometers=poses.odometers + 5000 * index), frames)
    descriptors = np.eye(8)[labels] + rng.normal(0, 0.08, (len(frames), 8))
    identities = association.Identities(
        frames + 1000 * index, np.arange(len(frames)) + 1000 * index, descriptors, labels
    )
    return poses, boxes, identities, sign_indices


def simulate_passes(signs, gps_offsets=((0, 0),), **options):
    """Returns the poses, rays, identities and true sign indices of one pass for each of `gps_offsets`."""
    passes = [
        simulate_pass(signs, gps_offset=offset, index=index, **options) for index, offset in enumerate(gps_offsets)
    ]
    poses, boxes, identities, sign_indices = map(list, zip(*passes, strict=True))
    rays = cameras.cast_rays(np.concatenate(boxes), IMAGE_SIZE, options.get("field_of_view", FIELD_OF_VIEW))
    return _segments.concatenate_rows(poses), rays, _segments.concatenate_rows(identities), np.concatenate(sign_indices)


def make_exif(offset=None, *, seconds=None, gps=None, details=None):
    """Returns the tags of a photograph at `offset` from `ORIGIN`, with more of them in `gps` and `details`."""
    exif = Image.Exif()
    if offset is not None:
        [latitude], [longitude] = geodesy.convert_to_geodetic(convert_offsets(offset))
        for tag, degrees in (GPS.GPSLatitude, latitude), (GPS.GPSLongitude, longitude):
            exif.get_ifd(IFD.GPSInfo)[tag] = int(degrees), int(degrees % 1 * 60), float(degrees * 60 % 1 * 60)
    if seconds is not None:
        time = START_TIME + datetime.timedelta(seconds=seconds)
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
    exif.get_ifd(IFD.GPSInfo).update(gps or {})
    exif.get_ifd(IFD.Exif).update(details or {})
    return exif.tobytes()


def make_xmp(**tags):
    attributes = " ".join(
        f'GPano:{name}="{value}"' for name, value in ({"ProjectionType": "equirectangular"} | tags).items()
    )
    return f'<xmpmeta xmlns:GPano="{GPANO_NAMESPACE}" {attributes}/>'.encode()


def write_gpx(path, seconds, offsets):
    times = (START_TIME + datetime.timedelta(seconds=float(second)) for second in seconds)
    points = "".join(
        f'<trkpt lat="{latitude}" lon="{longitude}"><time>{time.isoformat()}</time></trkpt>'
        for time, latitude, longitude in zip(times, *geodesy.convert_to_geodetic(convert_offsets(offsets)), strict=True)
    )
    path.write_text(f'<gpx version="1.1"><trk><trkseg>{points}</trkseg></trk></gpx>')
    return path


def pack_gpmf(key, data, *, nested=False):
    return struct.pack(">4sBBH", key, 0 if nested else ord("l"), 1, len(data)) + data + bytes(-len(data) % 4)
