import numpy as np
import pytest

from mlf_kelm_jax import evaluation
from mlf_kelm_jax.errors import InputError


def test_match_reads_integers_as_labels():
    assert evaluation.match(["a", "b", "c"], ["00002", "0"]).tolist() == [2, 0]


def test_match_prefers_numeric_class_names():
    assert evaluation.match(["2", "0", "c"], ["00002", "0"]).tolist() == [0, 1]


def test_match_integer_missing_from_model_with_numeric_names():
    with pytest.raises(InputError, match="no class named '1'"):
        evaluation.match(["30", "50", "c"], ["1"])


def test_summarise_precision_recall_and_confusion():
    actual = evaluation.summarise("abc", np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]))
    assert [(row["precision"], row["recall"]) for row in actual["classes"]] == [(1, 2 / 3), (0.5, 1), (None, None)]
    assert actual["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]


def test_summarise_without_images():
    with pytest.raises(InputError, match="labels is empty"):
        evaluation.summarise("abc", np.zeros(0, int), np.zeros(0, int))
