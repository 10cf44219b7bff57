"""The `Recognizer` record and its pytree registration."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mlf_kelm_jax import features, kelm
from mlf_kelm_jax._base import flax_adapters
from mlf_kelm_jax.data import _class_names
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import _confidence
from mlf_kelm_jax.recognizer._prototypes import Prototypes

DEFAULT_MODEL_PATH = Path(__file__).parents[1] / "models" / "gtsrb.npz"


class Memory(NamedTuple):
    """The training data that `adding.add` needs to refit the kernel ELM. Inference never reads it.

    Attributes:
      labels: (rows,) the class index of each training sample, or -1 for a negative.
      features: (rows, r) the samples' features, or None if they are the classifier's centres.
      settings: the hyperparameters of the fit, as JSON values.
      sources: (rows,) the index of the image from which each sample derives, or -1 for a synthetic sample. It is None
        in a model of format 2.
      weights: (rows,) the weight of each sample, or None if all are 1.
    """

    labels: np.ndarray
    features: np.ndarray | None
    settings: dict[str, Any]
    sources: np.ndarray | None = None
    weights: np.ndarray | None = None


class Alternative(NamedTuple):
    """A sign of the catalogue that has the same drawing as a class, and so no class of its own."""

    code: str | None
    name: str


class ClassMetadata(NamedTuple):
    """What a catalogue of drawings says about one class.

    Attributes:
      code: the official code, such as "B14", or None.
      alternatives: the other signs that have the same drawing.
      shows_number: whether the sign shows a number.
      value: the number that every sign of the class shows, or None if the class stands for any number.
      value_group: an id that is equal for classes that are one sign with different numbers, or None.
    """

    code: str | None = None
    alternatives: tuple[Alternative, ...] = ()
    shows_number: bool = False
    value: float | None = None
    value_group: int | None = None


class Recognizer(NamedTuple):
    """A fitted model: the input format, the CNN, the feature transform, the kernel ELM and its calibration.

    It is a pytree whose leaves are scalars and arrays, so it can be an argument of `jax.jit` or `jax.device_put`.
    `_replace` returns a modified copy.

    Attributes:
      image_format: the size and the channels of its input images.
      network: a Linen module that sows its feature maps.
      variables: that module's variables.
      scaler: centres and scales the (n, d) pooled features.
      classifier: the kernel ELM.
      class_names: the name of each column of the scores.
      projection: a (d, r) supervised projection that is applied after the scaler, or None.
      calibration: converts scores to probabilities and the unknown flag. If it is None, the model returns neither.
      memory: the kernel ELM's training data. With it, `adding.add` gives the scores of a full refit.
      general: whether the projection was pretrained on a large catalogue of signs, and so transfers to new classes.
      class_metadata: the official code, the alternatives and the number of each class, or None.
      country: the ISO 3166-1 alpha-2 code of the country whose official codes the classes have, or None.
      negative_features: (n, r) float16 projected features of a catalogue's signs, or None. `fit` and `add` select the
        negatives of `prototypes` from them. Inference never reads them.
      prototypes: the class means and the negatives that the novelty compares an input with. If it is None, the novelty
        comes from the kernel ELM alone.
    """

    image_format: ImageFormat
    network: Any
    variables: features.Variables
    scaler: features.Scaler
    classifier: kelm.State
    class_names: tuple[str, ...]
    projection: np.ndarray | jax.Array | None = None
    calibration: _confidence.Calibration | None = None
    memory: Memory | None = None
    general: bool = False
    class_metadata: tuple[ClassMetadata, ...] | None = None
    country: str | None = None
    negative_features: np.ndarray | None = None
    prototypes: Prototypes | None = None

    def get_class_metadata(self, label: int) -> ClassMetadata:
        """Returns the metadata of class `label`, which is empty if the model has none or `label` is negative."""
        return ClassMetadata() if self.class_metadata is None or label < 0 else self.class_metadata[label]

    def training_rows(self) -> np.ndarray:
        """Returns the (rows, r) training features: those in `memory` if it has any, and otherwise the centres."""
        if self.memory is not None and self.memory.features is not None:
            return np.asarray(self.memory.features, np.float32)
        return self.classifier.uncentred()

    def __repr__(self) -> str:
        size, _, channel_count = self.image_format.shape
        return (
            f"Recognizer({len(self.class_names)} classes, {size}x{size}x{channel_count} images, "
            f"{type(self.network).__name__}, {'' if self.calibration else 'not '}calibrated, "
            f"{'with' if self.memory else 'no'} memory)"
        )


def resolve_codes(model: Recognizer, names: Sequence[str]) -> list[str]:
    """Returns `names`, with the class name in place of each official code and of each alternative's code or name.

    A code may have the country as a prefix. A spelling that could mean several classes must be exact.
    """
    if model.class_metadata is None:
        return list(names)
    class_names_by_alias: dict[str, set[str]] = defaultdict(set)
    class_names_by_key: dict[str, set[str]] = defaultdict(set)
    for class_name, metadata in zip(model.class_names, model.class_metadata, strict=True):
        codes = [code for code in (metadata.code, *(other.code for other in metadata.alternatives)) if code]
        prefixed_codes = [f"{model.country}{separator}{code}" for code in codes for separator in ":_" if model.country]
        for alias in *codes, *prefixed_codes, *(other.name for other in metadata.alternatives):
            class_names_by_alias[alias].add(class_name)
            class_names_by_key[_class_names.normalise_name(alias)].add(class_name)
    class_keys = set(map(_class_names.normalise_name, model.class_names))

    def resolve_name(name: str) -> str:
        key = _class_names.normalise_name(name)
        matches = class_names_by_alias[name] or class_names_by_key[key]
        if key in class_keys or not matches:
            return name
        if len(matches) > 1:
            raise InputError(f"{name!r} could mean the class {' or '.join(map(repr, sorted(matches)))}. Use its name.")
        return min(matches)

    return list(map(resolve_name, names))


def remap_class_metadata(
    model: Recognizer, label_map: Sequence[int] | np.ndarray, class_count: int
) -> tuple[ClassMetadata, ...] | None:
    """Returns the `class_metadata` of a model of `class_count` classes, in which class i of `model` is `label_map[i]`.

    A negative label removes the class. A new class has empty metadata. Merged classes keep the first code, list the
    other codes as alternatives, and keep `value` and `value_group` only if all have the same.
    """
    if model.class_metadata is None:
        return None
    members: list[list[tuple[str, ClassMetadata]]] = [[] for _ in range(class_count)]
    for label, name, metadata in zip(label_map, model.class_names, model.class_metadata, strict=True):
        if label >= 0:
            members[label].append((name, metadata))
    return tuple(map(_merge_class_metadata, members))


def _merge_class_metadata(members: list[tuple[str, ClassMetadata]]) -> ClassMetadata:
    coded = [Alternative(metadata.code, name) for name, metadata in members if metadata.code]
    values = {metadata.value for _, metadata in members}
    value_groups = {metadata.value_group for _, metadata in members}
    return ClassMetadata(
        code=coded[0].code if coded else None,
        alternatives=(*coded[1:], *(other for _, metadata in members for other in metadata.alternatives)),
        shows_number=any(metadata.shows_number for _, metadata in members),
        value=values.pop() if len(values) == 1 else None,
        value_group=value_groups.pop() if len(value_groups) == 1 else None,
    )


# The fields that are pytree children. The others are static.
_RECOGNIZER_CHILDREN = (
    "variables",
    "scaler",
    "classifier",
    "projection",
    "calibration",
    "memory",
    "negative_features",
    "prototypes",
)
_MEMORY_CHILDREN = ("labels", "features", "sources", "weights")


def _get_keyed_children(record: Any, field_names: tuple[str, ...]) -> list[tuple[Any, Any]]:
    return [(jax.tree_util.GetAttrKey(name), getattr(record, name)) for name in field_names]


def _flatten_recognizer(model: Recognizer) -> tuple[Any, Any]:
    static_fields = (
        model.image_format,
        flax_adapters.Static(model.network),
        tuple(model.class_names),
        model.general,
        None if model.class_metadata is None else tuple(model.class_metadata),
        model.country,
    )
    return _get_keyed_children(model, _RECOGNIZER_CHILDREN), static_fields


def _unflatten_recognizer(static_fields: Any, children: Any) -> Recognizer:
    image_format, network, class_names, general, class_metadata, country = static_fields
    return Recognizer(
        image_format,
        network.value,
        class_names=class_names,
        general=general,
        class_metadata=class_metadata,
        country=country,
        **dict(zip(_RECOGNIZER_CHILDREN, children, strict=True)),
    )


def _flatten_memory(memory: Memory) -> tuple[Any, str]:
    # Static data must be hashable, so the settings are serialised.
    return _get_keyed_children(memory, _MEMORY_CHILDREN), json.dumps(memory.settings, sort_keys=True)


def _unflatten_memory(settings_json: str, children: Any) -> Memory:
    return Memory(settings=json.loads(settings_json), **dict(zip(_MEMORY_CHILDREN, children, strict=True)))


jax.tree_util.register_pytree_with_keys(Recognizer, _flatten_recognizer, _unflatten_recognizer)
# `jit` prunes unused arguments, so inference does not transfer the training data to the device.
jax.tree_util.register_pytree_with_keys(Memory, _flatten_memory, _unflatten_memory)
