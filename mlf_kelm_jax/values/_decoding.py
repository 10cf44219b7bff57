"""Decodes the network's columns to a number, with its probability under CTC."""

import itertools
import re

import numpy as np

from mlf_kelm_jax.values._network import ALPHABET

# The numbers that the reader is trained on: positive, with up to four digits or up to two decimal places.
_NUMBER = re.compile(r"[1-9]\d{0,3}|(?:[1-9]\d?|0(?=\.0?[1-9]))\.\d\d?")


def decode_numbers(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (n,) numbers in (n, columns, tokens) `probabilities`, or NaN, and the (n,) probability of each."""
    values, confidences = np.full(len(probabilities), np.nan), np.zeros(len(probabilities))
    for index, best_path in enumerate(probabilities.argmax(2).tolist()):
        tokens = [token for token, _ in itertools.groupby(best_path) if token]
        text = "".join(ALPHABET[token] for token in tokens)
        if _NUMBER.fullmatch(text):
            values[index] = float(text)
            confidences[index] = compute_sequence_probability(probabilities[index].tolist(), tokens)
    return values, confidences


def compute_sequence_probability(columns: list[list[float]], tokens: list[int]) -> float:
    """Returns the total probability of all the alignments of `tokens` with `columns`, by CTC's forward algorithm."""
    # The probability of having emitted i tokens, for an alignment that ends in a blank and one that ends in a token.
    after_blank, after_token = [1.0] + [0.0] * len(tokens), [0.0] * (len(tokens) + 1)
    for column in columns:
        for count in range(len(tokens), 0, -1):
            token = tokens[count - 1]
            # A repeated token needs a blank before it.
            from_previous = 0.0 if count > 1 and token == tokens[count - 2] else after_token[count - 1]
            emitted = column[token] * (after_token[count] + after_blank[count - 1] + from_previous)
            after_blank[count], after_token[count] = column[0] * (after_blank[count] + after_token[count]), emitted
        after_blank[0] *= column[0]
    return min(after_blank[-1] + after_token[-1], 1.0)
