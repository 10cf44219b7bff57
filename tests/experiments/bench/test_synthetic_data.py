import numpy as np

from experiments.bench import synthetic_data
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.data.dataset import ImageFormat


def test_assign_tracks_gives_43_unbalanced_classes():
    class_sizes = np.bincount(synthetic_data.assign_tracks(gtsrb.TRAIN_IMAGES)[0])
    assert len(class_sizes) == 43
    assert 8 < class_sizes.max() / class_sizes.min() < 12


def test_make_features_clusters_by_track_and_class():
    features, labels, _ = synthetic_data.make_features(1200, 1, 200)
    tracks = synthetic_data.assign_tracks(1200)[1]
    squared_norms = np.square(features).sum(1)
    squared_distances = squared_norms[:, None] + squared_norms[None] - 2 * features @ features.T
    same_track, same_class = tracks[:, None] == tracks[None], labels[:, None] == labels[None]

    within_track = squared_distances[same_track].mean()
    within_class = squared_distances[same_class & ~same_track].mean()
    assert 2 * within_track < within_class < 0.8 * squared_distances[~same_class].mean()


def test_write_image_dataset_loads_with_tracks(tmp_path):
    synthetic_data.write_image_dataset(tmp_path, 90)
    dataset = gtsrb.load(tmp_path, ImageFormat())
    assert np.bincount(dataset.train.groups).tolist() == [30, 30, 30]
    assert len(dataset.test.labels) == 29
