import jax
import numpy as np
import pytest

from mlf_kelm_jax import cnn, training
from mlf_kelm_jax.training import _optimizer


@pytest.mark.parametrize("name", training.OPTIMIZERS)
def test_make_optimizer_decays_only_kernels(name):
    network = cnn.ModernCNN(classes=2, widths=(2, 2, 2), dense_width=0, transformer=True)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 16, 16, 1), np.uint8))["params"]
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), shapes)
    zero_gradients = jax.tree.map(np.zeros_like, params)
    optimizer = _optimizer.make_optimizer(training.Settings(epochs=1, optimizer=name, weight_decay=0.5), 10)

    updates, _ = jax.jit(lambda: optimizer.update(zero_gradients, optimizer.init(params), params))()

    for key_path, actual in jax.tree.leaves_with_path(updates):
        expected = -5e-4 if key_path[-1].key.endswith("kernel") else 0
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
