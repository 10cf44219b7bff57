"""Groups the images of one physical sign, by file name and by content, so that they are held out together.

SciPy is imported where it is used, which keeps `predict` quick to start.
"""

import logging
import re
from collections.abc import Sequence

import numpy as np

from mlf_kelm_jax._io.filesystem import File
from mlf_kelm_jax.data import _class_names, _descriptors
from mlf_kelm_jax.data._records import Entry

# Part of a cache key: increase it when `compute_groups` gives other groups.
VERSION = 2
# GTSRB and BelgiumTSC name the frames of one physical sign TRACK_FRAME.
_FRAME_NAME = re.compile(r"([0-9]+(?:_[0-9]+)*)_[0-9]+")
# Roboflow names the augmented copies of a.jpg like a_jpg.rf.<hash>.jpg.
_ROBOFLOW_COPY_NAME = re.compile(r"(.+?)(?:_[A-Za-z]{3,4})?\.rf\.[0-9A-Za-z]+")
# Starts the group name of one image and its copies, whose physical sign is not known.
_SINGLE_IMAGE_PREFIX = "picture:"

# The next three were tuned on LISA's tracks and on the training splits of GTSRB and BelgiumTSC.
# Clusters of one class merge up to this average distance between descriptors. A higher value gives fewer groups.
_MAX_MERGE_DISTANCE = 0.35
# They also merge only up to this fraction of the class's diameter, which is small for a class of drawings.
_MAX_DIAMETER_FRACTION = 0.7
# Added to the squared distances of a group that a table or a file name states, which is seldom only part of a sign.
_EXPLICIT_GROUP_PENALTY = 0.055
# The diameter is this quantile of the distances between a class's groups.
_DIAMETER_QUANTILE = 0.95
# The quantile is estimated from at most this many distances.
_MAX_QUANTILE_SAMPLES = 10_000
# A class with more groups is partitioned before clustering, which takes quadratic memory.
_MAX_CLUSTERED_GROUPS = 4096

# A duplicate that was saved again has a descriptor within this distance,
_MAX_DUPLICATE_DISTANCE = 0.06
# has pixels that correlate at least this well,
_MIN_DUPLICATE_CORRELATION = 0.993
# and has no pixel that differs by this much. Two drawings that differ in one small digit pass the other two tests.
_MAX_DUPLICATE_PIXEL_DIFFERENCE = 48
# With more images than this, the k-d tree searches their leading principal components.
_MAX_FULL_SEARCH_IMAGES = 1000
_SEARCH_COMPONENT_COUNT = 16
_log = logging.getLogger(__name__)


def get_group_name(file: File, label: str) -> str:
    """Returns the track that the file's name states, or else a group of only this image and its Roboflow copies."""
    stem = file.name.rpartition(".")[0]
    copy_match = _ROBOFLOW_COPY_NAME.fullmatch(stem)
    if frame_match := _FRAME_NAME.fullmatch(copy_match[1] if copy_match else stem):
        return f"{_class_names.normalise_name(label)}/{frame_match[1]}"
    return f"{_SINGLE_IMAGE_PREFIX}{_class_names.normalise_name(label)}/{copy_match[1] if copy_match else file}"


def compute_groups(images: np.ndarray, labels: np.ndarray, entries: Sequence[Entry[str]]) -> np.ndarray:
    """Returns (n,) group ids that merge the entries' groups, duplicates, and each class's near-duplicates."""
    descriptors = _descriptors.compute_descriptors(images)
    indices_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    groups = np.unique([entry.group for entry in entries], return_inverse=True)[1]
    is_explicit = np.array([not entry.group.startswith(_SINGLE_IMAGE_PREFIX) for entry in entries])
    for indices in indices_by_class:
        if np.ptp(groups[indices]) == 0:  # A class that is one group would have nothing to hold out.
            groups[indices], is_explicit[indices] = len(labels) + indices, False
    duplicates = _find_duplicates(images, descriptors)
    _log_label_conflicts(duplicates, labels, entries)
    groups = _merge_duplicate_groups(groups, duplicates)

    # A group with several classes is not clustered, or it would chain the clusters of all those classes.
    has_several_classes = np.bincount(np.unique(np.stack([groups, labels], 1), axis=0)[:, 0]) > 1
    merged_ids = np.arange(len(has_several_classes))
    for class_indices in indices_by_class:
        indices = class_indices[~has_several_classes[groups[class_indices]]]
        group_ids, group_indices, group_sizes = np.unique(groups[indices], return_inverse=True, return_counts=True)
        if len(group_ids) < 2:
            continue
        centroids = np.zeros((len(group_ids), descriptors.shape[1]))
        np.add.at(centroids, group_indices, descriptors[indices])
        centroids /= group_sizes[:, None]
        is_explicit_group = np.bincount(group_indices, is_explicit[indices]) > 0
        for partition in _partition_points(centroids, np.arange(len(group_ids))):
            representatives = _cluster_groups(centroids[partition], is_explicit_group[partition])
            merged_ids[group_ids[partition]] = group_ids[partition][representatives]
    return np.unique(merged_ids[groups], return_inverse=True)[1]


