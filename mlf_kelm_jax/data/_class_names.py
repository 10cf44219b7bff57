"""Matches class names as users type them, ignoring letter case, spacing, hyphens and leading zeros."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mlf_kelm_jax.errors import InputError

# The label under which `detect` exports the signs that it flags as unknown, until someone names them.
UNNAMED = "_unknown"

_INTEGER = re.compile(r"(-?)0*([0-9]+)(?:[.,]0{1,2})?")
# Dashes, the full-width characters of East Asian keyboards, and invisible characters.
_CONFUSABLES = {
    **dict.fromkeys((*range(0x2010, 0x2015), 0x2212), "-"),
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys((0, 0xAD, 0x200B, 0x200E, 0x200F, 0xFEFF), ""),
}
_TRAILING_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
# A hyphen between words. One that follows a space and touches a digit is a minus sign.
_HYPHEN = re.compile(r"(?<=\w)-+ ?(?=\w)|(?<=\w) -+ (?=\w)|(?<=\w) -+(?=[^\W\d])")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
# Zeros after a decimal point count: 1.01 is not 1.1.
_LEADING_ZEROS = re.compile(r"(?:(?<![\d.])|(?<=[^\W\d]\.))0+(?=\d)")
# A space between two numbers counts: "3 5" is not 35.
_INSIGNIFICANT_SPACE = re.compile(r"(?<![\d.,]) | (?![\d.,])")


@functools.lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Returns a key that is equal for all spellings of one class name."""
    name = _TRAILING_FULL_STOP.sub("", _fold_case_and_spacing(name.translate(_CONFUSABLES)))
    name = _DECIMAL_COMMA.sub(".", _HYPHEN.sub(" ", name))
    return _INSIGNIFICANT_SPACE.sub("", _LEADING_ZEROS.sub("", name))


def encode_names(names: Sequence[str], known: Sequence[str] = ()) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the `known` class names, then the new ones in natural order (2 before 10), and each name's label."""
    class_names = list(known)
    labels_by_key = defaultdict(list)
    for label, name in enumerate(known):
        labels_by_key[normalise_name(name)].append(label)
    labels_by_name = {}
    for name in sorted(set(names), key=get_natural_sort_key):
        candidate_labels = labels_by_key[normalise_name(name)]
        if not candidate_labels:
            candidate_labels.append(len(class_names))
            class_names.append(unicodedata.normalize("NFC", name))
        labels_by_name[name] = _select_closest_label(name, candidate_labels, class_names)
    return tuple(class_names), np.array([labels_by_name[name] for name in names], np.int32)


def format_examples(names: Sequence[str], max_count: int = 4) -> str:
    """Returns the first `max_count` of `names` and the number of the rest, for a message."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def _fold_case_and_spacing(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()
    match = _INTEGER.fullmatch(name)
    return match[1] + match[2] if match else name


def _select_closest_label(name: str, labels: list[int], class_names: Sequence[str]) -> int:
    """Chooses among a model's classes that share a key, such as A01 and A1, by ever stricter comparisons."""
    for get_key in normalise_name, _fold_case_and_spacing, str:
        matches = [label for label in labels if get_key(class_names[label]) == get_key(name)]
        if len(matches) == 1:
            return matches[0]
    candidates = " or ".join(repr(class_names[label]) for label in labels)
    raise InputError(f"The name {name!r} could mean the class {candidates}. Spell it as one of them.")


def get_natural_sort_key(name: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), _fold_case_and_spacing(name)), name
