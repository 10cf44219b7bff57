"""The model file: an `.npz` archive of plain arrays with a JSON header.

The key tables below define the file format. Each maps a saved key to the field that holds its value, so renaming a
field changes only its entry's right side. Saved keys never change.

Format 3 is format 4 without `class_metadata`, `country`, `negative_features`, `prototypes` and the keys that the tables
mark as `since=4`. Format 2 also lacks custom modules, `general` and the keys marked `since=3`. Format 1 also lacks the
projection, the calibration and the memory.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from mlf_kelm_jax import cnn, features
from mlf_kelm_jax._base import flax_adapters, solve_status
from mlf_kelm_jax._io import npz
from mlf_kelm_jax._solvers import serialization as state_serialization
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import _fingerprint, _head_file
from mlf_kelm_jax.recognizer._confidence import Calibration
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH, Alternative, ClassMetadata, Memory, Recognizer
from mlf_kelm_jax.recognizer._prototypes import Prototypes

FORMAT = "mlf-kelm-jax model"
FORMAT_VERSION = 4
# The header's `architecture` for a user-defined module, whose code is not in the file.
_CUSTOM_ARCHITECTURE = "own"


class Field(NamedTuple):
    """The destination of a saved key.

    Attributes:
      name: the attribute that holds the value.
      since: the first format version that has the key. An older file gets `default`.
      default: the value where the key may be absent.
      optional: whether the key is absent when the value is None, which an array cannot represent.
    """

    name: str
    since: int = 1
    default: Any = None
    optional: bool = False


KeyTable = Mapping[str, Field]

# In the JSON header.
IMAGE_FORMAT_KEYS: KeyTable = {
    "size": Field("size"),
    "colour": Field("colour"),
    "crop": Field("crop"),
}
NETWORK_KEYS: KeyTable = {
    "classes": Field("classes"),
    "widths": Field("widths"),
    "kernel_sizes": Field("kernel_sizes"),
    "dense_width": Field("dense_width"),
    "contrast": Field("contrast"),
    "transformer": Field("transformer", since=2, default=False),
}
# Format 2's `limit` is not read: it is never below `threshold`, which has replaced it.
CALIBRATION_KEYS: KeyTable = {
    "temperature": Field("temperature"),
    "threshold": Field("threshold"),
    "floor": Field("floor", since=3),
    "false_alarms": Field("false_alarms", since=3),
    "min_confidence": Field("min_confidence", since=4, optional=True),
}
# In each item of the header's "class_metadata". An alternative is saved as [code, name].
CLASS_METADATA_KEYS: KeyTable = {
    "code": Field("code"),
    "alternatives": Field("alternatives"),
    "shows_number": Field("shows_number"),
    "value": Field("value"),
    "value_group": Field("value_group"),
}
# Arrays, under "scaler/", "memory/" and "prototypes/". `Memory.settings` is the header's "memory".
SCALER_KEYS: KeyTable = {
    "mean": Field("mean"),
    "factor": Field("factor"),
}
MEMORY_KEYS: KeyTable = {
    "labels": Field("labels"),
    "features": Field("features", optional=True),
    "sources": Field("sources", since=3, optional=True),
    "weights": Field("weights", since=4, optional=True),
}
PROTOTYPE_KEYS: KeyTable = {
    "origin": Field("origin"),
    "whitening": Field("whitening"),
    "class_vectors": Field("class_vectors"),
    "labels": Field("labels"),
    "negative_vectors": Field("negative_vectors"),
    "scale": Field("scale", optional=True),
}


def save(model: Recognizer, path: str | Path, *, replace: bool = True) -> None:
    """Writes a model atomically, as an `.npz` file of plain arrays with a JSON header.

    The file contains no code, so a model with a custom Linen module is loaded by passing that module to `load`.

    Args:
      model: the recogniser.
      path: the output file. Missing parent directories are created.
      replace: whether to overwrite an existing file.

    Raises:
      FileExistsError: if `path` exists and `replace` is false.
      InputError: if `model.network` is not a Linen module, or `model.class_metadata` lacks an item for each class.
    """
    npz.save_arrays(Path(path), *_serialize_model(model), replace=replace)


def save_head(model: Recognizer, path: Path) -> None:
    """Writes a model as a head file, which `load` completes from the pretrained model. See `_head_file`."""
    npz.save_arrays(path, *_head_file.strip_arrays(*_serialize_model(model), DEFAULT_MODEL_PATH))


def _serialize_model(model: Recognizer) -> tuple[npz.Arrays, dict[str, Any]]:
    """Returns the arrays and the header of the model file."""
    _validate_class_metadata(model, "Cannot save the model")
    flax_adapters.require_linen(model.network, "Saving a model")
    solve_status.raise_if_failed(model.classifier)
    variables = jax.device_get(flax.core.unfreeze(nn.unbox(dict(model.variables))))
    variables.pop("intermediates", None)

    array_tree = {
        "variables": jax.tree.map(flax_adapters.to_numpy, variables),
        "scaler": _write_fields(model.scaler, SCALER_KEYS),
        "classifier": state_serialization.to_arrays(model.classifier),
    }
    if model.projection is not None:
        array_tree["projection"] = _downcast_if_lossless(np.asarray(model.projection))
    if model.memory is not None:
        array_tree["memory"] = _write_fields(model.memory, MEMORY_KEYS)
    if model.negative_features is not None:
        array_tree["negative_features"] = np.asarray(model.negative_features)
    if model.prototypes is not None:
        prototypes = jax.tree.map(_downcast_if_lossless, jax.device_get(model.prototypes))
        array_tree["prototypes"] = _write_fields(prototypes, PROTOTYPE_KEYS)

    if cnn.is_built_in(model.network):
        network_header = {"architecture": cnn.get_architecture_name(model.network)}
        network_header |= _write_fields(model.network, NETWORK_KEYS)
    else:
        network_header = {
            "architecture": _CUSTOM_ARCHITECTURE,
            "name": type(model.network).__name__,
            "variables": jax.tree.map(lambda leaf: np.asarray(leaf).dtype.name, variables),
        }
        array_tree["probe"] = _fingerprint.compute_probe_features(model.network, variables, model.image_format)

    calibration_header = None
    if model.calibration is not None:
        calibration_values = _write_fields(model.calibration, CALIBRATION_KEYS)
        calibration_header = {key: np.asarray(value).tolist() for key, value in calibration_values.items()}

    class_metadata_header = None
    if model.class_metadata is not None:
        class_metadata_header = [_write_fields(metadata, CLASS_METADATA_KEYS) for metadata in model.class_metadata]

    header = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "image_format": _write_fields(model.image_format, IMAGE_FORMAT_KEYS),
        "network": network_header,
        "class_names": model.class_names,
        "calibration": calibration_header,
        "memory": None if model.memory is None else model.memory.settings,
        "general": model.general,
        "class_metadata": class_metadata_header,
        "country": model.country,
    }
    arrays = {flax_adapters.format_key_path(key_path): leaf for key_path, leaf in jax.tree.leaves_with_path(array_tree)}
    return arrays, header


def load(path: str | Path = DEFAULT_MODEL_PATH, *, module: nn.Module | None = None) -> Recognizer:
    """Reads a model that `save` wrote, in this or an earlier release. It executes no code from the file.

    Args:
      path: the model file. The default is the pretrained GTSRB model.
      module: the custom Linen module, if the model was fitted on one. With the saved variables, it must compute the
        same features as when the model was saved.

    Raises:
      InputError: if the file is corrupt, incomplete, not a model or of a newer format, or if `module` is missing or
        differs from the saved one.

    Example:
      >>> from mlf_kelm_jax import recognizer
      >>> recognizer.load()
      Recognizer(43 classes, 48x48x3 images, ModernCNN, calibrated, no memory)
    """
    if module is not None:
        flax_adapters.require_linen(module, "module=")
    arrays, header = npz.load_arrays(Path(path))
    if header.get("format") != FORMAT:
        raise InputError(f"{path} is not an mlf-kelm-jax model.")
    if header.get("version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has model format {header.get('version')}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade mlf-kelm-jax."
        )
    try:
        if _head_file.BASE_KEY in header:
            arrays = _head_file.restore_arrays(arrays, header, Path(path), DEFAULT_MODEL_PATH)
        is_custom = header["network"]["architecture"] == _CUSTOM_ARCHITECTURE
        if is_custom:
            module_name, saved_probe = header["network"]["name"], arrays["probe"]
        model = _build_model(arrays, header, module)
        expected_shape = (len(model.classifier.centres), len(model.class_names))
    except KeyError as error:
        raise InputError(f"{path} is an incomplete model: the key {error} is missing.") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path} is an incomplete model ({error}).") from error
    if model.classifier.alpha.shape != expected_shape:
        raise InputError(
            f"{path} is corrupt: classifier/alpha has shape {model.classifier.alpha.shape}, but the numbers of "
            f"centres and classes are {expected_shape}."
        )
    _validate_class_metadata(model, f"{path} is corrupt")

    if not is_custom:
        if module is not None and module != model.network:
            raise InputError(f"{path} uses the built-in {type(model.network).__name__}. Load it without module=.")
    elif module is None:
        raise InputError(
            f"{path} was fitted on the module {module_name!r}, whose code is not in the file. "
            "Load it in Python, with recognizer.load(path, module=...)."
        )
    elif mismatch := _fingerprint.describe_mismatch(model, saved_probe):
        raise InputError(f"{path} was fitted on the module {module_name!r}, and module= differs from it: {mismatch}")
    return model


def _validate_class_metadata(model: Recognizer, message_prefix: str) -> None:
    if model.class_metadata is not None and len(model.class_metadata) != len(model.class_names):
        raise InputError(
            f"{message_prefix}: class_metadata has {len(model.class_metadata)} items, but class_names has "
            f"{len(model.class_names)}."
        )


def _write_fields(record: object, key_table: KeyTable) -> dict[str, Any]:
    """Returns the fields of `record` by their saved keys."""
    return {key: getattr(record, field.name) for key, field in key_table.items()}


def _read_fields(tree: Mapping[str, Any], section: str, key_table: KeyTable, version: int) -> dict[str, Any]:
    """Returns the values of `tree[section]` by field name. Raises `KeyError` if one that `version` has is missing."""
    saved_values = tree[section]
    fields = {}
    for key, field in key_table.items():
        if key in saved_values:
            value = saved_values[key]
            # JSON has no tuples, and a module's settings must be hashable.
            fields[field.name] = tuple(value) if isinstance(value, list) else value
        elif field.optional or version < field.since:
            fields[field.name] = field.default
        else:
            raise KeyError(f"{section}/{key}")
    return fields


def _build_model(arrays: npz.Arrays, header: dict[str, Any], custom_module: nn.Module | None) -> Recognizer:
    version = header["version"]
    network, variables = _build_network(arrays, header, custom_module)
    array_tree = _unflatten_arrays({key: array for key, array in arrays.items() if not key.startswith("variables/")})

    projection = jax.tree.map(_upcast_to_device, array_tree.get("projection"))
    prototypes = None
    if "prototypes" in array_tree:
        prototypes = Prototypes(**_read_fields(array_tree, "prototypes", PROTOTYPE_KEYS, version))

    calibration = memory = None
    if version >= 2 and header["calibration"] is not None:
        calibration = Calibration(**_read_fields(header, "calibration", CALIBRATION_KEYS, version))
    if version >= 2 and header["memory"] is not None:
        memory = Memory(**_read_fields(array_tree, "memory", MEMORY_KEYS, version), settings=header["memory"])

    scaler = features.Scaler(**_read_fields(array_tree, "scaler", SCALER_KEYS, version))
    classifier = state_serialization.from_arrays(array_tree["classifier"])
    if projection is None and len(classifier.mean) != len(scaler.mean):
        raise KeyError("projection")
    return Recognizer(
        image_format=ImageFormat(**_read_fields(header, "image_format", IMAGE_FORMAT_KEYS, version)),
        network=network,
        variables=jax.device_put(variables),
        scaler=scaler,
        classifier=classifier,
        class_names=tuple(header["class_names"]),
        projection=projection,
        calibration=calibration,
        memory=memory,
        general=header.get("general", False),  # Release 0.3.0 wrote format 3 without this key.
        class_metadata=_read_class_metadata(header),
        country=header["country"] if version >= 4 else None,
        negative_features=array_tree.get("negative_features"),
        prototypes=jax.tree.map(_upcast_to_device, prototypes),
    )


def _read_class_metadata(header: dict[str, Any]) -> tuple[ClassMetadata, ...] | None:
    if header["version"] < 4 or header["class_metadata"] is None:
        return None
    items = []
    for saved_item in header["class_metadata"]:
        fields = _read_fields({"class_metadata": saved_item}, "class_metadata", CLASS_METADATA_KEYS, header["version"])
        fields["alternatives"] = tuple(Alternative(*pair) for pair in fields["alternatives"])
        items.append(ClassMetadata(**fields))
    return tuple(items)


def _build_network(
    arrays: npz.Arrays, header: dict[str, Any], custom_module: nn.Module | None
) -> tuple[nn.Module | None, features.Variables]:
    """Returns the module and its variables."""
    architecture = header["network"]["architecture"]
    if architecture != _CUSTOM_ARCHITECTURE:
        settings = _read_fields(header, "network", NETWORK_KEYS, header["version"])
        return cnn.ARCHITECTURES[architecture](**settings), _unflatten_arrays(arrays)["variables"]

    def read_variable(key_path: tuple[Any, ...], dtype_name: str) -> np.ndarray:
        return arrays[f"variables/{flax_adapters.format_key_path(key_path)}"].astype(jnp.dtype(dtype_name))

    # A custom module's variable names may contain slashes, so the nesting comes from the header's tree of dtypes.
    return custom_module, jax.tree.map_with_path(read_variable, header["network"]["variables"])


def _unflatten_arrays(arrays: npz.Arrays) -> dict[str, Any]:
    return traverse_util.unflatten_dict(arrays, sep="/")


def _upcast_to_device(values: np.ndarray) -> jax.Array:
    """The inverse of `_downcast_if_lossless`."""
    return jax.device_put(values.astype(np.float32) if values.dtype == np.float16 else values)


def _downcast_if_lossless(values: np.ndarray) -> np.ndarray:
    """Returns float32 `values` as float16 if that represents all of them exactly, and otherwise unchanged."""
    with np.errstate(over="ignore"):
        half_precision = values.astype(np.float16)
    is_lossless = values.dtype == np.float32 and np.array_equal(half_precision, values)
    return half_precision if is_lossless else values
