"""States and estimators that release 0.6.0 fitted on synthetic data and pickled must keep their outputs."""

import pickle

import numpy as np
import pytest

from helpers.saved_models import DIRECTORY
from mlf_kelm_jax import elm, kelm, kernels

RECORDED = dict(np.load(DIRECTORY / "pickle_outputs.npz"))
QUERIES = RECORDED["queries"]


def load_pickle(name):
    return pickle.loads((DIRECTORY / f"{name}_0.6.0.pickle").read_bytes())


@pytest.mark.parametrize("kernel_name", ["rbf", "cauchy", "laplace", "matern_32", "matern_52"])
def test_kelm_state_keeps_scores_and_kernel(kernel_name):
    state = load_pickle("kelm_states")[kernel_name]
    assert state.kernel == kernels.BY_NAME[kernel_name]
    np.testing.assert_allclose(kelm.scores(state, QUERIES), RECORDED[f"kelm_{kernel_name}"], atol=1e-5)


def test_kelm_state_converts_to_arrays():
    state = kelm.from_arrays(kelm.to_arrays(load_pickle("kelm_states")["rbf"]))
    np.testing.assert_allclose(kelm.scores(state, QUERIES), RECORDED["kelm_rbf"], atol=1e-5)


def test_elm_state_keeps_scores():
    np.testing.assert_allclose(elm.scores(load_pickle("elm_state"), QUERIES), RECORDED["elm"], atol=1e-5)


# scikit-learn warns about a pickle from any other version of itself.
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_classifier_keeps_scores_and_labels():
    classifier = load_pickle("classifier")
    np.testing.assert_allclose(classifier.decision_function(QUERIES), RECORDED["classifier"], atol=1e-5)
    np.testing.assert_array_equal(classifier.predict(QUERIES), RECORDED["labels"])


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_regressor_with_laplace_kernel_keeps_predictions():
    np.testing.assert_allclose(load_pickle("regressor").predict(QUERIES), RECORDED["regressor"], atol=1e-5)
