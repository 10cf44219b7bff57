import jax
import numpy as np
import pytest

from helpers.fitting import NETWORK
from mlf_kelm_jax import features
from mlf_kelm_jax.fitting import _sampling

IMBALANCED_LABELS = np.repeat([0, 1, 3], [400, 100, 1])


def test_make_sample_index_favours_and_fills_rare_classes():
    samples = _sampling.make_sample_index(IMBALANCED_LABELS, views=1, min_samples_per_class=50)
    assert np.bincount(samples.labels).tolist() == [723, 262, 0, 50]


def test_make_sample_index_relabels_flipped_samples():
    samples = _sampling.make_sample_index(IMBALANCED_LABELS, views=1, mirrored=(2, -1, 0, 3))
    source_labels = IMBALANCED_LABELS[samples.image_indices]
    assert 130 < np.sum(samples.labels == 2) < 190
    np.testing.assert_array_equal(samples.labels == 2, samples.flipped & (source_labels == 0))
    assert not samples.flipped[~samples.augmented | (source_labels == 1)].any()


def test_make_sample_index_does_not_augment_synthetic_images():
    labels, synthetic = np.repeat([0, 0, 1], [200, 50, 50]), np.arange(300) >= 200
    samples = _sampling.make_sample_index(labels, views=1, min_samples_per_class=60, synthetic=synthetic)
    assert (len(samples.labels), samples.synthetic.sum()) == (500, 100)


def test_extract_features_keeps_sample_order_and_augments_only_marked_samples(monkeypatch):
    monkeypatch.setattr(_sampling, "_CHUNK_SIZE", 100)
    monkeypatch.setattr(_sampling, "_augment_batch", lambda shared, batch: batch[0] + 100)
    monkeypatch.setattr(_sampling, "embed_images", lambda network, variables, images, embedding: images[:, 0, :, 0])
    images = np.zeros((60, 2, 2, 1), np.uint8)
    images[:, 0, 0, 0] = np.arange(1, 61)
    samples = _sampling.make_sample_index(np.arange(60) % 2, views=1, mirrored=(0, 1))

    actual = _sampling.extract_features(None, None, images, samples, seed=0)
    expected = np.zeros((120, 2))
    expected[np.arange(120), samples.flipped.astype(int)] = samples.image_indices + 1
    np.testing.assert_array_equal(actual, expected + 100 * samples.augmented[:, None])


@pytest.mark.slow
def test_extract_features_compiles_once_for_any_sample_count(variables, dataset):
    scaler = features.Scaler(np.zeros(336, np.float32), np.ones(336, np.float32))

    def extract_features(image_count):
        samples = _sampling.make_sample_index(np.arange(image_count) % 2, views=1)
        return _sampling.extract_features(
            NETWORK, variables, dataset.train.images, samples, seed=0, embedding=(scaler, None)
        )

    extract_features(100)
    with jax.no_tracing():
        for image_count in 2, 10, 300:
            assert len(np.unique(extract_features(image_count), axis=0)) == 2 * image_count
