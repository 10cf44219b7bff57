"""The stages of a fit, in the one order that the commands, the library and the experiments share.

features -> search over γ and C -> validation outputs -> calibration, and the final fit on all samples.
"""

import functools
import logging
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import numpy as np

from mlf_kelm_jax import features, kelm, selection
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import (
    _calibration,
    _classifier,
    _features,
    _memory_estimate,
    _options,
    _prototypes,
    _sampling,
    _search,
)
from mlf_kelm_jax.fitting._calibration import ValidationOutputs
from mlf_kelm_jax.fitting._classifier import Hyperparameters
from mlf_kelm_jax.fitting._features import Catalogue, TrainingFeatures
from mlf_kelm_jax.fitting._options import ProjectionKind, ResolvedOptions
from mlf_kelm_jax.fitting._recipe import TRANSFER, Recipe, RefitSettings
from mlf_kelm_jax.fitting._sampling import Embedding
from mlf_kelm_jax.recognizer._model import Memory, Recognizer

# Takes a stage's name and a function that computes its arrays, and returns those arrays.
Cache = Callable[[str, Callable[[], npz.Arrays]], npz.Arrays]

# The groups are divided into this many folds.
_FOLD_COUNT = 5
# From this many images on, one fold is enough for validation. Fewer images are cross-validated on all folds.
_MIN_IMAGES_FOR_SINGLE_FOLD = 1000
# Up to this many samples, validating an exact kernel ELM on the host is faster than compiling a fit for each fold.
_MAX_HOST_VALIDATION_SAMPLES = 3000

_log = logging.getLogger(__name__)


def _compute_uncached(stage: str, compute: Callable[[], npz.Arrays]) -> npz.Arrays:
    return compute()


class KernelStages:
    """The stages from training features to a kernel ELM. Each property is computed when it is first read.

    Args:
      training: the features.
      groups: (n,) the group of each image.
      folds: (n,) masks of validation images.
      class_count: the number of classes.
      recipe: gives the search's settings, the solver and the seed.
      cache: stores each stage's arrays.
      centre_count: the number of Nyström centres from `resolve_options`, or 0 for the exact kernel ELM.
    """

    def __init__(
        self,
        training: TrainingFeatures,
        groups: np.ndarray,
        folds: list[np.ndarray],
        class_count: int,
        recipe: Recipe,
        cache: Cache = _compute_uncached,
        centre_count: int = 0,
    ) -> None:
        self.training = training
        self.folds = folds
        self._groups = groups
        self._class_count = class_count
        self._recipe = recipe
        self._cache = cache
        self._centre_count = centre_count
        self._fold_states: dict[bytes, kelm.State] = {}

    @functools.cached_property
    def trials(self) -> list[selection.Trial]:
        """Every pair of γ and C with its validation metrics, best first."""

        def compute() -> npz.Arrays:
            trials = _search.search_hyperparameters(
                self.training, self._groups, self.folds, self._class_count, self._recipe
            )
            return {"trials": np.array(trials)}

        return [selection.Trial(*values) for values in self._cache("selection", compute)["trials"].tolist()]

    @functools.cached_property
    def hyperparameters(self) -> Hyperparameters:
        """The best γ and C. A recipe with only one pair needs no search."""
        if len(self._recipe.gammas) == len(self._recipe.cs) == 1:
            return Hyperparameters(float(self._recipe.gammas[0]), float(self._recipe.cs[0]))
        return Hyperparameters(self.trials[0].gamma, self.trials[0].c)

    def fit_without_fold(self, fold: np.ndarray) -> kelm.State:
        """Returns the kernel ELM that is fitted without the images in the (n,) mask `fold`."""
        state = self._fold_states.get(fold.tobytes())
        if state is None:
            state = self._fit_samples(~fold[self.training.samples.image_indices])
            if self._centre_count:  # An exact state is as large as the features, so it is not retained.
                self._fold_states[fold.tobytes()] = state
        return state

    @functools.cached_property
    def validation_outputs(self) -> ValidationOutputs:
        """The outputs on each fold of the kernel ELM that is fitted without it, concatenated."""
        hyperparameters = self.hyperparameters  # Outside `compute`, so that this stage's time excludes the search.

        def compute() -> npz.Arrays:
            if not self._centre_count and len(self.training.features) <= _MAX_HOST_VALIDATION_SAMPLES:
                outputs = _calibration.cross_validate_on_host(
                    self.training, self._class_count, hyperparameters, self.folds
                )
            else:
                outputs = [
                    _calibration.score_fold(self.training, self.fit_without_fold(fold), fold) for fold in self.folds
                ]
            return ValidationOutputs(*map(np.concatenate, zip(*outputs, strict=True)))._asdict()

        return ValidationOutputs(**self._cache("validation", compute))

    @functools.cached_property
    def state(self) -> kelm.State:
        """The kernel ELM that is fitted on all samples."""
        gamma, c = self.hyperparameters  # Outside `compute`, so that this stage's time excludes the search.

        def compute() -> npz.Arrays:
            _log.info(
                "Fitting %d rows of %d features, with γ = %g and C = %g.", *self.training.features.shape, gamma, c
            )
            return kelm.to_arrays(self._fit_samples(slice(None)))

        return kelm.from_arrays(self._cache("fit", compute))

    def _fit_samples(self, sample_mask: np.ndarray | slice) -> kelm.State:
        return _classifier.fit_classifier(
            self.training.get_rows(sample_mask),
            self.training.get_labels(sample_mask),
            self._class_count,
            self.hyperparameters,
            centre_count=self._centre_count,
            solver=self._recipe.solver,
            seed=self._recipe.seed,
        )


