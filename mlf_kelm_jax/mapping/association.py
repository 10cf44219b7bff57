"""Decides which detections show the same physical sign, by geometry and appearance.

It is agglomerative clustering in rounds. In each, a k-d tree proposes neighbouring clusters, and disjoint pairs whose
log odds are positive merge. The first stage merges within a pass, where positions are consistent to centimetres. The
second allows each pass its own GPS offset.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial

from mlf_kelm_jax.mapping import _evidence, _segments, triangulation
from mlf_kelm_jax.mapping.cameras import Rays
from mlf_kelm_jax.mapping.trajectories import Poses

__all__ = ["Identities", "associate_views"]

_NEIGHBOUR_COUNT = 8
_MAX_REASSIGNED_VIEW_COUNT = 4
# The k-d tree has the position, three dimensions of the descriptor and, within a pass, the odometer. These scale them
# to metres.
_MAX_NEIGHBOUR_METRES = 60.0
_DESCRIPTOR_METRES = 30.0
_ODOMETER_SCALE = 0.3
# The constant in the log odds that two clusters are one sign. A higher one merges more.
_LOG_ODDS_BIAS = 7.0
# A pair merges only if neither of its clusters has another with log odds that are higher by more than this.
_MAX_LOG_ODDS_DEFICIT = 1.0
# Beyond this, a vaguer position does not lower the log odds, so that a distant view joins its sign.
_MAX_LOG_DETERMINANT = 8.0
# The log odds rise by this much per unit of the descriptors' cosine similarity, and are unchanged at the neutral one.
_SIMILARITY_WEIGHT = 14.0
_NEUTRAL_SIMILARITY = 0.7
# Subtracted if the clusters have different labels, neither of which is unknown.
_LABEL_CONFLICT_PENALTY = 6.0
# Clusters whose viewing directions have a lower cosine cannot show the same face of a sign.
_MIN_DIRECTION_COSINE = -0.3
# Between passes, the standard deviation of the camera's height in metres, and the relative one of the measured size.
_CAMERA_HEIGHT_ERROR = 1.0
_PASS_SIZE_ERROR = 0.2
# Pairs are scored in chunks of this many, which bounds the memory.
_PAIR_CHUNK_SIZE = 16_384


class Identities(NamedTuple):
    """What identifies each of n detections, apart from its geometry.

    Attributes:
      frames: (n,) a non-negative index of its image. Two detections in one image are never one sign.
      tracks: (n,) any integers. Detections that share one, as in a video's track, are known to be one sign.
      descriptors: (n, d) appearance features, which are compared by cosine similarity.
      labels: (n,) an integer for its class and value, or -1 if that is unknown.
    """

    frames: np.ndarray
    tracks: np.ndarray
    descriptors: np.ndarray
    labels: np.ndarray


class _Clusters(NamedTuple):
    """The attributes of m clusters. `frames` is a sparse (m, frame count) matrix, and directions point at the sign."""

    frames: sparse.csr_array
    descriptor_sums: np.ndarray
    direction_sums: np.ndarray
    labels: np.ndarray
    label_weights: np.ndarray
    odometers: np.ndarray


def associate_views(poses: Poses, rays: Rays, identities: Identities) -> np.ndarray:
    """Returns the (n,) index of the physical sign that each detection shows, from 0 in order of appearance.

    Time and memory are linear in n, but for the k-d tree's logarithm.
    """
    view_count = len(identities.frames)
    if not view_count:
        return np.empty(0, int)
    bearings = poses.headings + rays.azimuths
    views = _Clusters(
        frames=_segments.make_membership(identities.frames).T.tocsr(),
        descriptor_sums=normalise_rows(identities.descriptors),
        direction_sums=np.nan_to_num(np.column_stack([np.sin(bearings), np.cos(bearings)])),
        labels=identities.labels,
        label_weights=np.where(identities.labels >= 0, 1 / rays.box_errors, 0),
        odometers=poses.odometers,
    )

    view_evidence = _evidence.make_view_evidence(poses, rays)

    def merge_within_passes(groups: np.ndarray) -> np.ndarray:
        _, weights = triangulation.split_passes(poses.odometers, groups)
        evidence = _evidence.combine_evidence(view_evidence, groups, weights)
        return _agglomerate(evidence, _merge_clusters(views, groups), within_pass=True)[groups]

    track_indices = _segments.renumber_groups(identities.tracks)
    sign_indices = merge_within_passes(track_indices)
    # A few distant views can mix two neighbouring signs, and then fit neither. They choose again, now that the large
    # clusters are precise.
    is_small = np.bincount(sign_indices)[sign_indices] <= _MAX_REASSIGNED_VIEW_COUNT
    sign_indices = merge_within_passes(_segments.renumber_groups(np.where(is_small, -1 - track_indices, sign_indices)))

    _, view_weights = triangulation.split_passes(poses.odometers, sign_indices)
    states = triangulation.fit_passes(poses, rays, sign_indices, view_weights)
    states = _add_pass_errors(states, _segments.average_groups(poses.gps_errors, sign_indices))
    evidence = _evidence.convert_to_evidence(states)
    sign_indices = _agglomerate(evidence, _merge_clusters(views, sign_indices), within_pass=False)[sign_indices]
    first_views = np.unique(sign_indices, return_index=True)[1]
    return _segments.renumber_groups(first_views[sign_indices])


def _add_pass_errors(states: _evidence.Gaussians, gps_errors: np.ndarray) -> _evidence.Gaussians:
    """Returns `states` with the errors that all views of a pass share."""
    states = _evidence.move_origins(states, _evidence.compute_positions(states)[0])
    errors = np.column_stack(np.broadcast_arrays(gps_errors, gps_errors, _CAMERA_HEIGHT_ERROR, _PASS_SIZE_ERROR))
    variances = (errors * states.means[:, _evidence.INVERSE_SIZE, None]) ** 2
    return states._replace(covariances=states.covariances + variances[:, :, None] * np.eye(4)[None])


def _agglomerate(evidence: _evidence.Evidence, clusters: _Clusters, *, within_pass: bool) -> np.ndarray:
    """Merges until no pair has positive log odds, and returns the (m,) final index of each of the m clusters."""
    final_indices = np.arange(len(clusters.labels))
    is_active = np.ones(len(final_indices), bool)
    while is_active.any():
        states = _evidence.solve_for_comparison(evidence)
        clusters_with_unit_vectors = clusters._replace(
            descriptor_sums=normalise_rows(clusters.descriptor_sums),
            direction_sums=normalise_rows(clusters.direction_sums),
        )
        pairs = _propose_pairs(states, clusters_with_unit_vectors, is_active, within_pass)
        chunks = np.array_split(pairs, len(pairs) // _PAIR_CHUNK_SIZE + 1)
        log_odds = np.concatenate([_score_pairs(states, clusters_with_unit_vectors, chunk) for chunk in chunks])
        pairs, log_odds = pairs[log_odds > 0], log_odds[log_odds > 0]

        groups = _match_greedily(pairs, log_odds, len(is_active))
        is_active = np.bincount(groups[pairs.ravel()], minlength=groups.max() + 1) > 0
        evidence = _evidence.combine_evidence(evidence, groups, np.ones(len(groups)))
        clusters = _merge_clusters(clusters, groups)
        final_indices = groups[final_indices]
    return final_indices


def _propose_pairs(
    states: _evidence.Gaussians, clusters: _Clusters, is_active: np.ndarray, within_pass: bool
) -> np.ndarray:
    """Returns the distinct (p, 2) pairs of each active cluster with its nearest neighbours."""
    columns = [_evidence.compute_positions(states)[0], _DESCRIPTOR_METRES * clusters.descriptor_sums[:, :3]]
    if within_pass:
        columns.append(_ODOMETER_SCALE * clusters.odometers)
    keys, cluster_count = np.column_stack(columns), len(is_active)
    _, neighbours = spatial.KDTree(keys, balanced_tree=False).query(
        keys[is_active], _NEIGHBOUR_COUNT + 1, distance_upper_bound=_MAX_NEIGHBOUR_METRES
    )
    first, second = np.flatnonzero(is_active).repeat(_NEIGHBOUR_COUNT + 1), neighbours.ravel()
    is_valid = (first != second) & (second < cluster_count)
    pair_keys = np.minimum(first, second) * cluster_count + np.maximum(first, second)
    pairs = np.column_stack(np.divmod(np.unique(pair_keys[is_valid]), cluster_count))
    return pairs[np.ptp(clusters.odometers[pairs], axis=1) <= _evidence.MAX_PASS_GAP] if within_pass else pairs


def _score_pairs(states: _evidence.Gaussians, clusters: _Clusters, pairs: np.ndarray) -> np.ndarray:
    """Returns the (p,) log odds that the two clusters of each pair are one sign. Their vectors have unit length."""
    first, second = (_segments.take_rows(clusters, indices) for indices in pairs.T)
    squared_distances, log_determinants = _evidence.compare_states(
        *(_segments.take_rows(states, indices) for indices in pairs.T)
    )
    similarities = np.vecdot(first.descriptor_sums, second.descriptor_sums)
    has_label_conflict = (first.labels != second.labels) & (first.labels >= 0) & (second.labels >= 0)
    log_odds = (
        _LOG_ODDS_BIAS
        - (squared_distances + np.minimum(log_determinants, _MAX_LOG_DETERMINANT)) / 2
        + _SIMILARITY_WEIGHT * (similarities - _NEUTRAL_SIMILARITY)
        - _LABEL_CONFLICT_PENALTY * has_label_conflict
    )
    shares_frame = first.frames.multiply(second.frames).sum(1) > 0
    is_opposed = np.vecdot(first.direction_sums, second.direction_sums) < _MIN_DIRECTION_COSINE
    return np.where(shares_frame | is_opposed, -np.inf, log_odds)


def _match_greedily(pairs: np.ndarray, log_odds: np.ndarray, cluster_count: int) -> np.ndarray:
    """Returns group indices that join disjoint `pairs`, best first.

    A cluster whose best partner is taken does not settle for a clearly worse one, but waits for the next round.
    """
    best_log_odds = np.zeros(cluster_count)
    np.maximum.at(best_log_odds, pairs.ravel(), log_odds.repeat(2))
    order = np.argsort(-log_odds, kind="stable")
    pairs = pairs[order[(best_log_odds[pairs].max(1) - log_odds)[order] <= _MAX_LOG_ODDS_DEFICIT]]
    representatives = list(range(cluster_count))
    is_taken = [False] * cluster_count
    for first, second in zip(*pairs.T.tolist(), strict=True):
        if not (is_taken[first] or is_taken[second]):
            is_taken[first] = is_taken[second] = True
            representatives[second] = first
    return _segments.renumber_groups(np.array(representatives))


def _merge_clusters(clusters: _Clusters, groups: np.ndarray) -> _Clusters:
    membership = _segments.make_membership(groups)
    best_rows = _segments.select_best_rows(clusters.label_weights, groups)
    return _Clusters(
        frames=membership @ clusters.frames,
        descriptor_sums=membership @ clusters.descriptor_sums,
        direction_sums=membership @ clusters.direction_sums,
        labels=clusters.labels[best_rows],
        label_weights=clusters.label_weights[best_rows],
        odometers=_segments.average_groups(clusters.odometers, groups),
    )


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Returns the (n, d) `vectors` with unit length, in float32. A zero row stays zero."""
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
