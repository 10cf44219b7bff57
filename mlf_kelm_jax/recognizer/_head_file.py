"""A head file: a model file that refers to the pretrained model's CNN and projection instead of copying them.

Its header has the key "base", with a fingerprint of those arrays. Its centres and coefficients are rounded to float16.
"""

from pathlib import Path
from typing import Any

import numpy as np

from mlf_kelm_jax._io import npz
from mlf_kelm_jax.errors import InputError

BASE_KEY = "base"
_SHARED_PREFIXES = ("variables/", "projection")
_ROUNDED_KEYS = ("classifier/centres", "classifier/alpha")
# `restore_arrays` derives these from the rounded arrays.
_DERIVED_KEYS = ("classifier/norms", "classifier/alpha_low")


def strip_arrays(arrays: npz.Arrays, header: dict[str, Any], base_path: Path) -> tuple[npz.Arrays, dict[str, Any]]:
    """Converts the content of a model file to that of a head file on the model at `base_path`."""
    column_count = arrays["projection"].shape[1] if "projection" in arrays else 0
    fingerprint = _compute_fingerprint(_select_shared_arrays(arrays, column_count))
    if fingerprint != _compute_fingerprint(_select_shared_arrays(npz.load_arrays(base_path)[0], column_count)):
        raise InputError(f"The model's CNN or projection differs from that of {base_path}.")
    head_arrays = {
        key: np.asarray(array, np.float16) if key in _ROUNDED_KEYS else array
        for key, array in arrays.items()
        if not key.startswith(_SHARED_PREFIXES + _DERIVED_KEYS)
    }
    return head_arrays, header | {BASE_KEY: {"fingerprint": fingerprint, "projection_columns": column_count}}


def restore_arrays(arrays: npz.Arrays, header: dict[str, Any], path: Path, base_path: Path) -> npz.Arrays:
    """Returns the arrays of the complete model for the head file at `path`. Raises `KeyError` if it is incomplete."""
    shared_arrays = _select_shared_arrays(npz.load_arrays(base_path)[0], header[BASE_KEY]["projection_columns"])
    if _compute_fingerprint(shared_arrays) != header[BASE_KEY]["fingerprint"]:
        raise InputError(
            f"{path} was fitted on another CNN than that of {base_path}. Reinstall mlf-kelm-jax or, if you replaced "
            "that model, rebuild the countries with python -m experiments.countries."
        )
    centres, alpha = (arrays[key].astype(np.float32) for key in _ROUNDED_KEYS)
    restored_arrays = centres, alpha, np.square(centres).sum(1), np.zeros_like(alpha)
    return arrays | shared_arrays | dict(zip(_ROUNDED_KEYS + _DERIVED_KEYS, restored_arrays, strict=True))


def _select_shared_arrays(arrays: npz.Arrays, column_count: int) -> npz.Arrays:
    """Returns the variables and the last `column_count` columns of the projection."""
    shared_arrays = {key: np.asarray(array) for key, array in arrays.items() if key.startswith(_SHARED_PREFIXES)}
    if "projection" in shared_arrays:
        shared_arrays["projection"] = shared_arrays["projection"][:, -column_count:]
    return shared_arrays


def _compute_fingerprint(arrays: npz.Arrays) -> str:
    return npz.compute_fingerprint(*(value for item in sorted(arrays.items()) for value in item))
