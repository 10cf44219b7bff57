"""The LDA and PCA projection, and the projection that is learnt on a catalogue and reused by later fits.

The columns of a catalogue projection are the training classes' discriminants, then the directions that predict the
CNN's logits, and then exactly `PRETRAINED_WIDTH` transferable columns: the discriminants of all templates. A catalogue
with fewer discriminants than that is padded with zero columns, which add nothing to a distance. So the transferable
columns can be found by position, and the model file needs no record of them.
"""

import numpy as np

from mlf_kelm_jax import features, metric

# The number of transferable columns. It is part of the model file's format.
PRETRAINED_WIDTH = 214
# The columns of an LDA and PCA projection.
LDA_PCA_WIDTH = 256
# The maximum number of samples that a projection is learnt on, which bounds the memory for unprojected features.
MAX_SAMPLE_COUNT = 50_000

# The fraction of a catalogue projection's variance in each of its three parts.
_CLASS_VARIANCE_FRACTION = 0.4
_LOGIT_VARIANCE_FRACTION = 0.4
_TRANSFERABLE_VARIANCE_FRACTION = 0.2
# Leaves a quarter of an LDA and PCA projection's columns to principal directions, for classes that are added later.
_MAX_DISCRIMINANT_COUNT = 192
# The fraction of that projection's variance in its principal directions.
_PCA_VARIANCE_FRACTION = 0.6
# More than `metric.fit`'s default, so that the discriminants depend less on the classes that they were learnt on.
_TRANSFER_SHRINKAGE = 1.0


def fit_lda_pca_projection(scaled_features: np.ndarray, labels: np.ndarray, *, has_validation: bool) -> np.ndarray:
    """Returns the (d, up to 256) leading discriminants and principal directions.

    LDA contracts each class of the samples that it is learnt on. With no more samples than features it does so for any
    labels, which hides label errors. And without validation images, the contracted samples would set too low a
    threshold for unknown signs. In either case the result has only principal directions.
    """
    sample_count, feature_count = scaled_features.shape
    if not has_validation or sample_count <= feature_count:
        return round_to_float16(metric.principal_directions(scaled_features, count=LDA_PCA_WIDTH))
    discriminant_count = min(len(np.unique(labels)) - 1, _MAX_DISCRIMINANT_COUNT)
    projection = metric.fit(
        scaled_features,
        labels,
        principal=LDA_PCA_WIDTH - discriminant_count,
        shrinkage=_TRANSFER_SHRINKAGE,
        principal_share=_PCA_VARIANCE_FRACTION,
        most=discriminant_count,
    )
    return round_to_float16(projection)


def fit_catalogue_projection(
    scaled_features: np.ndarray, labels: np.ndarray, catalogue_outputs: features.Outputs, catalogue_labels: np.ndarray
) -> np.ndarray:
    """Returns the (d, r) projection that the module's docstring describes.

    Args:
      scaled_features: (n, d) of the training samples.
      labels: (n,).
      catalogue_outputs: the CNN's logits and the scaled features of the catalogue's images.
      catalogue_labels: (m,) the classes of the first m of those, or for a template of no class a label of its own. The
        other images do not affect the transferable columns.
    """
    class_directions = metric.fit(scaled_features, labels, principal=0)
    # The softmax is invariant to the mean of the logits.
    centred_logits = catalogue_outputs.logits - catalogue_outputs.logits.mean(1, keepdims=True)
    logit_directions = metric.fit_regression_directions(catalogue_outputs.features, centred_logits)
    transferable_directions = metric.discriminants(
        np.concatenate([scaled_features, catalogue_outputs.features[: len(catalogue_labels)]]),
        np.concatenate([labels, catalogue_labels]),
        count=PRETRAINED_WIDTH,
        shrinkage=_TRANSFER_SHRINKAGE,
    )
    padding = PRETRAINED_WIDTH - transferable_directions.shape[1]
    transferable_directions = np.pad(transferable_directions, [(0, 0), (padding, 0)])

    def scale_to_variance(directions: np.ndarray, variance: float) -> np.ndarray:
        return directions * np.sqrt(variance / (scaled_features @ directions).var(0).sum())

    parts = [
        scale_to_variance(class_directions, _CLASS_VARIANCE_FRACTION),
        scale_to_variance(logit_directions, _LOGIT_VARIANCE_FRACTION),
        scale_to_variance(transferable_directions, _TRANSFERABLE_VARIANCE_FRACTION),
    ]
    return round_to_float16(np.hstack(parts))


def select_transferable_columns(projection: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """Returns the columns of a `general` model's projection that suit other classes, without the zero padding.

    A model that was fitted on the result holds only these columns, and gives them all again. With (n, r) projected
    `values`, it returns the same columns of those.
    """
    is_nonzero = projection[:, -PRETRAINED_WIDTH:].any(0)
    return (projection if values is None else values)[:, -PRETRAINED_WIDTH:][:, is_nonzero]


def round_to_float16(projection: np.ndarray) -> np.ndarray:
    """Returns float32 values that the model file can store in 16 bits without loss."""
    return projection.astype(np.float16).astype(np.float32)
