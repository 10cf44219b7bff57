"""The small models in tests/models, which earlier releases fitted on synthetic data, and their recorded outputs."""

from pathlib import Path

import numpy as np

from mlf_kelm_jax import recognizer

DIRECTORY = Path(__file__).parents[1] / "models"
RECORDED = dict(np.load(DIRECTORY / "synthetic_queries.npz"))
SIGN_AND_BLANK_IMAGES = np.concatenate([RECORDED["images"], np.zeros_like(RECORDED["images"])])


def get_model_path(format_version):
    return DIRECTORY / f"format_{format_version}.npz"


def load_model(format_version):
    return recognizer.load(get_model_path(format_version))


def assert_predictions_close(actual, expected):
    for name, expected_values in expected._asdict().items():
        np.testing.assert_allclose(getattr(actual, name), expected_values, atol=1e-4, err_msg=name)
