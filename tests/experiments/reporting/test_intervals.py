import numpy as np
import pytest
from scipy import stats

from experiments.reporting import intervals

# Ten classes of 100 images.
LABELS = np.arange(1000) // 100
ALL_CORRECT = np.ones(1000, bool)
WRONG_IN_EVERY_CLASS = np.arange(1000) % 10 > 0


@pytest.mark.parametrize("correct_count", [0, 37, 99, 100])
def test_estimate_accuracy_matches_wilson_interval(correct_count):
    actual = intervals.estimate_accuracy(np.arange(100) < correct_count, np.arange(100))
    expected = stats.binomtest(correct_count, 100).proportion_ci(method="wilson")
    assert (actual["low"], actual["high"]) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("correct_count", [150, 200])
def test_estimate_accuracy_repeated_images_do_not_narrow_interval(correct_count):
    is_correct, groups = np.arange(200) < correct_count, np.arange(200)
    expected = intervals.estimate_accuracy(is_correct, groups)
    actual = intervals.estimate_accuracy(is_correct.repeat(30), groups.repeat(30))
    assert actual["low"] == pytest.approx(expected["low"])


def test_estimate_difference_single_class_has_widest_interval():
    actual = intervals.estimate_difference(ALL_CORRECT, WRONG_IN_EVERY_CLASS, np.zeros(1000, int))
    assert actual == {"difference": pytest.approx(0.1), "low": -1, "high": 1}


def test_assess_all_positive_gain_in_every_class():
    difference = intervals.estimate_difference(ALL_CORRECT, WRONG_IN_EVERY_CLASS, LABELS)
    assert intervals.assess_all_positive([difference]) == "Holds"


def test_assess_all_positive_gain_in_one_class():
    difference = intervals.estimate_difference(ALL_CORRECT, LABELS > 0, LABELS)
    assert intervals.assess_all_positive([difference]) == "Same direction, within noise"


def test_assess_all_positive_one_significant_loss():
    gain = intervals.estimate_difference(ALL_CORRECT, WRONG_IN_EVERY_CLASS, LABELS)
    loss = intervals.estimate_difference(WRONG_IN_EVERY_CLASS, ALL_CORRECT, LABELS)
    assert intervals.assess_all_positive([gain, loss]) == "Does not hold"


@pytest.mark.parametrize(
    ("published", "expected"),
    [(0.005, "Does not hold: it is larger"), (0.02, "Holds"), (0.04, "Does not hold: it is smaller")],
)
def test_assess_published_difference(published, expected):
    assert intervals.assess_published_difference({"low": 0.01, "high": 0.03}, published) == expected


@pytest.mark.parametrize(
    ("published", "expected"), [(0.9, "Holds"), (0.92, "Lower, within noise"), (0.96, "Does not hold")]
)
def test_assess_published_accuracy(published, expected):
    assert intervals.assess_published_accuracy({"accuracy": 0.9, "high": 0.95}, published) == expected
