from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers.training_examples import IMAGES, LABELS, ONE_EPOCH, STRIPE_IMAGES, STRIPE_LABELS, LinearClassifier
from mlf_kelm_jax import cnn, training
from mlf_kelm_jax.training import _checkpoint

NETWORK = cnn.ModernCNN(classes=2, widths=(2, 2, 2), dense_width=4)
SETTINGS = training.Settings(epochs=3, batch_size=4, learning_rate=0.01, jitter=0.5)


def train_cnn(checkpoint_dir, images=STRIPE_IMAGES):
    return training.train(NETWORK, images, STRIPE_LABELS, SETTINGS, checkpoint_dir=checkpoint_dir)


def get_checkpoint_name(network, images=IMAGES, labels=LABELS, settings=ONE_EPOCH, **kwargs):
    """Returns the name of the file that `train` looks for, without training."""
    with mock.patch.object(_checkpoint, "load_checkpoint", side_effect=LookupError) as load, pytest.raises(LookupError):
        training.train(network, images, labels, settings, checkpoint_dir="unused", **kwargs)
    return load.call_args.args[0].name


@pytest.fixture(scope="module")
def uninterrupted():
    return train_cnn(None)


def test_train_built_in_network_converges_and_updates_statistics(uninterrupted):
    assert uninterrupted.losses[-1] < 0.3
    assert np.all(uninterrupted.variables["batch_stats"]["C1_norm"]["var"] != 1)


def test_train_resumes_to_same_weights(uninterrupted, tmp_path, monkeypatch):
    save_checkpoint, saved_epochs = _checkpoint.save_checkpoint, []

    def save_and_interrupt_once(path, checkpoint):
        save_checkpoint(path, checkpoint)
        saved_epochs.append(len(checkpoint.losses))
        if len(saved_epochs) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(_checkpoint, "save_checkpoint", save_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train_cnn(tmp_path)

    jax.tree.map(np.testing.assert_array_equal, train_cnn(tmp_path).variables, uninterrupted.variables)
    assert saved_epochs == [1, 2, 3]


def test_train_ignores_checkpoint_of_other_images(tmp_path):
    train_cnn(tmp_path)
    assert not train_cnn(tmp_path, STRIPE_IMAGES[::-1]).resumed


def test_train_restarts_after_corrupt_checkpoint(uninterrupted, tmp_path):
    train_cnn(tmp_path)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:500])

    actual = train_cnn(tmp_path)

    assert (actual.resumed, actual.losses) == (False, uninterrupted.losses)


def test_checkpoint_name_matches_release_0_6_0():
    images, labels = np.zeros((4, 16, 16, 1), np.uint8), np.array([0, 1, 0, 1], np.int32)
    assert get_checkpoint_name(NETWORK, images, labels, SETTINGS, mirrored=(1, 0)) == "cnn-dfa9953af54eef527c1d.npz"


def test_checkpoint_name_depends_on_module_code():
    def make_network(activation):
        class ActivatedClassifier(LinearClassifier):
            def __call__(self, x):
                return activation(super().__call__(x))

        return ActivatedClassifier()

    networks = [LinearClassifier(), LinearClassifier(gain=2.0), make_network(jnp.sin), make_network(jnp.cos)]
    names = [get_checkpoint_name(network) for network in networks]
    assert len(set(names)) == len(networks)
    assert get_checkpoint_name(make_network(jnp.cos)) == names[-1]


def test_checkpoint_name_depends_on_loss_closure():
    def get_name(last_weight):
        weights = np.append(np.ones(4000), last_weight)
        return get_checkpoint_name(LinearClassifier(), loss=lambda logits, _: logits[..., None] * weights[None, None])

    assert get_name(1) == get_name(1) != get_name(2)
