"""Reduces the views of a run to one row per physical sign: its position, and the vote on its class and value."""

from typing import NamedTuple

import numpy as np

from mlf_kelm_jax.mapping import _segments, triangulation
from mlf_kelm_jax.mapping._search import CANDIDATE_COUNT, CROPS_PER_SIGN
from mlf_kelm_jax.mapping._tables import Sightings
from mlf_kelm_jax.mapping._views import Views
from mlf_kelm_jax.recognizer._confidence import MAX_UNKNOWN_CONFIDENCE

# A class or a value with a lower fraction of the vote is disputed: the sign is then unknown, or has no value.
_MIN_AGREEMENT = 2 / 3
# A view of a plate may miss the sign above it, so a vote for no parent has this relative weight.
_NO_PARENT_WEIGHT = 0.25


class Inventory(NamedTuple):
    """The m signs of a survey.

    Attributes:
      locations: a plate has that of its sign.
      labels: (m, CANDIDATE_COUNT) the best classes, padded with -1.
      probabilities: (m, CANDIDATE_COUNT) their mean probabilities.
      unknown: (m,) whether the best class cannot be trusted.
      values: (m,) the number on each sign, or NaN.
      parents: (m,) for a plate the index of its sign, and otherwise -1.
      view_counts: (m,) the number of boxes.
      times: (m, 2) the first and last sighting, in seconds since 1970, or NaN.
      has_time_zone: (m,) whether those are known in UTC.
      crop_counts: (m,) the number of crops.
    """

    locations: triangulation.Locations
    labels: np.ndarray
    probabilities: np.ndarray
    unknown: np.ndarray
    values: np.ndarray
    parents: np.ndarray
    view_counts: np.ndarray
    times: np.ndarray
    has_time_zone: np.ndarray
    crop_counts: np.ndarray


def build_inventory(
    views: Views, view_signs: np.ndarray, sightings: Sightings
) -> tuple[Inventory, dict[int, tuple[int, int]]]:
    """Returns the signs, and the sign index and first crop rank of each sighting whose crops are kept."""
    locations = triangulation.triangulate_signs(views.poses, views.rays, view_signs)

    # From here on, the rows are the sightings that have a view. Large, complete boxes have the highest weight.
    sighting_indices, first_views, rows = np.unique(views.identities.tracks, return_index=True, return_inverse=True)
    signs = view_signs[first_views]
    signs_by_sighting = np.full(len(sightings.scores) + 1, -1)  # The last item serves the parent index -1.
    signs_by_sighting[sighting_indices] = signs
    sightings = _segments.take_rows(sightings, sighting_indices)
    weights = np.maximum(sightings.scores, 1e-6) * np.bincount(rows, views.rays.box_errors**-2)

    labels, probabilities, unknown = _vote_on_classes(sightings, signs, weights)
    has_value = np.isfinite(sightings.values) & (sightings.labels[:, 0] == labels[signs, 0]) & ~sightings.unknown
    values, agreements = _elect(np.where(has_value, sightings.values, -1), signs, weights * has_value)
    values = np.where((agreements >= _MIN_AGREEMENT) & ~unknown, values, np.nan)
    parents = _vote_on_parents(signs_by_sighting[sightings.parents], signs, weights)
    locations = _segments.take_rows(locations, np.where(parents < 0, np.arange(len(parents)), parents))

    times = np.full((len(labels), 2), np.nan)
    np.fmin.at(times[:, 0], view_signs, views.times)
    np.fmax.at(times[:, 1], view_signs, views.times)
    has_time_zone = np.bincount(view_signs, ~views.has_time_zone) == 0

    order = np.lexsort((-weights, signs))
    crop_ranks = np.cumsum(sightings.crop_counts[order]) - sightings.crop_counts[order]
    crop_ranks -= crop_ranks[np.searchsorted(signs[order], signs[order])]
    kept = np.column_stack([sighting_indices[order], signs[order], crop_ranks])[crop_ranks < CROPS_PER_SIGN]
    crop_counts = np.minimum(np.bincount(signs, sightings.crop_counts), CROPS_PER_SIGN).astype(int)
    columns = values, parents, np.bincount(view_signs), times, has_time_zone, crop_counts
    inventory = Inventory(locations, labels, probabilities, unknown, *columns)
    return inventory, {sighting: (sign, rank) for sighting, sign, rank in kept.tolist()}


def _vote_on_classes(
    sightings: Sightings, signs: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sightings first vote on the unknown flag, and those of the majority then vote on the class."""
    unknown = _segments.average_groups(sightings.unknown, signs, weights) >= 0.5
    weights = weights * (sightings.unknown == unknown[signs])
    weights = weights / np.bincount(signs, weights)[signs]

    ballots = np.column_stack([signs.repeat(CANDIDATE_COUNT), sightings.labels.ravel()])
    candidates, ballot_indices = np.unique(ballots, axis=0, return_inverse=True)
    totals = np.bincount(ballot_indices, (weights[:, None] * sightings.probabilities).ravel())
    ranks = _segments.rank_rows(totals, candidates[:, 0])
    is_kept = ranks < CANDIDATE_COUNT
    cells = candidates[is_kept, 0], ranks[is_kept]
    labels, probabilities = np.full((len(unknown), CANDIDATE_COUNT), -1), np.zeros((len(unknown), CANDIDATE_COUNT))
    labels[cells], probabilities[cells] = candidates[is_kept, 1], totals[is_kept]

    unknown |= np.bincount(signs, weights * (sightings.labels[:, 0] == labels[signs, 0])) < _MIN_AGREEMENT
    scales = np.where(unknown, MAX_UNKNOWN_CONFIDENCE / np.maximum(probabilities[:, 0], MAX_UNKNOWN_CONFIDENCE), 1)
    return labels, probabilities * scales[:, None], unknown


def _vote_on_parents(parent_signs: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the sign above each plate, or -1. A parent is never a plate itself."""
    parents, _ = _elect(parent_signs, signs, weights * np.where(parent_signs < 0, _NO_PARENT_WEIGHT, 1))
    return np.where(parents[parents] >= 0, -1, parents)


def _elect(choices: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each sign's choice with the highest total weight, and that total's fraction, which is 0 without votes."""
    _, first_rows, indices = np.unique(np.column_stack([signs, choices]), True, True, axis=0)
    totals = np.bincount(indices, weights)
    winners = _segments.select_best_rows(totals, signs[first_rows])
    return choices[first_rows[winners]], totals[winners] / np.maximum(np.bincount(signs, weights), 1e-12)
