"""File downloads with checksums and retries, through pooch."""

import sys
from pathlib import Path

from mlf_kelm_jax.errors import InputError

# The longest wait for a connection, and then for each chunk of the response.
TIMEOUT_SECONDS = 30
# Attempts after the first. pooch waits 1 s before the first retry and 1 s longer before each further one, so higher
# values tolerate longer outages but delay the error on an offline machine.
RETRY_COUNT = 3
# Bytes per read. pooch flushes after each, so its default of 1 KiB is slow.
_CHUNK_BYTES = 2**16


class DownloadError(InputError):
    """A file could not be downloaded, or does not have the expected checksum."""


def download_file(url: str, path: Path, sha256: str | None = None) -> None:
    """Downloads `url` to `path`, unless that exists. The file appears only when it is complete and verified.

    Args:
      url: an HTTP or HTTPS address.
      path: the destination. Missing directories are created, and an existing file is never replaced.
      sha256: the expected hexadecimal digest of the new or existing file, or None to accept any content.

    Raises:
      DownloadError: if every attempt fails, or the existing file has another digest.
    """
    # Imported here because they are slow to import, and most runs download nothing.
    import pooch
    import requests

    if path.exists():
        if sha256 is not None and (actual_sha256 := pooch.file_hash(str(path))) != sha256:
            raise DownloadError(f"{path} has SHA-256 {actual_sha256}, expected {sha256}. Delete it and run again.")
        return

    registry = pooch.create(
        path.parent, base_url="", registry={path.name: sha256}, urls={path.name: url}, retry_if_failed=RETRY_COUNT
    )
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=_CHUNK_BYTES, timeout=TIMEOUT_SECONDS)
    try:
        registry.fetch(path.name, downloader=downloader)
    except (requests.RequestException, ValueError) as error:  # pooch raises ValueError for a wrong checksum.
        raise DownloadError(f"Cannot download {url}: {str(error).removesuffix('.')}.") from error
