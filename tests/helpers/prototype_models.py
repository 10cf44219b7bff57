"""Recognisers whose feature is their pooled input, so that a test can choose the features."""

import functools

import flax.linen as nn
import numpy as np

from mlf_kelm_jax import features, fitting
from mlf_kelm_jax.data.dataset import ImageFormat, Split

IMAGE_FORMAT = ImageFormat(12, colour=True)
CLASS_NAMES = ("a", "b", "c")
# The 3 × 3 colour patterns of 40 signs. The first three are the classes, and signs 3 to 5 resemble them in turn.
PATTERNS = np.random.default_rng(0).uniform(40, 215, (40, 3, 3, 3))
PATTERNS[3:6] = 0.5 * PATTERNS[:3] + 0.5 * PATTERNS[3:6]


class PixelNetwork(nn.Module):
    """Sows its input as the only feature map."""

    @nn.compact
    def __call__(self, images):
        self.sow("intermediates", "pixels", images)
        return images.mean((1, 2))


def make_images(sign_indices, seed=0, noise=10):
    """Returns one image of each of `PATTERNS[sign_indices]`, with noise in each cell."""
    patterns = PATTERNS[np.asarray(sign_indices)]
    noisy = patterns + np.random.default_rng(seed).normal(0, noise, patterns.shape)
    return noisy.clip(0, 255).astype(np.uint8).repeat(4, 1).repeat(4, 2)


@functools.cache
def fit_model(centre_count=0):
    """Returns a model of `CLASS_NAMES` from 20 images each, whose negative features are those of all `PATTERNS`."""
    network, labels = PixelNetwork(), np.arange(60) % 3
    pooled = features.extract(network, {}, make_images(np.arange(len(PATTERNS)), noise=0)).features
    embedding = features.fit_scaler(pooled), np.eye(pooled.shape[1], dtype=np.float32)
    split = Split(make_images(labels), labels, np.arange(60), np.full(60, IMAGE_FORMAT.size))
    recipe = fitting.Recipe(gammas=(0.1,), cs=(10.0,), centres=centre_count)
    negative_features = features.scale(embedding[0], pooled)
    return fitting.fit(
        IMAGE_FORMAT, network, {}, split, CLASS_NAMES, recipe, embedding=embedding, negative_features=negative_features
    )[0]