class Stages:
    """The stages from images and a trained CNN to a recogniser. Each property is computed when it is first read.

    The arguments are those of `fit`, whose `held` is `validation_mask` here. `cache` stores each stage's arrays, and
    `catalogue()` renders extra training images. `generate_negatives` adds generated signs with all-zero targets.
    """

    def __init__(
        self,
        image_format: ImageFormat,
        network: nn.Module,
        variables: features.Variables,
        split: Split,
        class_names: Sequence[str],
        recipe: Recipe,
        validation_mask: np.ndarray | None = None,
        cache: Cache = _compute_uncached,
        synthetic: np.ndarray | None = None,
        catalogue: Callable[[], Catalogue | None] | None = None,
        embedding: Embedding | None = None,
        generate_negatives: bool = False,
    ) -> None:
        self._image_format = image_format
        self._network = network
        self._variables = variables
        self._split = split
        self._class_names = tuple(class_names)
        self._recipe = recipe
        self._validation_mask = validation_mask
        self._cache = cache
        self._synthetic = synthetic
        self._render_catalogue = catalogue
        self._embedding = embedding
        self._generate_negatives = generate_negatives

    @functools.cached_property
    def _options(self) -> ResolvedOptions:
        samples = self._recipe.make_sample_index(self._split, np.zeros(len(self._split.labels), bool), self._synthetic)
        return _options.resolve_options(
            self._recipe,
            sample_count=len(samples.labels),
            class_count=len(self._class_names),
            has_embedding=self._embedding is not None,
            has_catalogue=self._render_catalogue is not None,
        )

    @functools.cached_property
    def _folds(self) -> list[np.ndarray]:
        if self._validation_mask is not None:
            return [self._validation_mask]
        return make_folds(self._split, self._options.projection, self._synthetic, self._recipe.seed)

    @functools.cached_property
    def training_features(self) -> TrainingFeatures:
        """The features that the kernel ELM is fitted on."""
        network, variables, split, recipe = self._network, self._variables, self._split, self._recipe
        validation_mask = self._folds[0] if self._folds else np.zeros(len(split.labels), bool)
        samples = recipe.make_sample_index(split, validation_mask, self._synthetic)
        projection_kind = self._options.projection

        def compute() -> npz.Arrays:
            if self._embedding is not None:
                training = _features.extract_pretrained_features(
                    network, variables, split, samples, self._embedding, seed=recipe.seed
                )
            else:
                catalogue = self._render_catalogue() if self._render_catalogue else None
                training = _features.fit_training_features(
                    network, variables, split, samples, recipe, projection_kind, validation_mask, catalogue
                )
            if self._generate_negatives:
                training = _features.add_generated_negatives(training, network, variables, self._image_format)
            return training.to_arrays()

        return TrainingFeatures.from_arrays(self._cache("features", compute), samples)

    @functools.cached_property
    def kernel_stages(self) -> KernelStages:
        """The stages that follow the features."""
        training, groups, folds = self.training_features, self._split.groups, self._folds
        if not folds:
            # No class has two groups. So each sample is treated as a synthetic image in a group of its own.
            labels = training.samples.labels
            groups = np.arange(len(labels))
            samples = _sampling.make_sample_index(labels, synthetic=np.ones(len(labels), bool))
            training = training._replace(samples=samples)
            folds = splits.folds(labels, groups, count=_FOLD_COUNT, seed=self._recipe.seed)[:1]
        class_count = len(self._class_names)
        return KernelStages(training, groups, folds, class_count, self._recipe, self._cache, self._options.centre_count)

    def make_recognizer(self, state: kelm.State) -> Recognizer:
        """Returns a recogniser with the kernel ELM `state`, and with no calibration and no stored training data."""
        return Recognizer(
            image_format=self._image_format,
            network=self._network,
            variables=self._variables,
            scaler=self.training_features.scaler,
            classifier=state,
            class_names=self._class_names,
            projection=jax.device_put(self.training_features.projection),
            general=self._options.projection in (ProjectionKind.PRETRAINED, ProjectionKind.CATALOGUE),
        )

    @functools.cached_property
    def model(self) -> Recognizer:
        """The calibrated recogniser, fitted on every image, with the training data that `adding.add` needs."""
        recipe = self._recipe
        calibration = _calibration.fit_calibration(self.kernel_stages.validation_outputs)
        settings = RefitSettings(recipe.views, recipe.fewest_rows, recipe.solver, self.kernel_stages.hyperparameters.c)
        training_data = Memory(
            labels=self.training_features.get_labels(),
            # An exact kernel ELM already holds every row, as its centres.
            features=self.training_features.get_rows().astype(np.float16) if self._options.centre_count else None,
            settings=settings.to_dict(),
            sources=self.training_features.get_source_images(),
        )
        return self.make_recognizer(self.kernel_stages.state)._replace(calibration=calibration, memory=training_data)


