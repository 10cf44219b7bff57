import itertools

import numpy as np
import pytest

from mlf_kelm_jax.values import _decoding
from mlf_kelm_jax.values._network import ALPHABET


@pytest.mark.parametrize("tokens", [[1], [1, 2], [2, 2], [1, 2, 1]])
def test_sequence_probability_sums_all_alignments(tokens):
    columns = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    expected = sum(
        columns[range(5), path].prod()
        for path in itertools.product(range(3), repeat=5)
        if [token for token, _ in itertools.groupby(path) if token] == tokens
    )
    assert _decoding.compute_sequence_probability(columns.tolist(), tokens) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("path", "expected"),
    [("_330_", 30), ("10_0_", 100), ("3..5_", 3.5), ("2.50_", 2.5), ("0.5__", 0.5)]
    + [(path, np.nan) for path in ("_____", "0____", "05___", "3.___", ".5___", "1.2.3", "12345", "0.0__")],
)
def test_decode_numbers_accepts_only_well_formed_numbers(path, expected):
    probabilities = np.eye(len(ALPHABET))[[ALPHABET.index(character) for character in path]]
    np.testing.assert_equal(_decoding.decode_numbers(probabilities[None]), ([expected], [not np.isnan(expected)]))
