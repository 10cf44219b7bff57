"""Shrinks the detector's training, so that tests can run it."""

import jax

from mlf_kelm_jax import cnn
from mlf_kelm_jax.scenes import _rescoring
from mlf_kelm_jax.scenes._training import copy_paste, train


def shrink_training(monkeypatch):
    """Makes the training examples, the rescorer and its batches small."""
    rescorer = cnn.ModernCNN(2, (2, 2, 2), dense_width=2)
    monkeypatch.setattr(copy_paste, "EXAMPLE_SIZE", 112)
    monkeypatch.setattr(train, "_RESCORER_BATCH_SIZE", 4)
    monkeypatch.setattr(_rescoring, "NETWORK", rescorer)
    monkeypatch.setattr(_rescoring, "compute_class_logits", jax.jit(rescorer.apply))
