import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers.training_examples import IMAGES, LABELS, LinearClassifier
from mlf_kelm_jax import training


class TwoHeadNetwork(nn.Module):
    """Has an unhashable field, batch statistics, dropout, partitioned and bfloat16 parameters, and sown values."""

    widths: list

    @nn.compact
    def __call__(self, x, *, deterministic, axis_name):
        x = nn.BatchNorm(deterministic, momentum=0.8, axis_name=axis_name, name="norm")(x)
        kernel_init = nn.with_partitioning(nn.initializers.lecun_normal(), (None, None))
        x = nn.Dropout(0.02, deterministic=deterministic)(nn.Dense(self.widths[0], kernel_init=kernel_init)(x))
        self.sow("intermediates", "maps", x)
        self.sow("metrics", "mean", x.mean())
        return {"heatmap": nn.Dense(1)(x), "size": nn.Dense(1, param_dtype=jnp.bfloat16)(x.mean((1, 2)))}


NETWORK = TwoHeadNetwork([8])
TARGETS = 1 - 2 * IMAGES, {"size": 4 * IMAGES.mean((1, 2))}


def compute_two_head_loss(outputs, targets):
    return jnp.mean((outputs["heatmap"] - targets[0]) ** 2) + jnp.mean((outputs["size"] - targets[1]["size"]) ** 2)


def train_two_head_network(checkpoint_dir):
    settings = training.Settings(epochs=12, batch_size=8, learning_rate=0.1)
    return training.train(NETWORK, IMAGES, TARGETS, settings, loss=compute_two_head_loss, checkpoint_dir=checkpoint_dir)


@pytest.fixture(scope="module")
def checkpoint_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def trained(checkpoint_dir):
    return train_two_head_network(checkpoint_dir)


def test_train_custom_module_fits_pytree_targets(trained):
    outputs = jax.jit(lambda: NETWORK.apply(trained.variables, IMAGES, deterministic=True, axis_name=None))()
    assert compute_two_head_loss(outputs, TARGETS) < 0.15  # The best constant outputs give 0.7.


def test_train_custom_module_updates_statistics_and_drops_sown_collections(trained):
    assert set(trained.variables) == {"params", "batch_stats"}
    assert trained.variables["batch_stats"]["norm"]["mean"] == pytest.approx(IMAGES.mean(), abs=0.03)


def test_train_custom_module_restores_bfloat16_parameters(trained, checkpoint_dir):
    restored = train_two_head_network(checkpoint_dir)
    assert (trained.resumed, restored.resumed) == (False, True)
    jax.tree.map(np.testing.assert_array_equal, restored.variables, trained.variables)


def test_train_label_smoothing_sets_learned_probabilities():
    network, blank_images = LinearClassifier(3), np.zeros_like(IMAGES)
    settings = training.Settings(epochs=60, batch_size=8, learning_rate=0.05, label_smoothing=0.3)
    variables = training.train(network, blank_images, np.zeros_like(LABELS), settings).variables
    actual = jax.nn.softmax(network.apply(variables, blank_images[:1]))[0]
    np.testing.assert_allclose(actual, [0.8, 0.1, 0.1], atol=0.01)


def test_train_recompiles_loss_whose_closure_changed():
    images = np.ones((8, 1, 1, 1), np.float32)
    settings = training.Settings(epochs=60, batch_size=8, learning_rate=0.3)
    closure = {}

    def compute_loss(outputs, labels):
        return (outputs - closure["target"]) ** 2

    for expected in 1, -3:
        closure["target"] = expected
        variables = training.train(nn.Dense(1), images, images, settings, loss=compute_loss).variables
        assert nn.Dense(1).apply(variables, images[:1]).item() == pytest.approx(expected, abs=0.2)
