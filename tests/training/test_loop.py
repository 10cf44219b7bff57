import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from helpers.training_examples import IMAGES, LABELS, ONE_EPOCH, STRIPE_IMAGES, STRIPE_LABELS, LinearClassifier
from mlf_kelm_jax import cnn, training
from mlf_kelm_jax.errors import InputError


def test_train_uses_renewed_examples_after_first_epoch():
    renewed_epochs = []

    def renew(epoch):
        renewed_epochs.append(epoch)
        return IMAGES, -IMAGES

    settings = training.Settings(epochs=30, batch_size=8, learning_rate=0.1)
    trained = training.train(nn.Dense(1), IMAGES, IMAGES, settings, loss=optax.squared_error, renew=renew)

    assert renewed_epochs == [*range(1, 30)]
    assert trained.variables["params"]["kernel"].item() < -0.7


def test_train_appends_new_generated_examples_to_each_batch():
    def generate(key):
        images = jax.random.uniform(key, (8, 1, 1, 40))
        return images, images[..., 1:].mean(3, keepdims=True)

    # `images` constrains only the first weight. Eight fixed generated examples could not determine the other 39.
    images = np.eye(1, 40, dtype=np.float32)[None, None].repeat(32, 0)
    targets = np.zeros_like(images[..., :1])
    settings = training.Settings(epochs=300, batch_size=8, learning_rate=0.03)
    network = nn.Dense(1, use_bias=False)

    trained = training.train(network, images, targets, settings, loss=optax.squared_error, generate=generate)

    np.testing.assert_allclose(trained.variables["params"]["kernel"][:, 0], [0] + [1 / 39] * 39, atol=0.005)


@pytest.mark.parametrize(("balance", "expected"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_train_balance_sets_frequency_of_rare_class(balance, expected):
    network = cnn.PaperCNN(classes=2, widths=(1, 1, 1), kernel_sizes=(1, 1, 1), dense_width=1)
    blank_images = np.zeros((200, 8, 8, 1), np.uint8)
    labels = (np.arange(200) < 20).astype(int)
    settings = training.Settings(epochs=40, batch_size=50, learning_rate=0.1, balance=balance)

    variables = training.train(network, blank_images, labels, settings).variables

    actual = jax.nn.softmax(jax.jit(network.apply)(variables, blank_images[:1]))[0, 1]
    assert actual == pytest.approx(expected, abs=0.03)


def test_train_raises_on_divergence():
    network = cnn.PaperCNN(classes=2, widths=(2, 2, 2), kernel_sizes=(1, 1, 1), dense_width=4)
    settings = training.Settings(epochs=1, batch_size=4, optimizer="sgd", learning_rate=1e6, weight_decay=1)
    with pytest.raises(InputError, match="Lower the learning_rate"):
        training.train(network, STRIPE_IMAGES, STRIPE_LABELS, settings)


def test_train_reinitialises_start_variables_of_another_shape(caplog):
    shapes = jax.eval_shape(LinearClassifier(5).init, jax.random.key(0), IMAGES)
    start = jax.tree.map(lambda leaf: np.full(leaf.shape, 3, np.float32), shapes)

    params = training.train(LinearClassifier(), IMAGES, LABELS, ONE_EPOCH, start=start).variables["params"]

    np.testing.assert_allclose(params["body"]["kernel"], 3, atol=0.01)
    np.testing.assert_allclose(params["head"]["bias"], 0, atol=0.01)
    assert "params/head/bias, params/head/kernel" in caplog.text
