import gzip

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.image_classification import mnist

from helpers.server import serve_directory
from mlf_kelm_jax._io import download
from mlf_kelm_jax.data._tfds import loading
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

IMAGE_FORMAT = ImageFormat(size=12)


class GreyLevels(tfds.core.GeneratorBasedBuilder):
    """A synthetic dataset with custom feature keys and an unlabelled test split."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"input": tfds.features.Image(shape=(6, 6, 1)), "level": tfds.features.ClassLabel(names=["a", "b"])}
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("input", "level")
        )

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(name != "test") for name in ("train", "validation", "test")}

    def _generate_examples(self, is_labelled):
        for index in range(4):
            label = index % 2
            yield index, {"input": np.full((6, 6, 1), 200 * label, np.uint8), "level": label if is_labelled else -1}


@pytest.fixture
def mnist_server(tmp_path, monkeypatch):
    """Serves three synthetic images in MNIST's format, and points TFDS's builder at them."""
    labels = np.arange(3, dtype=np.uint8)
    pixels = (100 * labels).repeat(28 * 28).tobytes()
    for split_name in "train", "t10k":
        (tmp_path / f"{split_name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels))
        (tmp_path / f"{split_name}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    with serve_directory(tmp_path, monkeypatch) as server:
        monkeypatch.setattr(mnist.MNIST, "URL", server.url)
        monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 3)
        monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 3)
        yield server


def test_load_uses_validation_split_if_test_is_unlabelled(tmp_path):
    dataset = loading.load("grey_levels", IMAGE_FORMAT, data_dir=tmp_path)
    assert dataset.class_names == ("a", "b")
    np.testing.assert_array_equal(dataset.test.images[:, 0, 0, 0], 200 * dataset.test.labels)
    assert "validation split" in dataset.notes[0]


def test_load_prepares_mnist_without_tensorflow(mnist_server, tmp_path, capfd):
    tfds.enable_progress_bar()
    mnist_server.faults.append(503)
    dataset = loading.load("mnist", IMAGE_FORMAT, data_dir=tmp_path / "tfds")
    assert sorted(dataset.train.labels) == [0, 1, 2]
    np.testing.assert_array_equal(dataset.train.images[:, 0, 0, 0], 100 * dataset.train.labels)
    assert capfd.readouterr().err == ""


def test_load_offline_error_names_manual_directory(mnist_server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRY_COUNT", 0)
    mnist_server.go_offline()
    with pytest.raises(InputError, match=r"Cannot download mnist: .*ubyte\.gz.*tfds.downloads.manual"):
        loading.load("mnist", IMAGE_FORMAT, data_dir=tmp_path / "tfds")


def test_load_stalled_download_times_out(mnist_server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.3)
    mnist_server.faults += ["stall"] * 4
    with pytest.raises(InputError, match=r"Cannot download mnist: .*timed out"):
        loading.load("mnist", IMAGE_FORMAT, data_dir=tmp_path / "tfds")


def test_load_unknown_name(tmp_path):
    with pytest.raises(InputError, match="no dataset named 'no_such_signs'"):
        loading.load("no_such_signs", IMAGE_FORMAT, data_dir=tmp_path)
