"""Loads any TensorFlow Datasets image classification dataset as arrays. Importing this module imports TFDS."""

from collections.abc import Iterator
from pathlib import Path

import tensorflow_datasets as tfds

from mlf_kelm_jax.data import _records, gtsrb
from mlf_kelm_jax.data._tfds import gtsrb_builder, store, tensorflow_stub
from mlf_kelm_jax.data.dataset import Dataset, ImageFormat, Split
from mlf_kelm_jax.errors import InputError


def load(
    name: str, image_format: ImageFormat, *, data_dir: str | Path | None = None, cache_dir: Path | None = None
) -> Dataset:
    """Loads the TFDS dataset `name`, after downloading and preparing it in `data_dir` if necessary."""
    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except tfds.core.DatasetNotFoundError as error:
        raise InputError(f"TensorFlow Datasets has no dataset named {name!r}.") from error
    except ValueError as error:
        raise InputError(f"TensorFlow Datasets cannot open {name!r}: {error}") from error
    return load_from_builder(builder, image_format, cache_dir=cache_dir)


def load_from_builder(
    builder: tfds.core.DatasetBuilder, image_format: ImageFormat, *, cache_dir: Path | None = None
) -> Dataset:
    """Loads the "train" split, and the "test" split or, if that has no labels, "validation"."""
    image_key, label_key = _find_feature_keys(builder)
    store.prepare_dataset(builder, image_key)
    split_infos = builder.info.splits
    is_gtsrb = isinstance(builder, gtsrb_builder.Gtsrb)
    stored_files = sorted(
        (str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in Path(builder.data_dir).iterdir()
    )

    def decode_examples(split_name: str) -> Iterator[_records.DecodedSample]:
        for index, example in enumerate(store.read_examples(builder, split_name)):
            image = tensorflow_stub.to_pil_image(example[image_key])
            # Only GTSRB has tracks and boxes. In other datasets, each image is a group of one.
            group = str(example["track"]) if is_gtsrb else f"{index:010}"
            box = tuple(example["box"].tolist()) if is_gtsrb else None
            yield _records.DecodedSample(image, int(example[label_key]), group, box)

    def load_split(split_name: str) -> Split:
        example_count = split_infos[split_name].num_examples
        cache_key = split_name, stored_files
        return _records.build_split(
            decode_examples(split_name), example_count, image_format, cache_dir=cache_dir, source=cache_key
        )

    def has_labels(split_name: str) -> bool:
        # TFDS gives unlabelled examples the label -1.
        return split_name in split_infos and next(store.read_examples(builder, split_name))[label_key] >= 0

    test_split_name = next(filter(has_labels, ("test", "validation")), None)
    if "train" not in split_infos or test_split_name is None:
        raise InputError(
            f"{builder.name} needs 'train' and a labelled 'test' or 'validation' split, got {list(split_infos)}."
        )
    train, test = load_split("train"), load_split(test_split_name)
    if is_gtsrb:
        return gtsrb.make_dataset(train, test)
    notes = () if test_split_name == "test" else ("Scored on the validation split, since there are no test labels.",)
    return Dataset(builder.name, train, test, tuple(builder.info.features[label_key].names), notes=notes)


def _find_feature_keys(builder: tfds.core.DatasetBuilder) -> tuple[str, str]:
    """Returns the keys of the image and the label: the builder's `supervised_keys`, or else "image" and "label"."""
    features = builder.info.features

    def has_feature(key: object, feature_type: type) -> bool:
        return isinstance(key, str) and key in features and isinstance(features[key], feature_type)

    for image_key, label_key, *_ in builder.info.supervised_keys or (None, None), ("image", "label"):
        if has_feature(image_key, tfds.features.Image) and has_feature(label_key, tfds.features.ClassLabel):
            return str(image_key), str(label_key)
    raise InputError(f"{builder.name} is not an image classification dataset: it needs an Image and a ClassLabel.")
