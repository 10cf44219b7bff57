"""Adds images and classes to a fitted recogniser, without needing its original training images."""

from collections.abc import Sequence

import numpy as np

from mlf_kelm_jax import kelm
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.data import _class_names, splits
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _classifier, _corrections, _host_solver, _negatives, _refitting, _sampling
from mlf_kelm_jax.fitting._features import NO_IMAGE, one_hot
from mlf_kelm_jax.fitting._recipe import MAX_SEED, TRANSFER, RefitSettings
from mlf_kelm_jax.fitting._sampling import NO_CLASS, SampleIndex
from mlf_kelm_jax.recognizer._model import Memory, Recognizer, remap_class_metadata

__all__ = ["add", "count_relabelled_images"]

# The centres that a Nyström model gains for each new class.
_CENTRES_PER_NEW_CLASS = 48
# Two rows within this squared distance are the same image. Rounding to float16 moves a row by a tenth of it.
_DUPLICATE_SQUARED_DISTANCE = 1e-4
# The C of the residual fit, for a model that stores no training data. A higher one fits the new images more closely.
_RESIDUAL_C = 10.0
# The weight of an old centre in that fit, relative to a new sample. A higher one changes the old scores less.
_OLD_CENTRE_WEIGHT = 3.0
# An old centre belongs to a class if its score for that class is at least this.
_MIN_CLASS_SCORE = 0.5


def add(
    model: Recognizer,
    images: np.ndarray,
    class_names: Sequence[str],
    *,
    synthetic: np.ndarray | None = None,
    seed: int = 0,
) -> Recognizer:
    """Returns a recogniser that is also fitted on `images`. The CNN, scaler, projection, γ and temperature stay.

    A model that stores its training data (`model.memory`) is refitted on the old and the new samples, and an image
    that it already has takes the new label. Any other model, such as the pretrained one, gets a second kernel ELM
    added, which fits its residuals on the new samples and is near zero at its old centres.

    A real image that is still misclassified then gets a higher weight, unless that would misclassify over 2% of the
    earlier training samples.

    Args:
      model: the recogniser, which is not modified.
      images: (n, size, size, channels), as from `recognizer.prepare`.
      class_names: the name of each image's class. Names that the model lacks become new classes.
      synthetic: as in `fitting.fit`.
      seed: for the augmentation, and the choice of new centres.

    Raises:
      InputError: if `images` is empty or has another shape or range, or if `seed` is out of range.
    """
    images = np.asarray(images)
    if not len(images) or images.shape != (len(class_names), *model.image_format.shape):
        raise InputError(
            f"images must have shape (n, {', '.join(map(str, model.image_format.shape))}) with n >= 1, and class_names "
            f"one name for each. Got shape {images.shape} and {len(class_names)} names."
        )
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"seed must be in [0, {MAX_SEED:,}], got {seed}.")
    contrast.check_range(images)

    all_names, labels = _class_names.encode_names(class_names, known=model.class_names)
    samples = _make_new_samples(model, labels, len(all_names), synthetic, seed)
    new_rows = _sampling.extract_features(
        model.network, model.variables, images, samples, seed=seed, embedding=(model.scaler, model.projection)
    )
    class_metadata = remap_class_metadata(model, range(len(model.class_names)), len(all_names))
    if model.memory is None:
        model = model._replace(classifier=_fit_residuals(model.classifier, new_rows, samples, len(all_names)))
        model = _refitting.extend_prototypes(model, new_rows, samples)
    else:
        model = _refit_classifier(model, model.memory, new_rows, samples, len(all_names), seed)
    return _refitting.update_unknown_flag(model._replace(class_names=all_names, class_metadata=class_metadata))


def count_relabelled_images(model: Recognizer, updated_model: Recognizer) -> int:
    """Returns how many training images of `model` have another label in `updated_model`, which `add` returned for it.

    The count is 0 for a model that does not record its training images.
    """
    if model.memory is None or model.memory.sources is None or updated_model.memory is None:
        return 0
    old_labels = model.memory.labels
    is_relabelled = old_labels != updated_model.memory.labels[: len(old_labels)]
    return len(np.unique(model.memory.sources[is_relabelled]))


