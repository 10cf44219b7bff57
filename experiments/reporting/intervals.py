"""Accuracies and paired differences with 95% confidence intervals, and their wording in the report."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import special

# A JSON object of measurements.
Results = dict[str, Any]

# The quantile at the upper end of a two-sided 95% interval.
_UPPER_QUANTILE = 0.975
# The standard normal distribution's value at that quantile.
_Z_SCORE = 1.959964


def estimate_accuracy(is_correct: np.ndarray, groups: np.ndarray | None = None) -> Results:
    """Returns the mean of the (n,) array `is_correct`, with its Wilson interval.

    Errors within one of the (n,) `groups` may be correlated, so the effective sample size is n divided by the design
    effect: the ratio of the clustered variance to the variance of independent samples.
    """
    sample_count, accuracy = len(is_correct), float(np.mean(is_correct))
    design_effect = 1.0
    if groups is not None:
        # A few errors say little about the design effect, so both variances include one extra group that is all wrong.
        group_size = sample_count / len(np.unique(groups))
        clustered_variance = _compute_clustered_variance(is_correct, groups) * sample_count**2 + group_size**2
        independent_variance = sample_count * accuracy * (1 - accuracy) + group_size
        design_effect = max(1.0, clustered_variance / independent_variance)
    correction = _Z_SCORE**2 * design_effect / sample_count
    centre = (accuracy + correction / 2) / (1 + correction)
    half_width = np.sqrt(accuracy * (1 - accuracy) * correction + correction**2 / 4) / (1 + correction)
    return {
        "accuracy": accuracy,
        "low": float(np.clip(centre - half_width, 0, accuracy)),
        "high": float(np.clip(centre + half_width, accuracy, 1)),
        "n": sample_count,
        "design_effect": design_effect,
    }


def estimate_difference(is_correct: np.ndarray, baseline_is_correct: np.ndarray, labels: np.ndarray) -> Results:
    """Returns the paired difference between two classifiers' accuracies on the same images, with its t interval.

    Each class in `labels` is one cluster. All frames of a physical sign have one class, so this accounts for repeated
    signs without knowing the tracks. The degrees of freedom are the effective number of classes minus one, and the
    variance includes one extra disagreement.
    """
    differences = np.asarray(is_correct, float) - np.asarray(baseline_is_correct, float)
    _, class_counts = np.unique(labels, return_counts=True)
    degrees_of_freedom = 1 / np.sum((class_counts / len(labels)) ** 2) - 1
    variance = _compute_clustered_variance(differences, labels) + 1 / len(differences) ** 2
    mean = float(differences.mean())
    if not degrees_of_freedom:
        return {"difference": mean, "low": -1.0, "high": 1.0}
    half_width = float(special.stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * variance**0.5)
    return {"difference": mean, "low": max(mean - half_width, -1.0), "high": min(mean + half_width, 1.0)}


def format_accuracy(accuracy: Results) -> str:
    """Formats a result of `estimate_accuracy` in percent, as "97.93 (97.67 to 98.16)"."""
    return f"{100 * accuracy['accuracy']:.2f} ({100 * accuracy['low']:.2f} to {100 * accuracy['high']:.2f})"


def format_difference(difference: Results) -> str:
    """Formats a result of `estimate_difference` in percentage points, as "+0.50 (-0.10 to +1.10)"."""
    return f"{100 * difference['difference']:+.2f} ({100 * difference['low']:+.2f} to {100 * difference['high']:+.2f})"


def assess_all_positive(differences: Iterable[Results]) -> str:
    """Returns the conclusion on the claim that all `differences` are positive."""
    differences = list(differences)
    if all(difference["low"] > 0 for difference in differences):
        return "Holds"
    if all(difference["difference"] > 0 for difference in differences):
        return "Same direction, within noise"
    return "Does not hold" if any(difference["high"] < 0 for difference in differences) else "Not shown"


def assess_published_difference(difference: Results, published: float) -> str:
    """Returns the conclusion on the claim that `difference` equals the positive value `published`."""
    if difference["high"] < published:
        return "Does not hold: it is smaller"
    if difference["low"] > published:
        return "Does not hold: it is larger"
    return "Holds" if difference["low"] > 0 else "Not shown"


def assess_published_accuracy(accuracy: Results, published: float) -> str:
    """Returns the conclusion on the claim that `accuracy` is at least `published`."""
    if accuracy["accuracy"] >= published:
        return "Holds"
    return "Lower, within noise" if accuracy["high"] >= published else "Does not hold"


def assess_condition(condition: bool) -> str:
    """Returns the conclusion on a claim that needs no interval."""
    return "Holds" if condition else "Does not hold"


def compute_error_bars(accuracies: Sequence[Results]) -> list[list[float]]:
    """Returns the (2, n) distances to the intervals' ends in percentage points, as Matplotlib's `errorbar` takes."""
    return [[100 * abs(result[end] - result["accuracy"]) for result in accuracies] for end in ("low", "high")]


def _compute_clustered_variance(values: np.ndarray, groups: np.ndarray) -> float:
    """Returns the cluster-robust variance of the mean of `values`."""
    _, group_indices = np.unique(groups, return_inverse=True)
    residual_sums = np.bincount(group_indices, values - np.mean(values))
    group_count = len(residual_sums)
    return float(np.sum(residual_sums**2) * group_count / max(group_count - 1, 1) / len(values) ** 2)
