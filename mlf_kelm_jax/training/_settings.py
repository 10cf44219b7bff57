"""The hyperparameters of training."""

import dataclasses
import math

from mlf_kelm_jax.errors import InputError

OPTIMIZERS = ("adamw", "sgd", "muon")

# The exclusive upper bound of each setting that may be 0.
_UPPER_BOUNDS = {
    "weight_decay": math.inf,
    "jitter": math.inf,
    "distortion": math.inf,
    "label_smoothing": 1,
    "seed": 2**31,
}


# Its repr is part of a checkpoint's file name, so changing a field makes existing checkpoints unreachable.
@dataclasses.dataclass(frozen=True)
class Settings:
    """The hyperparameters of `train`.

    Attributes:
      epochs: the number of passes over the images.
      batch_size: the number of images per step.
      optimizer: "adamw"; "sgd" with momentum 0.9; or "muon", which orthogonalises the hidden kernels' updates.
      learning_rate: the peak rate, between a linear warm-up over 5% of the steps and a cosine decay.
      weight_decay: applied to the parameters whose names end in "kernel", not to biases or scales.
      label_smoothing: the fraction of each target that the default loss spreads uniformly over all classes.
      jitter: the strength of `augment.jitter`; 0 disables it.
      distortion: the strength of `augment.distort`; 0 disables it.
      balance: class balancing, from 0, which samples every image once per epoch, to 1, which samples all classes
        equally often.
      seed: seeds the initial weights, the order of the images, the augmentation and dropout.
    """

    epochs: int = 50
    batch_size: int = 64
    optimizer: str = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    jitter: float = 0.0
    distortion: float = 0.0
    balance: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"optimizer must be one of {', '.join(OPTIMIZERS)}, not {self.optimizer!r}.")
        for name in ("epochs", "batch_size", "learning_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be positive, not {getattr(self, name)}.")
        for name, upper_bound in _UPPER_BOUNDS.items():
            if not 0 <= getattr(self, name) < upper_bound:
                raise InputError(f"{name} must be at least 0 and below {upper_bound}, not {getattr(self, name)}.")
        if not 0 <= self.balance <= 1:
            raise InputError(f"balance must be in [0, 1], not {self.balance}.")