def _make_new_samples(
    model: Recognizer, labels: np.ndarray, class_count: int, synthetic: np.ndarray | None, seed: int
) -> SampleIndex:
    """Returns the index of the new images, with enough augmented samples for each class to reach the minimum size."""
    if model.memory is None:
        augmentations_per_image = TRANSFER.views
        is_new_class = np.arange(class_count) >= len(model.class_names)
        missing_counts = np.where(is_new_class, TRANSFER.fewest_rows, 0)
    else:
        settings = RefitSettings.from_dict(model.memory.settings)
        augmentations_per_image = settings.augmentations_per_image
        stored_labels = model.memory.labels[model.memory.labels != NO_CLASS]
        missing_counts = settings.min_samples_per_class - np.bincount(stored_labels, minlength=class_count)
    return _sampling.make_sample_index(
        labels, views=augmentations_per_image, min_samples_per_class=missing_counts, synthetic=synthetic, seed=seed
    )


def _refit_classifier(
    model: Recognizer, training_data: Memory, new_rows: np.ndarray, samples: SampleIndex, class_count: int, seed: int
) -> Recognizer:
    """Returns `model` with its kernel ELM refitted on, and its training data extended by, the new samples."""
    stored_rows = model.training_rows()
    is_real_image = samples.real_mask
    image_rows, image_labels = new_rows[is_real_image], samples.labels[is_real_image]
    stored_labels, keep = _relabel_duplicates(training_data, stored_rows, new_rows, samples)
    new_rows, samples = new_rows[keep], samples.take(keep)

    training_data = training_data._replace(labels=np.concatenate([stored_labels, samples.labels]))
    if training_data.sources is not None:
        first_new_index = training_data.sources.max() + 1
        new_sources = np.where(samples.synthetic, NO_IMAGE, first_new_index + samples.image_indices)
        training_data = training_data._replace(
            sources=np.concatenate([training_data.sources, new_sources]),
            settings={_refitting.FIRST_ADDED_IMAGE_KEY: int(first_new_index)} | training_data.settings,
        )

    state, is_exact = model.classifier, training_data.features is None
    settings = RefitSettings.from_dict(training_data.settings)
    rows, targets = np.concatenate([stored_rows, new_rows]), one_hot(training_data.labels, class_count)
    old_class_count = len(model.class_names)
    candidates = np.flatnonzero(samples.labels >= old_class_count)
    new_centre_count = _CENTRES_PER_NEW_CLASS * (class_count - old_class_count)
    new_centres = new_rows[candidates[splits.thin(samples.labels[candidates], new_centre_count, seed=seed)]]
    # An image that was stored already has no new row.
    image_row_indices = _host_solver.find_nearest(image_rows, rows) if len(image_rows) else np.zeros(0, int)

    initial_weights = np.ones(len(rows), np.float32)
    if training_data.weights is not None:
        initial_weights[: len(stored_rows)] = training_data.weights
    if len(candidates):  # A generated negative may show a new class.
        negative_indices = np.flatnonzero(stored_labels == NO_CLASS)
        is_inside = _negatives.is_inside_class(rows[negative_indices], new_rows[candidates], samples.labels[candidates])
        initial_weights[negative_indices[is_inside]] = 0

    def get_row_weights(image_weights: np.ndarray) -> np.ndarray | None:
        weights = initial_weights.copy()
        weights[image_row_indices] = image_weights
        return None if (weights == 1).all() else weights

    def fit_weighted(image_weights: np.ndarray) -> kelm.State:
        weights = get_row_weights(image_weights)
        if is_exact:  # Its centres are the stored rows.
            return kelm.extend(state, new_rows, targets, c=settings.c, sample_weight=weights, solver=settings.solver)
        centres = np.concatenate([state.uncentred(), new_centres])
        if image_weights.max(initial=1) > 1:
            centres = _classifier.remove_near_duplicates(np.concatenate([centres, image_rows[image_weights > 1]]))
        return _refitting.fit_nystrom(state, rows, targets, weights, centres, settings.c)

    has_class = stored_labels != NO_CLASS
    classifier, image_weights = _corrections.fit_with_corrections(
        fit_weighted, image_rows, image_labels, stored_rows[has_class], stored_labels[has_class]
    )
    features = None if is_exact else rows.astype(np.float16)
    return model._replace(
        classifier=classifier, memory=training_data._replace(features=features, weights=get_row_weights(image_weights))
    )


