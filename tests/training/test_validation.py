import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from helpers.training_examples import IMAGES, LABELS, ONE_EPOCH, LinearClassifier
from mlf_kelm_jax import training
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.training import _validation

CUSTOM_LOSS = optax.softmax_cross_entropy_with_integer_labels


def train_with_overrides(**overrides):
    defaults = {"network": LinearClassifier(), "images": IMAGES, "labels": LABELS, "settings": ONE_EPOCH}
    return training.train(**defaults | overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network": LinearClassifier}, "not the class LinearClassifier"),
        ({"network": nn.Dense(2)}, r"must return \(batch, classes\) logits"),
        ({"network": nn.Dropout(0.5)}, "no parameters"),
        ({"labels": LABELS + 1}, r"in \[0, 1\] for 2 classes, got values from 1 to 2"),
        ({"labels": LABELS - 1}, "got values from -1 to 0"),
        ({"labels": LABELS / 2}, "integer class indices, not float64"),
        ({"labels": {"a": LABELS, "b": LABELS[1:]}, "loss": CUSTOM_LOSS}, "one label per image"),
        ({"labels": {"a": LABELS}, "loss": CUSTOM_LOSS, "mirrored": (1, 0)}, "mirrored need"),
        ({"mirrored": (0, 1, 2)}, "each of the 2 classes"),
        ({"loss": CUSTOM_LOSS, "settings": training.Settings(label_smoothing=0.1)}, "default loss"),
        ({"loss": lambda logits, labels: (logits, labels)}, "one number or one array"),
        ({"start": {"params": {"other": np.zeros(1)}}}, "No variable of start"),
    ],
)
def test_train_rejects_invalid_argument(overrides, message):
    with pytest.raises(InputError, match=message):
        train_with_overrides(**overrides)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES[:8, :1], LABELS[:8], "generate must return"),
        (255 * IMAGES[:8], LABELS[:8], r"0 to 1|\[0, 1\]"),
        (IMAGES[:8], [7] * 8, "from 7 to 7"),
    ],
)
def test_train_rejects_invalid_generated_examples(images, labels, message):
    with pytest.raises(InputError, match=message):
        train_with_overrides(generate=lambda key: (jnp.asarray(images), jnp.asarray(labels)))


def test_train_rejects_renewed_examples_of_another_shape():
    with pytest.raises(InputError, match="first epoch's shapes"):
        train_with_overrides(settings=training.Settings(epochs=2), renew=lambda epoch: (IMAGES[:16], LABELS[:16]))


def test_select_pretrained_variables_omits_softmax_layer():
    variables = {"params": {"softmax": {"bias": np.ones(2)}, "body": {"bias": np.ones(2)}}}
    assert list(_validation.select_pretrained_variables(variables, variables)) == ["params/body/bias"]
