import numpy as np
import pytest

from mlf_kelm_jax import fitting
from mlf_kelm_jax._base import device
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.errors import InputError, TooLargeError
from mlf_kelm_jax.fitting import _memory_estimate


@pytest.mark.parametrize(
    ("labels", "expected_message"),
    [
        ([1, 1], "at least two classes, got 1"),
        ([0, 1, -1], r"\[0, 1\].*from -1 to 1"),
        ([0, 2], r"\[0, 1\].*from 0 to 2"),
    ],
)
def test_validate_labels_error_names_values(labels, expected_message):
    with pytest.raises(InputError, match=expected_message):
        _memory_estimate.validate_labels(np.array(labels), 2)


def test_validate_fit_accounts_for_compact(monkeypatch):
    monkeypatch.setattr(device, "get_available_memory", lambda: 6 * 2**30)
    split = Split(None, np.arange(100_000) % 2, np.arange(100_000), None)
    _memory_estimate.validate_fit(fitting.Recipe(compact=True), split, 4480, 2)
    with pytest.raises(TooLargeError, match="100,000 images"):
        _memory_estimate.validate_fit(fitting.Recipe(), split, 4480, 2)
