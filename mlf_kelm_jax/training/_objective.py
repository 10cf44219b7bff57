"""Wraps a Linen module and a loss as the pure functions that a training step calls."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util

from mlf_kelm_jax import cnn
from mlf_kelm_jax._base import flax_adapters
from mlf_kelm_jax._io import npz
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.training._settings import Settings

Loss = Callable[[Any, Any], jax.Array]


@dataclasses.dataclass(frozen=True)
class Objective:
    """The static arguments of a training step. Equal objectives share their compiled code.

    Attributes:
      network: the Linen module.
      loss: the custom loss, or None for the softmax cross-entropy.
      settings: the hyperparameters.
      program_digest: `compute_program_digest` of a custom module or loss, whose behaviour can change while it still
        compares equal.
    """

    network: flax_adapters.Static
    loss: flax_adapters.Static
    settings: Settings
    program_digest: str = ""

    @property
    def has_custom_loss(self) -> bool:
        return self.loss.value is not None

    @property
    def is_built_in(self) -> bool:
        """Whether this is one of the package's networks with the default loss."""
        return cnn.is_built_in(self.network.value) and not self.has_custom_loss

    def initialise_variables(self, images: Any) -> dict[str, Any]:
        """Returns initial parameters, and the other collections that persist between steps."""
        network = self.network.value
        mode_kwargs = flax_adapters.get_mode_kwargs(network, training=True)
        boxed = network.init(jax.random.key(self.settings.seed), contrast.to_unit_range(images), **mode_kwargs)
        variables = flax.core.unfreeze(nn.unbox(boxed))
        if "params" not in variables:
            raise InputError(f"network ({type(network).__name__}) has no parameters to train.")
        return {
            name: collection for name, collection in variables.items() if name == "params" or not _is_sown(collection)
        }

    def apply_network(
        self, variables: Any, images: jax.Array, key: jax.Array, axis_name: str | None = None
    ) -> tuple[Any, Any]:
        """Returns the module's outputs in training mode, and its updated collections."""
        network = self.network.value
        mutable_names = [name for name in variables if name != "params"]
        mode_kwargs = flax_adapters.get_mode_kwargs(network, training=True, axis_name=axis_name)
        # Flax falls back to "params" for a random stream of any other name.
        rngs = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        outputs, updated_collections = network.apply(variables, images, rngs=rngs, mutable=mutable_names, **mode_kwargs)
        return outputs, flax.core.unfreeze(nn.unbox(updated_collections))

    def compute_gradients(
        self, params: Any, collections: Any, batch: Any, key: jax.Array, axis_name: str | None = None
    ) -> Any:
        """Returns `((loss, updated_collections), gradients)` for a `batch` of images and labels."""
        images, labels = batch
        loss_function = self.loss.value if self.has_custom_loss else self._compute_cross_entropy

        def compute_loss(params: Any) -> tuple[jax.Array, Any]:
            outputs, updated_collections = self.apply_network({"params": params, **collections}, images, key, axis_name)
            loss = loss_function(outputs, labels)
            if not isinstance(loss, jax.Array):
                raise InputError(f"loss must return one number or one array, not a {type(loss).__name__}.")
            return loss.mean().astype(jnp.float32), updated_collections

        return jax.value_and_grad(compute_loss, has_aux=True)(params)

    def count_classes(self, images: np.ndarray) -> int:
        """Returns the number of logits that the module outputs per image."""
        if self.is_built_in:
            return self.network.value.classes

        def compute_logits(images: jax.Array) -> Any:
            variables = self.initialise_variables(images)
            return self.apply_network(variables, contrast.to_unit_range(images), jax.random.key(0))[0]

        logits = jax.eval_shape(compute_logits, images)
        if getattr(logits, "ndim", None) != 2:
            shapes = jax.tree.map(lambda leaf: leaf.shape, logits)
            raise InputError(f"With loss=None, network must return (batch, classes) logits, not {shapes}.")
        return logits.shape[1]

    def _compute_cross_entropy(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        targets = jax.nn.one_hot(labels.astype(jnp.int32), logits.shape[1], dtype=jnp.float32)
        targets = optax.smooth_labels(targets, self.settings.label_smoothing)
        return optax.softmax_cross_entropy(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)), targets)


def compute_program_digest(objective: Objective, images: np.ndarray, labels: Any) -> str:
    """Returns a digest of the lowered initialisation and gradient on a batch of `images`.

    Unlike the names of the module and the loss, it changes with an edited line or with a value in a closure.
    """

    def initialise_and_differentiate(images: jax.Array, labels: Any) -> Any:
        collections = objective.initialise_variables(images)
        batch = contrast.to_unit_range(images), labels
        params = collections.pop("params")
        return params, collections, objective.compute_gradients(params, collections, batch, jax.random.key(0))

    # The function's name appears in the lowered text, so it is part of the file names of existing checkpoints.
    initialise_and_differentiate.__name__ = "whole"
    batch_labels = jax.tree.map(lambda leaf: leaf[: len(images)], labels)
    traced = jax.jit(initialise_and_differentiate).trace(images, batch_labels)
    output_names = [flax_adapters.format_key_path(path) for path, _ in jax.tree.leaves_with_path(traced.out_info)]
    # The lowered text omits the values of large constants.
    constants = [
        jax.random.key_data(value) if jnp.issubdtype(value.dtype, jax.dtypes.prng_key) else value
        for value in traced.jaxpr.consts
    ]
    return npz.compute_fingerprint(traced.lower().as_text(), output_names, *map(flax_adapters.to_numpy, constants))


def _is_sown(collection: Any) -> bool:
    """Returns whether `collection` holds only the tuples of `Module.sow`, which would grow at every step."""
    return all(isinstance(value, tuple) for value in traverse_util.flatten_dict(collection).values())
