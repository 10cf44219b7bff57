"""Validates a fit's labels, options and peak memory before any feature is computed."""

import numpy as np

from mlf_kelm_jax import metric
from mlf_kelm_jax._base import device
from mlf_kelm_jax._solvers import block_operator, dispatch
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _negatives, _options, _projection, _search
from mlf_kelm_jax.fitting._options import ProjectionKind, ResolvedOptions
from mlf_kelm_jax.fitting._recipe import Recipe

# The compiler, the compiled code, the CNN's batches, and what the allocator retains of them.
_OVERHEAD_BYTES = 2**30


def validate_labels(labels: np.ndarray, class_count: int) -> None:
    """Raises `InputError` unless `labels` has at least two classes, all of which have a name."""
    if (distinct_count := len(np.unique(labels))) < 2:
        raise InputError(f"split.labels must contain at least two classes, got {distinct_count}.")
    if labels.min() < 0 or labels.max() >= class_count:
        raise InputError(
            f"split.labels must be in [0, {class_count - 1}] for {class_count} class_names, "
            f"got values from {labels.min()} to {labels.max()}."
        )


def validate_fit(
    recipe: Recipe,
    split: Split,
    feature_count: int,
    class_count: int,
    synthetic: np.ndarray | None = None,
    *,
    has_embedding: bool = False,
) -> None:
    """Raises `InputError` or `TooLargeError` for a fit that cannot run.

    `feature_count` is the length of a pooled feature or, with `has_embedding`, of a projected one.
    """
    validate_labels(split.labels, class_count)
    samples = recipe.make_sample_index(split, np.zeros(len(split.labels), bool), synthetic)
    options = _options.resolve_options(
        recipe, sample_count=len(samples.labels), class_count=class_count, has_embedding=has_embedding
    )
    row_count = len(samples.labels) + _negatives.count_negatives(samples) + _negatives.GENERATED_SIGN_COUNT
    max_widths = {ProjectionKind.LDA: class_count + metric.PRINCIPAL, ProjectionKind.LDA_PCA: _projection.LDA_PCA_WIDTH}
    width = min(feature_count, max_widths.get(options.projection, feature_count))
    # On an accelerator, only the solver's arrays are in the device's memory.
    if device.get_profile().is_host:
        peak_bytes = estimate_peak_bytes(recipe, options, row_count, feature_count, width, class_count)
        device.require_memory(peak_bytes, f"A fit on {len(split.labels):,} images", "Use fewer images, or more memory.")
    if not options.centre_count:
        dispatch.plan_attempts(recipe.solver, row_count, width, class_count, traced=False, float64_input=False)


def estimate_peak_bytes(
    recipe: Recipe, options: ResolvedOptions, row_count: int, feature_count: int, width: int, class_count: int
) -> int:
    """Returns the peak memory of a fit on `row_count` rows, whose `feature_count` features are projected to `width`."""
    matrix_bytes = 4 * row_count * (width + class_count)  # The float32 features and targets.

    extraction_bytes = matrix_bytes
    if options.projection.is_learnt:
        # Three float32 copies of the unprojected features, and five float64 matrices the size of their covariance.
        extraction_bytes = 12 * min(row_count, _projection.MAX_SAMPLE_COUNT) * feature_count + 40 * feature_count**2

    train_count = min(row_count, recipe.search_rows)
    validation_count = min(row_count // 4, _search.MAX_VALIDATION_SAMPLES)
    score_count = len(recipe.gammas) * len(recipe.cs) * class_count
    search_bytes = 8 * (train_count + validation_count) * (train_count + 2 * width + 2 * score_count)

    if options.centre_count:
        solver_bytes = 40 * min(options.centre_count, row_count) ** 2  # Five float64 matrices of centres by centres.
    else:
        solver_bytes = block_operator.estimate_bytes(row_count, width, class_count, np.dtype(np.float32))
    return _OVERHEAD_BYTES + matrix_bytes + max(extraction_bytes, search_bytes, 2 * matrix_bytes + solver_bytes)
