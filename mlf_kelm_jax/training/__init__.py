"""One Optax loop for any Linen module and loss, with checkpoints."""

from mlf_kelm_jax.training._loop import Trained, train
from mlf_kelm_jax.training._settings import OPTIMIZERS, Settings

__all__ = ["OPTIMIZERS", "Settings", "Trained", "train"]
