import numpy as np
import pytest

from mlf_kelm_jax import metric
from mlf_kelm_jax.errors import InputError


def test_fit_finds_discriminant_among_correlated_features():
    rng = np.random.default_rng(0)
    labels, features = np.arange(600) % 2, rng.normal(size=(600, 10)) * 3
    features[:, 4] = features[:, 5] + 4 * labels
    projected = (features - features.mean(0)) @ metric.fit(features, labels + 7, principal=0, shrinkage=0.01)
    assert projected.shape == (600, 1)
    assert np.mean(projected**2) == pytest.approx(1, rel=1e-3)
    assert abs(np.corrcoef(projected[:, 0], labels)[0, 1]) > 0.99


def test_fit_keeps_leading_discriminant_with_its_variance_fraction():
    rng = np.random.default_rng(0)
    labels, features = np.arange(600) % 4, rng.normal(size=(600, 10))
    features[:, 0] += 20 * (labels // 2)
    features[:, 1] += 3 * (labels % 2)
    projected = features @ metric.fit(features, labels, principal=3, principal_share=0.6, most=1)
    assert projected.shape == (600, 4)
    assert projected[:, 0].var() == pytest.approx(0.4, rel=1e-3)
    assert abs(np.corrcoef(projected[:, 0], labels // 2)[0, 1]) > 0.99


@pytest.mark.parametrize(
    ("features", "labels", "expected_message"),
    [
        (np.eye(4), [0, 1], r"labels must have shape \(4,\)"),
        (np.eye(4), [1, 1, 1, 1], "at least two classes, got 1"),
        (np.ones((4, 4)), [0, 1, 0, 1], "all 4 rows are the same"),
    ],
)
def test_fit_rejects_invalid_input(features, labels, expected_message):
    with pytest.raises(InputError, match=expected_message):
        metric.fit(features, labels)


def test_fit_regression_directions_recovers_linear_outputs():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 6)) * [1, 2, 3, 1, 1, 0] + 5
    outputs = features @ rng.normal(size=(6, 2))
    actual = features @ metric.fit_regression_directions(features, outputs)
    expected = (outputs - outputs.mean(0)) / outputs.var(0).sum() ** 0.5
    np.testing.assert_allclose(actual - actual.mean(0), expected, atol=0.02)
