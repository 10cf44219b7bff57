"""Trains a CNN on the dataset's classes, with an auxiliary head that identifies every template of a catalogue."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.pretraining import catalogue
from mlf_kelm_jax import cnn, drawings, features, metric, training
from mlf_kelm_jax._base import batching, sharding
from mlf_kelm_jax.data.dataset import ImageFormat

# The width of the auxiliary head's embedding.
_EMBEDDING_SIZE = 128
# The inverse temperature of its cosine softmax. Higher values accept smaller angles between templates.
_COSINE_SCALE = 20.0
# The weight of the loss that pushes the CNN's class probabilities towards uniform on an OOD template.
_OUTLIER_EXPOSURE_WEIGHT = 0.2
# The renders of each template, and the images of the training split, on which `_fit_template_head` fits.
_HEAD_RENDERS_PER_TEMPLATE = 4
_HEAD_IMAGE_COUNT = 3000


class _WithTemplateHead(nn.Module):
    """Returns the class logits of `body`, and cosine-softmax logits over all templates, which only training uses."""

    body: cnn.Network
    template_count: int

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool = False) -> tuple[jax.Array, jax.Array]:
        softmax_inputs = []

        def record_softmax_input(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.name == "softmax" and context.method_name == "__call__":
                softmax_inputs.append(args[0])
            return method(*args, **kwargs)

        with nn.intercept_methods(record_softmax_input):
            class_logits = self.body(images, train=train)
        embeddings = nn.Dense(_EMBEDDING_SIZE, use_bias=False, name="embedding")(softmax_inputs[0])
        embeddings = nn.BatchNorm(use_running_average=not train, momentum=0.9, name="norm")(embeddings)
        # The prototypes start so small that a template's first renders set its direction.
        prototypes = self.param("directions", nn.initializers.normal(1e-3), (self.template_count, _EMBEDDING_SIZE))
        return class_logits, _COSINE_SCALE * _normalise_rows(embeddings) @ _normalise_rows(prototypes).T


def _normalise_rows(matrix: jax.Array | np.ndarray) -> jax.Array:
    return matrix * jax.lax.rsqrt(jnp.square(matrix).sum(1, keepdims=True) + 1e-8)


@dataclasses.dataclass(frozen=True)
class _Loss:
    """The sum of both heads' cross-entropies. It compares by value, so that equal losses share compiled code."""

    label_smoothing: float

    def __call__(self, outputs: tuple[jax.Array, jax.Array], labels: jax.Array) -> jax.Array:
        class_logits, template_logits = outputs
        class_count = class_logits.shape[1]
        is_in_distribution = labels < class_count
        one_hot = jax.nn.one_hot(labels, class_count, dtype=class_logits.dtype)
        smoothed_targets = optax.smooth_labels(one_hot, self.label_smoothing)
        targets = jnp.where(is_in_distribution[:, None], smoothed_targets, _OUTLIER_EXPOSURE_WEIGHT / class_count)
        class_loss = optax.softmax_cross_entropy(class_logits, targets)
        return class_loss + optax.softmax_cross_entropy_with_integer_labels(template_logits, labels)


