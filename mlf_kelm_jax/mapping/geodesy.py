"""Converts between WGS 84 coordinates, Earth-centred (ECEF) points, and local offsets in metres.

The other modules keep positions as ECEF points on the ellipsoid, so that one spatial index serves a survey of any
extent, also across the antimeridian.
"""

import functools

import numpy as np
import pyproj

__all__ = ["apply_offsets", "compute_bearings", "compute_offsets", "convert_to_ecef", "convert_to_geodetic"]

_ECCENTRICITY_SQUARED = pyproj.Geod(ellps="WGS84").es


def convert_to_ecef(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Returns the (n, 3) points on the ellipsoid at the (n,) `latitudes` and `longitudes`, in degrees."""
    coordinates = np.array([longitudes, latitudes, np.zeros(len(latitudes))], float)
    return np.column_stack(_get_transformer().transform(*coordinates))


def convert_to_geodetic(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (n,) latitudes and longitudes, in degrees, of (n, 3) ECEF `points`."""
    x, y, z = points.T
    longitudes, latitudes = _get_transformer().transform(x, y, z, direction="INVERSE")[:2]
    return np.atleast_1d(latitudes), np.atleast_1d(longitudes)


def compute_offsets(origins: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns the (n, 2) metres east and north from each of the (n, 3) `origins` to its nearby point."""
    return np.einsum("nij,nj->ni", _compute_tangent_axes(origins), points - origins)


def apply_offsets(origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns the (n, 3) points at the (n, 2) `offsets`, in metres east and north, from `origins`."""
    return origins + np.einsum("nij,ni->nj", _compute_tangent_axes(origins), offsets)


def compute_bearings(offsets: np.ndarray) -> np.ndarray:
    """Returns the direction of each of the (n, 2) east and north `offsets`, in radians clockwise from north."""
    return np.arctan2(offsets[:, 0], offsets[:, 1])


@functools.cache
def _get_transformer() -> pyproj.Transformer:
    return pyproj.Transformer.from_pipeline("+proj=cart +ellps=WGS84")


def _compute_tangent_axes(points: np.ndarray) -> np.ndarray:
    """Returns the (n, 2, 3) unit vectors east and north at `points`."""
    x, y, z = points.T
    axis_distances = np.hypot(x, y)
    cos_longitude, sin_longitude = x / axis_distances, y / axis_distances
    normal_z = z / (1 - _ECCENTRICITY_SQUARED)
    cos_latitude, sin_latitude = np.array([axis_distances, normal_z]) / np.hypot(axis_distances, normal_z)
    east = -sin_longitude, cos_longitude, np.zeros(len(points))
    north = -sin_latitude * cos_longitude, -sin_latitude * sin_longitude, cos_latitude
    return np.array([east, north]).transpose(2, 0, 1)
