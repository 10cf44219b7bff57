"""Small modules and synthetic data for the tests of `training`."""

import flax.linen as nn
import numpy as np

from mlf_kelm_jax import training

IMAGES = np.random.default_rng(0).random((32, 2, 2, 1), np.float32)
LABELS = (IMAGES[:, 0, 0, 0] > 0.5).astype(int)
ONE_EPOCH = training.Settings(epochs=1, batch_size=8)

# Horizontal stripes for class 0 and vertical stripes for class 1, with noise.
STRIPE_LABELS = np.arange(280) % 2
_STRIPES = np.indices((16, 16))[..., None] // 2 % 2
STRIPE_IMAGES = (200 * _STRIPES[STRIPE_LABELS] + np.random.default_rng(0).integers(0, 50, (280, 16, 16, 1))).astype(
    np.uint8
)


class LinearClassifier(nn.Module):
    classes: int = 2
    gain: float = 1.0

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, name="body")(self.gain * x.reshape(len(x), -1))
        return nn.Dense(self.classes, name="head")(x)
