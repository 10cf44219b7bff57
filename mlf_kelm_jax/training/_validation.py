"""Converts and validates the images, labels and pretrained variables that `train` receives."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from mlf_kelm_jax._base import flax_adapters
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.training._objective import Objective

# Images, and labels that are a pytree of arrays with one row per image.
Examples = tuple[np.ndarray, Any]

_log = logging.getLogger(__name__)


def convert_examples(objective: Objective, images: Any, labels: Any) -> Examples:
    """Returns NumPy arrays. With a custom loss, `labels` stays a pytree, in which a list of numbers is one array."""

    def is_array(node: Any) -> bool:
        is_number_list = isinstance(node, list | tuple) and bool(node) and np.isscalar(node[0])
        return is_number_list or not objective.has_custom_loss

    return np.asarray(images), jax.tree.map(np.asarray, labels, is_leaf=is_array)


def validate_examples(objective: Objective, examples: Examples, mirrored: Sequence[int] | None) -> None:
    """Raises `InputError` unless the images are in range and have labels that suit the loss and the settings."""
    images, labels = examples
    label_shapes = [leaf.shape for leaf in jax.tree.leaves(labels)]
    if not len(images) or {shape[:1] for shape in label_shapes} != {(len(images),)}:
        raise InputError(
            f"Training needs one label per image, but got {len(images)} images and labels of shapes {label_shapes}."
        )
    contrast.check_range(images)
    settings = objective.settings
    if objective.has_custom_loss and settings.label_smoothing:
        raise InputError(
            f"label_smoothing={settings.label_smoothing} applies only to the default loss. "
            "Set it to 0, and smooth the labels in the custom loss."
        )
    if not objective.has_custom_loss or settings.balance or mirrored is not None:
        _validate_class_labels(objective, images, labels, mirrored)


def validate_renewed_shapes(renewed: Examples, first_epoch: Examples) -> None:
    """Raises `InputError` unless the result of `renew` has the shapes of the first epoch's examples."""
    actual, expected = jax.tree.map(np.shape, (renewed, first_epoch))
    if actual != expected:
        raise InputError(f"renew must return images and labels of the first epoch's shapes {expected}, not {actual}.")


def validate_generated_shapes(generated: Examples, examples: Examples) -> None:
    """Raises `InputError` unless the result of `generate` can be concatenated with a batch of `examples`."""
    image_count = len(generated[0])
    actual = jax.tree.map(np.shape, generated)
    expected = jax.tree.map(lambda leaf: (image_count, *leaf.shape[1:]), examples)
    if actual != expected:
        raise InputError(f"generate must return images and labels of the shapes {expected}, not {actual}.")
    validate_device_split("generate's batch", image_count)


def validate_device_split(description: str, image_count: int) -> None:
    """Raises `InputError` unless `image_count` is a multiple of the number of devices."""
    if image_count % jax.device_count():
        raise InputError(
            f"{description} of {image_count} images cannot be divided evenly between {jax.device_count()} devices."
        )


def select_pretrained_variables(start: Mapping[str, Any], variable_shapes: Any) -> dict[str, Any]:
    """Returns the variables of `start`, by key path, that match `variable_shapes` and are not in the softmax layer."""
    pretrained, expected = _flatten_variables(start), _flatten_variables(variable_shapes)
    names = [name for name in expected if not name.startswith("params/softmax/")]
    selected = {
        name: pretrained[name]
        for name in names
        if name in pretrained and np.shape(pretrained[name]) == expected[name].shape
    }
    if not selected:
        raise InputError("No variable of start has a name and a shape that network uses.")
    if unmatched_names := [name for name in names if name not in selected]:
        _log.warning(
            "These variables are reinitialised, because start lacks them or has other shapes: %s",
            ", ".join(unmatched_names),
        )
    return selected


def _flatten_variables(variables: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(nn.unbox(variables))
    return {flax_adapters.format_key_path(key_path): leaf for key_path, leaf in leaves}


def _validate_class_labels(
    objective: Objective, images: np.ndarray, labels: Any, mirrored: Sequence[int] | None
) -> None:
    """Checks the class indices that the default loss, class balancing and mirroring need."""
    requirement = "balance and mirrored need" if objective.has_custom_loss else "The default loss needs"
    if not isinstance(labels, np.ndarray) or labels.ndim != 1 or labels.dtype.kind not in "iub":
        actual = jax.tree.map(lambda leaf: f"{leaf.dtype} of shape {leaf.shape}", labels)
        raise InputError(f"{requirement} labels that are (n,) integer class indices, not {actual}.")
    min_label, max_label = int(labels.min()), int(labels.max())
    if objective.has_custom_loss:
        class_count = max(max_label + 1, 0 if mirrored is None else len(mirrored))
    else:
        class_count = objective.count_classes(images[:1])
    if min_label < 0 or max_label >= class_count:
        raise InputError(
            f"labels must be in [0, {class_count - 1}] for {class_count} classes, "
            f"got values from {min_label} to {max_label}."
        )
    if mirrored is not None and (len(mirrored) != class_count or max(mirrored) >= class_count):
        raise InputError(
            f"mirrored must hold a class index or -1 for each of the {class_count} classes, got {len(mirrored)} "
            f"values up to {max(mirrored, default=None)}."
        )
