import numpy as np

from helpers.fitting import NETWORK, make_clustered_features
from mlf_kelm_jax import features, fitting
from mlf_kelm_jax.fitting import _features, _sampling
from mlf_kelm_jax.fitting._options import ProjectionKind


def test_fit_training_features_ignores_validation_labels(variables, dataset, validation_mask):
    def fit_projection(labels):
        split, samples = dataset.train._replace(labels=labels), _sampling.make_sample_index(labels)
        return _features.fit_training_features(
            NETWORK, variables, split, samples, fitting.Recipe(), ProjectionKind.LDA, validation_mask
        ).projection

    labels = dataset.train.labels
    np.testing.assert_array_equal(fit_projection(np.where(validation_mask, 0, labels)), fit_projection(labels))


def test_training_features_round_trips_through_arrays():
    scaler = features.Scaler(np.zeros(2), np.ones(2))
    expected = make_clustered_features()[0]._replace(scaler=scaler, projection=np.eye(2))
    actual = _features.TrainingFeatures.from_arrays(expected.to_arrays(), expected.samples)
    np.testing.assert_equal(actual, expected)


def test_one_hot_gives_zero_targets_for_no_class():
    assert _features.one_hot(np.array([1, -1]), 2).tolist() == [[0, 1], [0, 0]]
