"""An out-of-distribution score that compares an input with its class and with signs that the model lacks.

A distance alone cannot separate a blurred image of a known sign from a sharp image of a similar sign. Blur lowers the
similarity to every prototype, so the difference of two similarities is much less sensitive to it.
"""

from typing import NamedTuple

from mlf_kelm_jax.recognizer._confidence import Array

# The weight in the novelty of the similarity to the nearest negative. That to the class has a weight of -1.
_NEGATIVE_WEIGHT = 1.3
# The weight of the kernel ELM's own novelty.
_KERNEL_NOVELTY_WEIGHT = 0.3
# Subtracted from the sum, so that a typical known sign has a novelty of 0.
_NOVELTY_OFFSET = 0.14
# The similarity to the nearest negative counts as at least this, as for an image that shows no sign.
_MIN_NEGATIVE_SIMILARITY = 0.3
# With a `scale`, the prototypes have no effect where their classes score this much less than the predicted one.
_FADE_WIDTH = 0.1
# Keeps the norm of a zero vector positive.
_MIN_SQUARED_NORM = 1e-12


class Prototypes(NamedTuple):
    """Vectors in a whitened feature space. `fitting._prototypes` computes them.

    Attributes:
      origin: (r,) subtracted from the kernel ELM's input features.
      whitening: (r, r) applied after that.
      class_vectors: (p, r) the unit mean of each class or of each of its designs, and shorter vectors for exemplars.
      labels: (p,) the class of each of those.
      negative_vectors: (m, r) the means of signs of no class, of at most unit length.
      scale: None if the prototypes stand for every class. Otherwise they stand only for the classes that were added to
        a model without them, and this converts their novelty to the scale of the kernel ELM's.
    """

    origin: Array
    whitening: Array
    class_vectors: Array
    labels: Array
    negative_vectors: Array
    scale: Array | None = None


def normalise_rows(vectors: Array) -> Array:
    """Returns (n, r) `vectors` scaled to unit length."""
    return vectors / ((vectors * vectors).sum(1, keepdims=True) + _MIN_SQUARED_NORM) ** 0.5


def compute_directions(prototypes: Prototypes, embeddings: Array) -> Array:
    """Returns the (n, r) whitened unit vectors of (n, r) `embeddings`."""
    return normalise_rows((embeddings - prototypes.origin[None]) @ prototypes.whitening)


def compute_negative_similarities(prototypes: Prototypes, directions: Array) -> Array:
    """Returns the (n,) weighted cosine similarity of (n, r) `directions` to their nearest negatives."""
    return _NEGATIVE_WEIGHT * (directions @ prototypes.negative_vectors.T).max(1, initial=_MIN_NEGATIVE_SIMILARITY)


def compute_novelty(prototypes: Prototypes, embeddings: Array, scores: Array, kernel_novelty: Array) -> Array:
    """Returns the (n,) out-of-distribution score of (n, r) `embeddings` whose kernel ELM outputs are (n, k) `scores`.

    It grows with the cosine similarity to the nearest negative, and falls with that to the predicted class.
    `kernel_novelty` is the result of `_confidence.compute_novelty`.
    """
    xp = scores.__array_namespace__()
    directions = compute_directions(prototypes, embeddings)
    # A penalty selects the predicted class. Unlike an argmax, it is continuous where two scores tie.
    penalties = scores.max(1, keepdims=True) - scores[:, prototypes.labels]
    class_similarities = (directions @ prototypes.class_vectors.T - penalties).max(1)
    negative_similarities = compute_negative_similarities(prototypes, directions)
    novelty = negative_similarities - class_similarities + _KERNEL_NOVELTY_WEIGHT * kernel_novelty
    novelty = xp.maximum(novelty - _NOVELTY_OFFSET, 0)
    if prototypes.scale is None:
        return novelty
    applicability = xp.maximum(1 - penalties.min(1) / _FADE_WIDTH, 0)
    return xp.maximum(kernel_novelty, applicability * prototypes.scale * novelty)
