import numpy as np
import pytest

from mlf_kelm_jax import features, metric
from mlf_kelm_jax.fitting import _projection


def make_clusters(labels, feature_count):
    rng = np.random.default_rng(0)
    class_means = rng.normal(size=(labels.max() + 1, feature_count))
    return (class_means[labels] + rng.normal(size=(len(labels), feature_count))).astype(np.float32)


def compute_max_cosine(projection):
    """Returns the largest absolute cosine between two different columns."""
    directions = projection / np.linalg.norm(projection, axis=0)
    return np.abs(directions.T @ directions - np.eye(directions.shape[1])).max()


@pytest.mark.parametrize(("template_count", "expected_width"), [(20, 19), (230, 214)])
def test_select_transferable_columns_returns_only_template_discriminants(template_count, expected_width):
    labels = np.concatenate([np.arange(90) % 3, np.arange(920) % template_count])
    rows = make_clusters(labels, 240)
    catalogue_outputs = features.Outputs(logits=rows[90:, :3], features=rows[90:])
    projection = _projection.fit_catalogue_projection(rows[:90], labels[:90], catalogue_outputs, labels[90:])

    actual = _projection.select_transferable_columns(projection)
    expected = metric.discriminants(rows, labels, count=214, shrinkage=1)
    assert actual.shape == (240, expected_width)
    np.testing.assert_allclose(actual / np.linalg.norm(actual), expected / np.linalg.norm(expected), atol=1e-4)


def test_fit_catalogue_projection_learns_transferable_columns_without_unlabelled_rows():
    labels = np.arange(300) % 6
    rows = make_clusters(labels, 24)
    catalogue_outputs = features.Outputs(logits=rows[90:, :3], features=rows[90:])
    projection = _projection.fit_catalogue_projection(rows[:90], labels[:90], catalogue_outputs, labels[90:200])

    actual = _projection.select_transferable_columns(projection)
    expected = metric.discriminants(rows[:200], labels[:200], count=214, shrinkage=1)
    np.testing.assert_allclose(actual / np.linalg.norm(actual), expected / np.linalg.norm(expected), atol=1e-3)


def test_select_transferable_columns_keeps_narrow_inherited_projection():
    projection = np.ones((240, 19))
    np.testing.assert_array_equal(_projection.select_transferable_columns(projection), projection)


@pytest.mark.parametrize(
    ("sample_count", "has_validation", "expected_supervised"),
    [(600, True, True), (600, False, False), (300, True, False)],
)
def test_fit_lda_pca_projection_uses_labels_only_where_they_can_be_validated(
    sample_count, has_validation, expected_supervised
):
    labels = np.arange(sample_count) % 4
    projection = _projection.fit_lda_pca_projection(make_clusters(labels, 300), labels, has_validation=has_validation)
    assert projection.shape == (300, 256)
    # Principal directions are orthogonal, and discriminants are not orthogonal to them.
    assert (compute_max_cosine(projection) > 0.01) == expected_supervised
