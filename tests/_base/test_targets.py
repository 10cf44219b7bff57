import jax
import numpy as np
import pytest

from mlf_kelm_jax._base import targets
from mlf_kelm_jax.errors import InputError

ONE_HOT = np.eye(3, dtype=np.float32)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (ONE_HOT, False),
        (2 * ONE_HOT - 1, False),
        (np.vstack([2 * ONE_HOT - 1, np.zeros((1, 3), np.float32)]), False),
        (np.float32([[0.2, 0.8], [0.5, 0.5], [0, 0], [0.9, 0.1]]), False),
        (np.float32([[1, 1], [0, 1], [1, 0]]), True),
        (np.float32([[0.2, 3], [0.5, 1], [0.7, 2]]), True),
        (np.ones((3, 1), np.float32), True),
    ],
    ids=["one-hot", "signs", "zero row", "probabilities", "multi-label", "real", "one column"],
)
def test_is_regression_target(values, expected):
    assert targets.is_regression_target(values) == expected
    assert jax.jit(targets.is_regression_target)(values) == expected


def test_encode_targets_pads_to_class_count():
    np.testing.assert_array_equal(targets.encode_targets([1, 0], classes=3), ONE_HOT[[1, 0]])


@pytest.mark.parametrize("label", [-1, 50_000])
def test_encode_targets_rejects_implausible_label(label):
    with pytest.raises(InputError, match=f"one is {label}"):
        targets.encode_targets([0, label])


def test_select_best_class_marks_non_finite_row():
    assert targets.select_best_class(np.float32([[0, 1], [np.nan, 1]])).tolist() == [1, -1]