def _add_prototypes(model: Recognizer, stages: KernelStages, negative_features: np.ndarray) -> Recognizer:
    """Returns `model` with prototypes, and calibrated for their novelty."""
    negative_features = negative_features.astype(np.float16)
    training, outputs = stages.training, stages.validation_outputs
    novelty = _calibration.cross_validate_prototypes(training, stages.folds, outputs, negative_features)
    prototypes = _prototypes.fit_prototypes(training.features, training.samples.labels, negative_features)
    return model._replace(
        calibration=_calibration.fit_calibration(outputs._replace(novelty=novelty), _calibration.PROTOTYPE_BOUNDS),
        negative_features=negative_features,
        prototypes=jax.device_put(prototypes),
    )


def fit(
    image_format: ImageFormat,
    network: nn.Module,
    variables: features.Variables,
    split: Split,
    class_names: Sequence[str],
    recipe: Recipe = TRANSFER,
    *,
    held: np.ndarray | None = None,
    synthetic: np.ndarray | None = None,
    embedding: Embedding | None = None,
    negative_features: np.ndarray | None = None,
) -> tuple[Recognizer, selection.Trial]:
    """Fits a calibrated recogniser on top of a trained CNN.

    It extracts features, selects γ and C on validation groups, calibrates on those groups, and then fits on every
    image. If no class has two groups, it validates on augmented samples instead.

    Args:
      image_format: the size and the channels of the CNN's input.
      network: any Linen module that sows feature maps.
      variables: that module's variables.
      split: the n training images.
      class_names: a name for each label.
      recipe: the settings.
      held: an (n,) mask of the validation images. If the CNN was trained on this split, give the images that it was
        not trained on. By default, whole groups are sampled.
      synthetic: an (n,) mask of the images that come from `drawings.photographs`. They are not augmented.
      embedding: a pretrained scaler and (d, r) projection, to use instead of fitting them. The recipe's `metric` and
        `broad` must then be False.
      negative_features: (m, r) features of many signs under `embedding`. The model flags an input that resembles one of
        them more than its class. Without them, a fit with augmented or rendered samples gives all-zero targets to a
        few hundred generated signs.

    Returns:
      The recogniser, and its γ and C with their validation accuracy and squared error. Those are measured on real
      images if the validation set has any, and otherwise on synthetic ones.

    Raises:
      InputError: for fewer than two classes, a label without a name, an invalid mask, or contradictory options.
      TooLargeError: before any features are computed, if the fit would exceed the free memory.
    """
    for name, mask in {"held": held, "synthetic": synthetic}.items():
        if mask is not None and (mask.shape != split.labels.shape or mask.dtype != bool):
            raise InputError(
                f"{name} must be a boolean mask of shape {split.labels.shape}, got {mask.dtype} of shape {mask.shape}."
            )
    if held is not None and (held.all() or not held.any()):
        raise InputError(f"held must select some but not all of the {len(held):,} images, got {held.sum():,}.")
    if negative_features is not None and (embedding is None or negative_features.shape[1:] != embedding[1].shape[1:]):
        raise InputError(
            f"negative_features has shape {negative_features.shape}, and needs an embedding with as many columns."
        )
    feature_count = embedding[1].shape[1] if embedding else features.dimension(network, image_format.shape)
    _memory_estimate.validate_fit(
        recipe, split, feature_count, len(class_names), synthetic, has_embedding=embedding is not None
    )
    stages = Stages(
        image_format,
        network,
        variables,
        split,
        class_names,
        recipe,
        held,
        synthetic=synthetic,
        embedding=embedding,
        generate_negatives=negative_features is None,
    )
    model, outputs = stages.model, stages.kernel_stages.validation_outputs
    if negative_features is None or embedding is None:
        model = model._replace(calibration=_calibration.fit_calibration(outputs, _calibration.KERNEL_BOUNDS))
    else:
        # The fit has multiplied the pretrained scaler by one factor.
        gain = np.float32(np.sum(model.scaler.factor) / np.sum(embedding[0].factor))
        model = _add_prototypes(model, stages.kernel_stages, gain * negative_features)
    gamma, c = stages.kernel_stages.hyperparameters
    return model, selection.Trial(gamma, c, float(outputs.correct.mean()), outputs.squared_error)


def make_folds(
    split: Split, projection_kind: ProjectionKind, synthetic: np.ndarray | None, seed: int
) -> list[np.ndarray]:
    """Returns (n,) masks of validation images: none if no class has two groups, and otherwise one or several."""
    if not splits.can_hold_out(split.labels, split.groups):
        return []
    folds = splits.folds(split.labels, split.groups, count=_FOLD_COUNT, seed=seed)
    if synthetic is not None:
        # The first fold may be the only one that is used, so it should contain real images if there are any.
        folds.sort(key=lambda fold: bool(synthetic[fold].all()))
    # A learnt projection is supervised by the labels of all folds but one.
    if projection_kind.is_learnt or len(split.labels) >= _MIN_IMAGES_FOR_SINGLE_FOLD:
        return folds[:1]
    return folds
