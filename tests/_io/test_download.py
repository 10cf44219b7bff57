import hashlib

import pytest

from helpers.server import serve_directory
from mlf_kelm_jax._io import download

CONTENT = bytes(range(256)) * 4
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "archive.zip").write_bytes(CONTENT)
    with serve_directory(tmp_path, monkeypatch) as running_server:
        yield running_server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "downloads/archive.zip"


@pytest.mark.parametrize("sha256", [SHA256, None])
def test_download_file_requests_once(sha256, server, path):
    for _ in range(2):
        download.download_file(server.url + "archive.zip", path, sha256)
    assert (path.read_bytes(), server.request_count) == (CONTENT, 1)


@pytest.mark.parametrize("fault", [503, "disconnect", "stall"])
def test_download_file_retries_after_fault(fault, server, path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    server.faults.append(fault)
    download.download_file(server.url + "archive.zip", path)
    assert path.read_bytes() == CONTENT
    assert server.request_count >= 2


def test_download_file_persistent_error_names_url_and_status(server, path):
    server.faults += [404] * 10
    with pytest.raises(download.DownloadError, match=r"Cannot download http.*archive\.zip: 404"):
        download.download_file(server.url + "archive.zip", path)
    assert server.request_count == 1 + download.RETRY_COUNT


def test_download_file_discards_wrong_content(server, path):
    with pytest.raises(download.DownloadError, match=f"but got {SHA256}"):
        download.download_file(server.url + "archive.zip", path, "0" * 64)
    assert not list(path.parent.iterdir())


def test_download_file_keeps_existing_file_with_wrong_digest(server, path):
    path.parent.mkdir()
    path.write_text("A login page")
    with pytest.raises(download.DownloadError, match=rf"archive\.zip has SHA-256 \w+, expected {SHA256}\. Delete it"):
        download.download_file(server.url + "archive.zip", path, SHA256)
    assert path.read_text() == "A login page"
