"""Fits a recogniser for new classes on an existing model's CNN. This module holds the policy of `mlf-kelm fit`."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from mlf_kelm_jax import cnn, drawings, features, fitting, selection
from mlf_kelm_jax._base import sharding
from mlf_kelm_jax.data import _class_names, splits
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _memory_estimate, _options, _projection
from mlf_kelm_jax.recognizer._model import Recognizer

__all__ = ["choose_recipe", "fit", "has_real_validation_images", "with_drawings"]

# The rendered images per class for `train`: a CNN needs many more than the kernel ELM does.
TRAINING_RENDERS_PER_CLASS = 200
# The default rendered images per class, by the number of classes, with linear interpolation in between. The time of a
# fit is proportional to their total. With 222 classes, 40 were as accurate on real photographs as 100, and 30 were not.
_RENDERS_BY_CLASS_COUNT = {100: 100, 200: 40, 750: 40, 1500: 20}

# The peak learning rate for each value of `train`.
_LEARNING_RATES = {"finetune": 0.002, "scratch": 0.004}
# The default number of epochs is at least this.
_MIN_EPOCHS = 30
# A small dataset gets more epochs, until the CNN has been trained on about this many images.
_MIN_TRAINING_IMAGES = 20_000
# The images per training step, before rounding up to a multiple of the device count.
_BATCH_SIZE = 64
# The fraction of the groups that the CNN is not trained on, and that select γ and C and calibrate the model.
_VALIDATION_FRACTION = 0.1


def fit(
    base: Recognizer,
    split: Split,
    class_names: Sequence[str],
    recipe: fitting.Recipe | None = None,
    *,
    train: str | None = None,
    epochs: int | None = None,
    synthetic: np.ndarray | None = None,
    drawn: drawings.Drawings | None = None,
) -> tuple[Recognizer, selection.Trial]:
    """Does what `mlf-kelm fit` does: `fitting.fit` on the CNN of `base`, which `train` first trains further.

    A `compact` recipe reuses the pretrained projection of `base`, if it has one and the CNN is not trained, unless the
    recipe requests its own with `metric` or `broad`.

    Args:
      base: the recogniser whose CNN and image format to use.
      split: the training images, as from `data.folders.load`.
      class_names: a name for each label.
      recipe: the kernel ELM's settings. By default, the result of `choose_recipe`.
      train: "finetune" to continue training the CNN, or "scratch" to train it from a random initialisation.
      epochs: the number of epochs for `train`. By default 30, or more for a small dataset.
      synthetic: as in `fitting.fit`. `with_drawings` returns it.
      drawn: the drawings that the `synthetic` images were rendered from. `train` then renders new images every epoch.

    Returns:
      The recogniser, and its γ and C with their validation accuracy.

    Raises:
      InputError: for `epochs` without `train`, for `drawn` without `synthetic`, and as `fitting.fit` does.
    """
    if train is not None and train not in _LEARNING_RATES:
        raise InputError(f"train must be {' or '.join(_LEARNING_RATES)}, got {train!r}.")
    if epochs is not None and train is None:
        raise InputError(f"epochs={epochs} applies only with train='finetune' or train='scratch'.")
    if drawn is not None and synthetic is None:
        raise InputError("drawn applies only with synthetic, the mask of the images that were rendered from it.")
    _memory_estimate.validate_labels(split.labels, len(class_names))
    if recipe is None:
        recipe = choose_recipe(base, split, synthetic=synthetic, train=train)

    network, variables = base.network, base.variables
    validation_mask = embedding = negative_features = None
    if train is not None:
        if not isinstance(network, cnn.Network):
            raise InputError(
                f"train needs a PaperCNN or a ModernCNN, but base.network is a {type(network).__name__}. "
                "Train that module with training.train."
            )
        feature_count = features.dimension(network, base.image_format.shape)
        _memory_estimate.validate_fit(recipe, split, feature_count, len(class_names), synthetic)
        validation_mask = _select_validation_images(split, synthetic, recipe.seed)
        network = network.clone(classes=len(class_names))
        variables = _train_network(
            network,
            base,
            split.take(~validation_mask),
            class_names,
            train=train,
            epochs=epochs,
            synthetic=None if synthetic is None else synthetic[~validation_mask],
            templates=drawn,
            seed=recipe.seed,
        )
    elif base.general and _options.prefers_pretrained_projection(recipe):
        projection = np.asarray(base.projection)
        embedding = base.scaler, _projection.select_transferable_columns(projection)
        if base.negative_features is not None:
            negative_features = _projection.select_transferable_columns(projection, np.asarray(base.negative_features))

    return fitting.fit(
        base.image_format,
        network,
        variables,
        split,
        class_names,
        recipe,
        held=validation_mask,
        synthetic=synthetic,
        embedding=embedding,
        negative_features=negative_features,
    )


def _select_validation_images(split: Split, synthetic: np.ndarray | None, seed: int) -> np.ndarray:
    """Returns the mask of the images that the CNN is not trained on. It has a real image if any can be held out."""
    mask = splits.hold_out(split.labels, split.groups, fraction=_VALIDATION_FRACTION, seed=seed)
    if synthetic is None or not synthetic[mask].all():
        return mask
    folds = splits.folds(split.labels, split.groups, count=round(1 / _VALIDATION_FRACTION), seed=seed)
    return next((fold for fold in folds if not synthetic[fold].all()), mask)


def choose_recipe(
    base: Recognizer,
    split: Split,
    *,
    synthetic: np.ndarray | None = None,
    train: str | None = None,
    small: bool = False,
    seed: int = 0,
) -> fitting.Recipe:
    """Returns the recipe of `mlf-kelm fit`: `fitting.TRANSFER` if `has_real_validation_images`, else `fitting.DRAWN`.

    Args:
      base: as in `fit`.
      split: as in `fit`.
      synthetic: as in `fit`.
      train: as in `fit`.
      small: the flag `--small`. It sets `broad`, unless the fit can reuse the pretrained projection of `base`, which
        already makes the model small.
      seed: the recipe's seed.
    """
    recipe = fitting.TRANSFER if has_real_validation_images(split, synthetic) else fitting.DRAWN
    has_pretrained_projection = base.general and train is None
    return dataclasses.replace(recipe, seed=seed, broad=small and not has_pretrained_projection)


def has_real_validation_images(split: Split, synthetic: np.ndarray | None = None) -> bool:
    """Returns whether a fit can validate on real images: whether a class that has some has at least two groups.

    Each image in the (n,) mask `synthetic` is a group of its own, so one photograph and one drawing are enough.
    """
    real_labels = split.labels if synthetic is None else split.labels[~synthetic]
    in_real_class = np.isin(split.labels, real_labels)
    return bool(in_real_class.any()) and splits.can_hold_out(split.labels[in_real_class], split.groups[in_real_class])


def with_drawings(
    drawn: drawings.Drawings,
    image_format: ImageFormat,
    split: Split | None = None,
    class_names: Sequence[str] = (),
    *,
    count: int | None = None,
    seed: int = 0,
) -> tuple[Split, tuple[str, ...], np.ndarray]:
    """Renders drawings, and returns a training split of any real images followed by the rendered ones.

    Args:
      drawn: from `drawings.load`.
      image_format: the model's image format.
      split: real photographs. A class may have photographs, drawings, or both.
      class_names: the names of the labels of `split`.
      count: the rendered images per class. By default 100 for up to 100 classes, falling to 40 for 200 to 750 classes
        and to 20 from 1500 on.
      seed: for the renderer.

    Returns:
      The split, its class names in natural order, and the mask of its synthetic images.
    """
    if count is None:
        class_counts, render_counts = zip(*_RENDERS_BY_CLASS_COUNT.items(), strict=True)
        count = round(np.interp(len(drawn.class_names), class_counts, render_counts))
    rendered = drawings.photographs(drawn, image_format, count=count, seed=seed)
    real = rendered.take(np.arange(0)) if split is None else split
    rendered = rendered._replace(
        labels=rendered.labels + len(class_names), groups=rendered.groups + real.groups.max(initial=-1) + 1
    )
    combined = Split(*map(np.concatenate, zip(real, rendered, strict=True)))
    all_names, label_map = _class_names.encode_names([*class_names, *drawn.class_names])
    synthetic = np.arange(len(combined.labels)) >= len(real.labels)
    return combined._replace(labels=label_map[combined.labels]), all_names, synthetic


def _train_network(
    network: cnn.Network,
    base: Recognizer,
    split: Split,
    class_names: Sequence[str],
    *,
    train: str,
    epochs: int | None,
    synthetic: np.ndarray | None,
    templates: drawings.Drawings | None,
    seed: int,
) -> features.Variables:
    """Returns the variables of `network` after training on `split`. "finetune" starts from those of `base`."""
    from mlf_kelm_jax import training  # Here, so that a fit without training does not wait for Optax's import.

    batch_size = sharding.round_up_to_device_count(_BATCH_SIZE)
    # Batches are sampled without replacement, so a tiny dataset is repeated to fill one.
    indices = np.arange(max(len(split.labels), batch_size)) % len(split.labels)
    split = split.take(indices)

    render_epoch = None
    if templates is not None and synthetic is not None:
        render_epoch = functools.partial(
            _render_epoch, split, class_names, synthetic[indices], templates, base.image_format, seed
        )
    settings = training.Settings(
        epochs=max(_MIN_EPOCHS, _MIN_TRAINING_IMAGES // len(indices)) if epochs is None else epochs,
        batch_size=batch_size,
        optimizer="muon",
        learning_rate=_LEARNING_RATES[train],
        weight_decay=0.05,
        label_smoothing=0.1,
        distortion=1,
        balance=0.5,
        seed=seed,
    )
    initial_variables = base.variables if train == "finetune" else None
    result = training.train(network, split.images, split.labels, settings, start=initial_variables, renew=render_epoch)
    return result.variables


def _render_epoch(
    split: Split,
    class_names: Sequence[str],
    synthetic: np.ndarray,
    templates: drawings.Drawings,
    image_format: ImageFormat,
    seed: int,
    epoch: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images and labels of `split`, with its `synthetic` images replaced by newly rendered ones."""
    _, label_map = _class_names.encode_names(templates.class_names, known=class_names)
    if label_map.max() >= len(class_names):
        raise InputError(f"drawn has the class {templates.class_names[label_map.argmax()]!r}, which class_names lacks.")
    rng = np.random.default_rng([seed, epoch])
    synthetic_count = int(synthetic.sum())
    count_per_class = math.ceil(synthetic_count / len(label_map))
    rendered = drawings.photographs(templates, image_format, count=count_per_class, seed=int(rng.integers(2**32)))
    rendered = rendered.take(rng.permutation(len(rendered.labels))[:synthetic_count])

    images, labels = split.images.copy(), split.labels.copy()
    images[synthetic] = rendered.images
    labels[synthetic] = label_map[rendered.labels]
    return images, labels
