import hashlib
import importlib.util
import shutil
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from helpers import layouts
from helpers.server import serve_directory
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.data._tfds import gtsrb_builder, loading
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError

IMAGE_FORMAT = ImageFormat(size=12, crop=True)
needs_array_record = pytest.mark.skipif(
    importlib.util.find_spec("array_record") is None, reason="TFDS installs ArrayRecord only on Linux."
)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves small synthetic archives with GTSRB's layout."""
    directory = layouts.write_gtsrb_archives(tmp_path / "served", layouts.write_official_gtsrb(tmp_path / "official"))
    with serve_directory(directory, monkeypatch) as running_server:
        yield running_server


@pytest.fixture
def make_builder(server, tmp_path):
    digests = {
        name: hashlib.sha256((server.directory / name).read_bytes()).hexdigest() for name in gtsrb_builder.ARCHIVES
    }
    return lambda **options: gtsrb_builder.Gtsrb(
        url=server.url, archives=digests, data_dir=tmp_path / "tfds", **options
    )


@pytest.fixture
def load_dataset(make_builder):
    return lambda: loading.load_from_builder(make_builder(), IMAGE_FORMAT)


@pytest.fixture
def expected(server, tmp_path):
    return gtsrb.load(tmp_path / "official", IMAGE_FORMAT)


def hide_array_record(monkeypatch):
    """Simulates macOS and Windows, where TFDS does not install it."""
    for name in "array_record", "array_record.python":
        monkeypatch.setitem(sys.modules, name, None)


def test_gtsrb_matches_directory_reader_without_tensorflow(load_dataset, expected, tmp_path, monkeypatch):
    hide_array_record(monkeypatch)
    np.testing.assert_equal(load_dataset(), expected)
    assert "tensorflow" not in sys.modules
    assert not list(tmp_path.rglob("*array_record*"))


def test_gtsrb_loads_offline_once_prepared(server, make_builder, expected, tmp_path):
    loading.load_from_builder(make_builder(), IMAGE_FORMAT, cache_dir=tmp_path / "cache")
    server.go_offline()
    shutil.rmtree(tmp_path / "tfds/downloads")
    actual = loading.load_from_builder(make_builder(), IMAGE_FORMAT, cache_dir=tmp_path / "cache")
    np.testing.assert_equal(actual, expected)


def test_gtsrb_downloads_only_corrupt_archive_again(server, load_dataset, expected):
    archive_path = server.directory / "GTSRB_Final_Test_GT.zip"
    content = archive_path.read_bytes()
    archive_path.write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"GTSRB_Final_Test_GT\.zip: SHA256"):
        load_dataset()
    archive_path.write_bytes(content)
    server.request_count = 0
    np.testing.assert_equal(load_dataset(), expected)
    assert server.request_count == 1


def test_gtsrb_offline_error_names_archives_and_manual_directory(server, load_dataset, tmp_path):
    server.go_offline()
    with pytest.raises(InputError, match="Cannot download") as raised:
        load_dataset()
    for name in (*gtsrb_builder.ARCHIVES, tmp_path / "tfds/downloads/manual"):
        assert str(name) in str(raised.value)


def test_gtsrb_uses_archives_in_manual_directory(server, load_dataset, expected, tmp_path):
    shutil.copytree(server.directory, tmp_path / "tfds/downloads/manual")
    np.testing.assert_equal(load_dataset(), expected)
    assert server.request_count == 0


def test_gtsrb_rejects_corrupt_archive_in_manual_directory(server, load_dataset, tmp_path):
    manual_directory = shutil.copytree(server.directory, tmp_path / "tfds/downloads/manual")
    (manual_directory / "GTSRB_Final_Test_GT.zip").write_text("A login page")
    with pytest.raises(InputError, match=r"manual.GTSRB_Final_Test_GT\.zip has SHA-256.*Delete it and run again\.$"):
        load_dataset()


def test_gtsrb_reads_shards_in_order(make_builder, load_dataset, expected):
    config = tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
    make_builder().download_and_prepare(download_config=config, file_format="parquet")
    np.testing.assert_equal(load_dataset(), expected)


def test_gtsrb_corrupt_parquet_file_is_named(load_dataset, tmp_path):
    load_dataset()
    next(tmp_path.rglob("gtsrb-test.parquet*")).write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"gtsrb-test\.parquet.*Delete its directory"):
        load_dataset()


@pytest.fixture
def prepared_array_record(make_builder):
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    make_builder(file_format="array_record").download_and_prepare(download_config=config)


@needs_array_record
def test_gtsrb_reads_array_record(prepared_array_record, load_dataset, expected):
    np.testing.assert_equal(load_dataset(), expected)


@needs_array_record
def test_gtsrb_rejects_array_record_without_package(prepared_array_record, load_dataset, monkeypatch):
    hide_array_record(monkeypatch)
    with pytest.raises(InputError, match="holds gtsrb as array_record, which cannot be read here"):
        load_dataset()