def _relabel_duplicates(
    training_data: Memory, stored_rows: np.ndarray, new_rows: np.ndarray, samples: SampleIndex
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each stored image that is added again its new label.

    Returns:
      The updated labels of `stored_rows`, and the mask of the new samples that are not stored already.
    """
    has_sources = training_data.sources is not None
    sources = np.arange(len(stored_rows)) if training_data.sources is None else training_data.sources
    labels = training_data.labels.copy()
    keep = np.ones(len(new_rows), bool)

    # Sample i is image i without augmentation, so these also index the new images.
    real_indices = np.flatnonzero(samples.real_mask)
    matches, stored_indices = _host_solver.find_close_pairs(
        new_rows[real_indices], stored_rows, _DUPLICATE_SQUARED_DISTANCE
    )
    for image_index, stored_index in zip(real_indices[matches], stored_indices, strict=True):
        if sources[stored_index] == NO_IMAGE:
            labels[stored_index] = samples.labels[image_index]
        else:
            # Flipped samples that have the mirrored class keep it, because the model does not store that mapping.
            is_same_image = (sources == sources[stored_index]) & (labels == labels[stored_index])
            labels[is_same_image] = samples.labels[image_index]
        is_redundant = samples.image_indices == image_index
        if not has_sources:  # The stored augmented samples cannot be identified, so new ones must outweigh them.
            is_redundant &= ~samples.augmented
        keep &= ~is_redundant
    return labels, keep


def _fit_residuals(state: kelm.State, new_rows: np.ndarray, samples: SampleIndex, class_count: int) -> kelm.State:
    """Returns the sum of `state` and a kernel ELM that fits its residuals on `new_rows`, and zero on its centres."""
    old_centres = state.uncentred()
    class_padding = (0, class_count - state.alpha.shape[1])
    old_scores = np.pad(kelm.scores(state, new_rows), [(0, 0), class_padding])
    residuals = one_hot(samples.labels, class_count) - old_scores
    targets = np.pad(residuals, [(len(old_centres), 0), (0, 0)])

    sample_weight = np.concatenate([np.full(len(old_centres), _OLD_CENTRE_WEIGHT), np.ones(len(new_rows))])
    # An old centre that is one of the new images must not hold that image's scores in place.
    _, duplicate_indices = _host_solver.find_close_pairs(
        new_rows[~samples.augmented], old_centres, _DUPLICATE_SQUARED_DISTANCE
    )
    sample_weight[duplicate_indices] = 0
    is_real_image = samples.real_mask

    def fit_weighted(image_weights: np.ndarray) -> kelm.State:
        weights = sample_weight.copy()
        weights[len(old_centres) + np.flatnonzero(is_real_image)] = image_weights
        correction = kelm.extend(state, new_rows, targets, c=_RESIDUAL_C, sample_weight=weights)
        alpha = correction.weights() + np.pad(state.weights(), [(0, len(new_rows)), class_padding])
        alpha_sum = np.asarray(correction.total) + np.pad(state.total, class_padding)
        return correction.with_weights(alpha, alpha_sum)._replace(
            needs_float64=state.needs_float64 | correction.needs_float64, is_regression=state.is_regression
        )

    centre_scores = np.asarray(kelm.scores(state, old_centres))
    # The centres' labels are not stored. Those without a high score are negatives.
    has_class = centre_scores.max(1) >= min(_MIN_CLASS_SCORE, centre_scores.max())
    return _corrections.fit_with_corrections(
        fit_weighted,
        new_rows[is_real_image],
        samples.labels[is_real_image],
        old_centres[has_class],
        centre_scores[has_class].argmax(1),
    )[0]
