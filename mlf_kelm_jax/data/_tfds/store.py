"""A TFDS builder's data on disk: preparing it once, and reading it back."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow
import pyarrow.parquet
import requests
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import download_manager, downloader

from mlf_kelm_jax._base import memory
from mlf_kelm_jax._io import download
from mlf_kelm_jax.data._tfds import tensorflow_stub
from mlf_kelm_jax.errors import InputError

# The only TFDS format that needs neither TensorFlow nor ArrayRecord, which TFDS installs only on Linux.
_FILE_FORMAT = tfds.core.FileFormat.PARQUET
# Examples per read of a Parquet file. Larger batches use more memory.
_READ_BATCH_SIZE = 100


def prepare_dataset(builder: tfds.core.DatasetBuilder, image_key: str) -> None:
    """Downloads and stores a dataset, unless it is already stored, and checks that its file format can be read."""
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        with tensorflow_stub.patch_builder(builder, image_key), _limit_download_time():
            builder.download_and_prepare(download_config=config, file_format=_FILE_FORMAT)
    except (requests.RequestException, tfds.download.DownloadError) as error:
        manual_directory = Path(builder.data_dir_root) / "downloads" / "manual"
        raise InputError(
            f"Cannot download {builder.name}: {_get_last_line(error).removesuffix('.')}. "
            f"Get its files another way, and put them in {manual_directory}."
        ) from error
    except download_manager.NonMatchingChecksumError as error:
        cause = str(error).partition(":\n")[0]
        raise InputError(f"TensorFlow Datasets cannot prepare {builder.name}: {cause}.") from error
    except ImportError as error:
        raise InputError(
            f"TensorFlow Datasets cannot prepare {builder.name} in {builder.data_dir}: {_get_last_line(error)}"
        ) from error

    stored_format = builder.info.file_format or tfds.core.FileFormat.TFRECORD
    is_readable_array_record = stored_format.value == "array_record" and importlib.util.find_spec("array_record")
    if stored_format != _FILE_FORMAT and not is_readable_array_record:
        raise InputError(
            f"{builder.data_dir} holds {builder.name} as {stored_format.value}, which cannot be read here. "
            "Use another directory, where it will be prepared again."
        )


def read_examples(builder: tfds.core.DatasetBuilder, split_name: str) -> Iterator[dict[str, Any]]:
    """Yields the examples of a prepared split, in order."""
    if builder.info.file_format != _FILE_FORMAT:
        yield from builder.as_data_source(split_name)
        return
    # TFDS's Parquet reader would load the entire split into memory first.
    for path in builder.info.splits[split_name].filepaths:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                for batch in file.iter_batches(_READ_BATCH_SIZE):
                    yield from map(builder.info.features.deserialize_example_np, batch.column(0).to_pylist())
        except (pyarrow.ArrowInvalid, OSError) as error:
            if memory.is_out_of_memory(error):
                raise
            raise InputError(f"Cannot read {path} ({error}). Delete its directory to prepare it again.") from error


def _limit_download_time() -> contextlib.AbstractContextManager[Any]:
    """Patches TFDS's downloader, which has no timeout and retries for minutes on an offline machine."""
    open_url = functools.partial(downloader._open_url, timeout=download.TIMEOUT_SECONDS)
    return mock.patch.multiple(downloader, _open_url=open_url, MAX_RETRIES=download.RETRY_COUNT)


def _get_last_line(error: Exception) -> str:
    """Returns the original message of an error, to which TFDS prepends the example that it was encoding."""
    return str(error).strip().rpartition("\n")[2]
