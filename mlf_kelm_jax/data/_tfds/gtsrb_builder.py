"""A TensorFlow Datasets builder for GTSRB's official archives. It needs no TensorFlow."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from mlf_kelm_jax._io import download
from mlf_kelm_jax.data import _records, gtsrb
from mlf_kelm_jax.errors import InputError

URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
ARCHIVES = {
    "GTSRB_Final_Training_Images.zip": "d32ac4b5fa9a1cbd1994768413902e8193599d9434cf0a8eb9cfd00a6d3a290c",
    "GTSRB_Final_Test_Images.zip": "48ba6fab7e877eb64eaf8de99035b0aaecfbc279bee23e35deca4ac1d0a837fa",
    "GTSRB_Final_Test_GT.zip": "f94e5a7614d75845c74c04ddb26b8796b9e483f43541dd95dd5b726504e16d6d",
}


class Gtsrb(tfds.core.GeneratorBasedBuilder):
    """GTSRB at its original image sizes, with each sign's box and track.

    Args:
      url: the address of the directory that holds the archives.
      archives: the SHA-256 digest of each archive, by file name.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, url: str = URL, archives: Mapping[str, str] = ARCHIVES, **kwargs: Any) -> None:
        self._url = url.rstrip("/") + "/"
        self._archives = archives
        super().__init__(**kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="The German Traffic Sign Recognition Benchmark.",
            citation="Stallkamp, Schlipsing, Salmen and Igel, IJCNN 2011.",
            features=tfds.features.FeaturesDict(
                {
                    "image": tfds.features.Image(shape=(None, None, 3), encoding_format="png"),
                    "label": tfds.features.ClassLabel(names=gtsrb.CLASS_NAMES),
                    "box": tfds.features.Tensor(shape=(4,), dtype=np.int32),
                    "track": tfds.features.Text(),
                }
            ),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        # This is where TFDS expects files that the user provides, so an offline user can put the archives there.
        manual_directory = Path(dl_manager.download_dir) / "manual"
        archive_paths = [manual_directory / name for name in self._archives]
        for path in archive_paths:
            try:
                download.download_file(self._url + path.name, path, self._archives[path.name])
            except download.DownloadError as error:
                if path.exists():
                    raise
                missing_names = ", ".join(path.name for path in archive_paths if not path.exists())
                raise InputError(
                    f"{error} Get {missing_names} from {self._url} and put them in {manual_directory}, or pass a "
                    "directory that holds the dataset as --data_dir."
                ) from error
        return {"train": self._generate_examples(archive_paths, 0), "test": self._generate_examples(archive_paths, 1)}

    def _generate_examples(self, archive_paths: list[Path], split_index: int) -> Iterator[tuple[int, dict[str, Any]]]:
        with gtsrb.open_entries(*archive_paths) as splits:
            for index, record in enumerate(splits[split_index]):
                image, label, track, box = _records.decode_entry(record)
                # TFDS needs TensorFlow to encode an array, but not a Pillow image.
                rgb_image = image.convert("RGB")
                yield index, {"image": rgb_image, "label": label, "box": np.array(box, np.int32), "track": track}