def train(
    network: cnn.Network,
    images: np.ndarray,
    labels: np.ndarray,
    templates: catalogue.Templates,
    image_format: ImageFormat,
    settings: training.Settings,
    *,
    renders: int,
    blend: float,
    checkpoint_dir: Path,
    mirrored: Sequence[int] | None,
    start: features.Variables | None,
    is_continuation: bool,
) -> training.Trained:
    """Trains `network` on `images` and on about `renders` new synthetic photographs of `templates` per epoch.

    If there are initial variables in `start`, the result is interpolated towards them by the fraction `blend`.
    If `is_continuation`, `start` is already pretrained on a catalogue, and the auxiliary head is fitted to it first.
    `checkpoint_dir` and `mirrored` are as in `training.train`.
    """
    batch_fraction = min(settings.batch_size / len(labels), 1)
    renders_per_step = sharding.round_up_to_device_count(max(round(renders * batch_fraction), 1))
    template_count = max(len(templates.names), int(labels.max()) + 1)
    sampling_weights = catalogue.compute_sampling_weights(templates)
    initial_variables = start and {collection: {"body": values} for collection, values in start.items()}
    if start and initial_variables and is_continuation:
        head = _fit_template_head(
            network, start, images, labels, templates, image_format, template_count, settings.seed
        )
        initial_variables = {name: initial_variables.get(name, {}) | values for name, values in head.items()}
    result = training.train(
        _WithTemplateHead(network, template_count),
        images,
        labels,
        dataclasses.replace(settings, label_smoothing=0),
        loss=_Loss(settings.label_smoothing),
        checkpoint_dir=checkpoint_dir,
        mirrored=mirrored and (*mirrored, *[-1] * (template_count - network.classes)),
        start=initial_variables,
        generate=drawings.generator(
            templates.images, templates.labels, sampling_weights, image_format, count=renders_per_step
        ),
    )
    variables = {collection: values["body"] for collection, values in result.variables.items() if "body" in values}
    return result._replace(variables=_interpolate_variables(variables, start, blend) if start else variables)


def _fit_template_head(
    network: cnn.Network,
    variables: features.Variables,
    images: np.ndarray,
    labels: np.ndarray,
    templates: catalogue.Templates,
    image_format: ImageFormat,
    template_count: int,
    seed: int,
) -> dict[str, Any]:
    """Returns the auxiliary head's variables: an LDA of the CNN's features, and each label's mean as its prototype.

    A model file has no auxiliary head. In a short run, the gradients of a random one would degrade the features.
    """
    template_indices = np.repeat(np.arange(len(templates.labels)), _HEAD_RENDERS_PER_TEMPLATE)
    image_indices = np.random.default_rng(seed).permutation(len(labels))[:_HEAD_IMAGE_COUNT]
    renders = catalogue.render_templates(templates, template_indices, image_format, seed)
    sample_labels = np.concatenate([templates.labels[template_indices], labels[image_indices]])
    samples = np.concatenate([renders, images[image_indices]])
    inputs = batching.map_rows(_SoftmaxInput(network), variables, samples, description="Features")

    kernel = metric.discriminants(inputs, sample_labels, count=_EMBEDDING_SIZE)
    kernel = np.resize(kernel.T, (_EMBEDDING_SIZE, len(kernel))).T  # Repeats the columns if there are too few.
    # Batch normalisation cancels the kernel's scale, which therefore only sets the effective learning rate.
    kernel /= np.linalg.norm(kernel, axis=0)
    embeddings = inputs @ kernel
    mean, variance = embeddings.mean(0), embeddings.var(0)
    prototypes = np.zeros((template_count, _EMBEDDING_SIZE), np.float32)
    np.add.at(prototypes, sample_labels, (embeddings - mean) / np.sqrt(variance))
    norm_params = {"scale": np.ones_like(mean), "bias": np.zeros_like(mean)}
    return {
        "params": {"embedding": {"kernel": kernel}, "norm": norm_params, "directions": _normalise_rows(prototypes)},
        "batch_stats": {"norm": {"mean": mean, "var": variance}},
    }


@dataclasses.dataclass(frozen=True)
class _SoftmaxInput:
    """Computes the input of the softmax layer of `network`. It compares by value, to share compiled code."""

    network: cnn.Network

    def __call__(self, variables: features.Variables, images: jax.Array) -> jax.Array:
        return features.sown(self.network, variables, images, "layers")[1]["FC"]


def _interpolate_variables(trained: dict[str, Any], initial: features.Variables, fraction: float) -> dict[str, Any]:
    """Moves `trained` towards `initial` by `fraction`, which recovers some of what fine-tuning forgot."""

    def interpolate_leaf(trained_leaf: np.ndarray, initial_leaf: np.ndarray) -> np.ndarray:
        if trained_leaf.shape != initial_leaf.shape:  # A softmax with another class count was initialised anew.
            return trained_leaf
        return (1 - fraction) * trained_leaf + fraction * initial_leaf

    return jax.tree.map(interpolate_leaf, *jax.device_get((trained, initial)))