def _project_on_principal_axes(points: np.ndarray, axis_count: int) -> np.ndarray:
    centred = points - points.mean(0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -axis_count:]


def _find_duplicates(images: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """Returns for each image the index of an identical one, or else of a re-encoded copy, or else its own."""
    from scipy import spatial

    first_indices: dict[int, int] = {}
    duplicates = np.array([first_indices.setdefault(hash(image.tobytes()), i) for i, image in enumerate(images)])
    distinct_indices = np.array(list(first_indices.values()))
    points = descriptors[distinct_indices]
    if len(points) > _MAX_FULL_SEARCH_IMAGES:
        points = _project_on_principal_axes(points, _SEARCH_COMPONENT_COUNT)
    # Only the nearest neighbour is linked, so that the frames of a slow video do not form one chain.
    neighbours = spatial.KDTree(points).query(points, [2], distance_upper_bound=_MAX_DUPLICATE_DISTANCE)[1][:, 0]
    has_neighbour = neighbours < len(points)
    for index, other in zip(distinct_indices[has_neighbour], distinct_indices[neighbours[has_neighbour]], strict=True):
        pair = images[[index, other]]
        first, second = _descriptors.standardise_images(pair)
        is_correlated = first @ second > _MIN_DUPLICATE_CORRELATION
        if is_correlated and np.ptp(pair.mean(3), axis=0).max() < _MAX_DUPLICATE_PIXEL_DIFFERENCE:
            duplicates[index] = other
    return duplicates


def _log_label_conflicts(duplicates: np.ndarray, labels: np.ndarray, entries: Sequence[Entry[str]]) -> None:
    conflicting_indices = np.flatnonzero(labels != labels[duplicates])
    pairs = sorted({tuple(sorted((index, duplicates[index]))) for index in conflicting_indices})
    if pairs:
        first, second = (entries[int(index)] for index in pairs[0])
        _log.warning(
            "Note: one image is in two classes: %s is %r, and %s is %r.%s",
            *(first.file, first.label, second.file, second.label),
            f" So are {len(pairs) - 1:,} more." if len(pairs) > 1 else "",
        )


def _merge_duplicate_groups(groups: np.ndarray, duplicates: np.ndarray) -> np.ndarray:
    """Returns consecutive group ids in which each image's group is merged with that of its duplicate."""
    from scipy import sparse

    groups = np.unique(groups, return_inverse=True)[1]
    edges = sparse.coo_array((np.ones(len(groups)), (groups, groups[duplicates])), shape=(groups.max() + 1,) * 2)
    return sparse.csgraph.connected_components(edges, directed=False)[1][groups]


def _partition_points(points: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Halves `indices` along the principal axis of their `points` until no part exceeds `_MAX_CLUSTERED_GROUPS`."""
    if len(indices) <= _MAX_CLUSTERED_GROUPS:
        return [indices]
    order = np.argsort(_project_on_principal_axes(points[indices], 1)[:, 0])
    return [part for half in np.array_split(indices[order], 2) for part in _partition_points(points, half)]


def _cluster_groups(centroids: np.ndarray, is_explicit: np.ndarray) -> np.ndarray:
    """Returns for each group the index of its cluster's representative. At least two clusters remain.

    It uses average linkage, since single linkage would chain a video's frames into one cluster.
    """
    from scipy.cluster import hierarchy
    from scipy.spatial import distance

    squared_norms = np.square(centroids).sum(1) + _EXPLICIT_GROUP_PENALTY * is_explicit
    squared_distances = squared_norms[:, None] + squared_norms - 2 * centroids @ centroids.T
    distances = np.sqrt(np.maximum(distance.squareform(squared_distances, checks=False), 0))
    diameter = np.quantile(distances[:: len(distances) // _MAX_QUANTILE_SAMPLES + 1], _DIAMETER_QUANTILE)
    max_distance = min(_MAX_MERGE_DISTANCE, _MAX_DIAMETER_FRACTION * diameter)

    clusters = {index: [index] for index in range(len(centroids))}
    for step, (first, second, merge_distance, _) in enumerate(hierarchy.linkage(distances, "average")):
        if merge_distance > max_distance or len(clusters) == 2:
            break
        clusters[len(centroids) + step] = clusters.pop(int(first)) + clusters.pop(int(second))
    representatives = np.empty(len(centroids), int)
    for members in clusters.values():
        representatives[members] = members[0]
    return representatives
