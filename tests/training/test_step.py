import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers.training_examples import IMAGES, LABELS
from mlf_kelm_jax import augment, training

SETTINGS = training.Settings(epochs=10, batch_size=8, learning_rate=0.5)
STEP_COUNT = 40


class StepRecorder(nn.Module):
    """Records the images, the weight and a sample of each random stream at every step, in the collection "log"."""

    @nn.compact
    def __call__(self, x, train):
        assert train
        weight = self.param("weight", nn.initializers.zeros, ())
        step = self.variable("log", "step", jnp.zeros, (), jnp.int32)
        samples = {stream: jax.random.uniform(self.make_rng(stream)) for stream in ("dropout", "other")}
        for name, value in {"images": x, "weight": weight, **samples}.items():
            shape = (STEP_COUNT, SETTINGS.batch_size, *x.shape[1:]) if name == "images" else STEP_COUNT
            log = self.variable("log", name, jnp.zeros, shape)
            log.value = log.value.at[step.value].set(jax.lax.stop_gradient(value))
        step.value += not self.is_initializing()
        return weight, x


def compute_mirror_loss(outputs, labels):
    """Returns 1 for each image whose orientation contradicts its label. The gradient in the weight is always 1."""
    weight, images = outputs
    is_mirrored = images[:, 0, 0, 0] == 0
    return weight - jax.lax.stop_gradient(weight) + (is_mirrored != labels)


@pytest.fixture(scope="module")
def trained():
    # The left column identifies the image, and the right column is 0.
    images = np.zeros((32, 2, 2, 1), np.uint8)
    images[:, :, 0, 0] = 1 + np.arange(32)[:, None]
    return training.train(StepRecorder(), images, [0] * 32, SETTINGS, loss=compute_mirror_loss, mirrored=(1, 0))


def test_step_receives_each_image_once_per_epoch_in_new_order(trained):
    image_ids = np.round(255 * np.asarray(trained.variables["log"]["images"]).max((2, 3, 4))).reshape(10, 32)
    np.testing.assert_array_equal(np.sort(image_ids), np.tile(1 + np.arange(32), (10, 1)))
    assert len(np.unique(image_ids, axis=0)) == 10


def test_step_follows_warmup_and_cosine_decay(trained):
    # With a constant gradient, the size of Adam's update is the learning rate.
    actual = -np.diff(np.append(trained.variables["log"]["weight"], trained.variables["params"]["weight"]))
    expected = [0.005, 0.2525, *0.25 * (1 + np.cos(np.pi * np.arange(38) / 38))]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_step_mirrors_images_with_their_labels(trained):
    is_mirrored = np.asarray(trained.variables["log"]["images"])[:, :, 0, 0, 0] == 0
    assert 0.4 < is_mirrored.mean() < 0.6
    assert len(np.unique(is_mirrored, axis=0)) > 30
    assert trained.losses == [0] * 10


def test_step_gives_each_random_stream_a_new_key(trained):
    log = trained.variables["log"]
    assert len(np.unique([log["dropout"], log["other"]])) == 2 * STEP_COUNT


@pytest.mark.parametrize("setting", ["jitter", "distortion"])
def test_step_augments_with_new_key_and_configured_strength(setting, monkeypatch):
    for name in "jitter", "distort":
        monkeypatch.setattr(augment, name, lambda key, x, strength: x + strength * jax.random.uniform(key, x.shape))
    settings = dataclasses.replace(SETTINGS, **{setting: 3.0})

    trained = training.train(StepRecorder(), np.zeros_like(IMAGES), LABELS, settings, loss=compute_mirror_loss)

    batches = trained.variables["log"]["images"]
    assert len(np.unique(batches, axis=0)) == STEP_COUNT
    assert np.mean(batches) == pytest.approx(1.5, abs=0.1)
