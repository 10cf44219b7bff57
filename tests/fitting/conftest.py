"""A tiny untrained CNN and synthetic signs that are easy to classify with it."""

import jax
import numpy as np
import pytest

from helpers.fitting import CLASS_NAMES, IMAGE_FORMAT, NETWORK
from mlf_kelm_jax.data import splits, synthetic


@pytest.fixture(scope="session")
def variables():
    return jax.jit(NETWORK.init)(jax.random.key(0), np.zeros((1, *IMAGE_FORMAT.shape), np.uint8))


@pytest.fixture(scope="session")
def dataset():
    """864 training images and 288 test images of the four `CLASS_NAMES`."""
    dataset = synthetic.load(IMAGE_FORMAT, tracks=36)
    label_map = np.array([CLASS_NAMES.index(name) if name in CLASS_NAMES else -1 for name in dataset.class_names])

    def select_classes(split):
        split = split._replace(labels=label_map[split.labels])
        return split.take(split.labels >= 0)

    return dataset._replace(train=select_classes(dataset.train), test=select_classes(dataset.test))


@pytest.fixture(scope="session")
def validation_mask(dataset):
    return splits.hold_out(dataset.train.labels, dataset.train.groups, fraction=0.4, seed=0)
