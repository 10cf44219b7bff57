"""The settings of a fit, and the subset of them that a model stores."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mlf_kelm_jax import features, selection
from mlf_kelm_jax._base import validation
from mlf_kelm_jax._solvers import dispatch
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import _sampling
from mlf_kelm_jax.fitting._sampling import SampleIndex

# Seeds are passed to JAX as 32-bit integers.
MAX_SEED = 2**31 - 1
# Upper bounds that catch a mistyped value before it exhausts the memory.
_UPPER_BOUNDS = {"views": 1000, "fewest_rows": 100_000, "centres": 20_000, "seed": MAX_SEED}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings of a kernel ELM's fit. The defaults are the paper's.

    `TRANSFER` is the recipe of `mlf-kelm fit` for photographs: one augmented sample per image, at least 60 samples
    per class, standard scaling and a compact model. `DRAWN` is that with uniform scaling, γ = 0.3 and C = 10, for
    drawings alone and for one photograph per class.

    An explicit `metric`, `broad`, `centres` or `solver` takes precedence over what `compact` would choose. A fit
    raises `InputError` for options that contradict each other.

    Attributes:
      views: the mean number of augmented samples per image.
      clean: the fraction of the images that are also used without augmentation. The frames of a track are highly
        correlated, so a fraction of them is often enough.
      mirrored: the class of each class's mirror image, as in `augment.mirror`. With it, half of the augmented samples
        are flipped horizontally.
      fewest_rows: the minimum number of samples per class. Smaller classes get more augmented samples.
      scaling: "uniform" or "standard", as in `features.fit_scaler`. A pretrained projection comes with the scaler
        that it was learnt on, so no scaler is fitted then.
      metric: whether to project the features with `metric.fit` (LDA) before the kernel.
      centres: the number of Nyström centres, or 0 for the exact kernel ELM.
      solver: the exact kernel ELM's solver, as in `kelm.fit`. It must be "auto" with `centres`.
      gammas: the candidate values of γ.
      cs: the candidate values of C.
      search_rows: the maximum number of samples that each pair of γ and C is fitted on.
      seed: for the augmentation, the validation split, the subsamples and the centres.
      compact: whether to keep the model small. `own_signs.fit` then reuses the base model's pretrained projection if
        it has one. Without a projection, more than 20,000 samples get the `broad` one. With any projection, more than
        2500 samples are fitted with Nyström centres.
      broad: whether to project the features onto 256 LDA and PCA directions, which suits a CNN that was not trained on
        the classes and lets classes be added later. It implies `metric`.
    """

    views: float = 0.0
    clean: float = 1.0
    mirrored: tuple[int, ...] | None = None
    fewest_rows: int = 0
    scaling: str = "uniform"
    metric: bool = False
    centres: int = 0
    solver: str = "auto"
    gammas: tuple[float, ...] = selection.GAMMAS
    cs: tuple[float, ...] = selection.CS
    search_rows: int = 4000
    seed: int = 0
    compact: bool = False
    broad: bool = False

    def __post_init__(self) -> None:
        for name in ("gammas", "cs"):
            if not getattr(self, name):
                raise InputError(f"{name} needs at least one value.")
            for value in getattr(self, name):
                validation.check_positive(**{name: value})
        for name, upper_bound in _UPPER_BOUNDS.items():
            if not 0 <= getattr(self, name) <= upper_bound:
                raise InputError(f"{name} must be in [0, {upper_bound:,}], got {getattr(self, name)}.")
        for name, choices in {"scaling": features.SCALINGS, "solver": dispatch.SOLVER_NAMES}.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")
        if not 0 < self.clean <= 1:
            raise InputError(f"clean must be in (0, 1], got {self.clean}.")
        if not 0 < self.search_rows <= selection.MAX_ROWS:
            raise InputError(f"search_rows must be in [1, {selection.MAX_ROWS:,}], got {self.search_rows}.")

    def make_sample_index(
        self, split: Split, validation_mask: np.ndarray, synthetic: np.ndarray | None = None
    ) -> SampleIndex:
        """Returns the index of the training samples. It includes every validation image without augmentation."""
        samples = _sampling.make_sample_index(
            split.labels,
            views=self.views,
            min_samples_per_class=self.fewest_rows,
            mirrored=self.mirrored,
            synthetic=synthetic,
            seed=self.seed,
        )
        keep = samples.augmented | validation_mask[samples.image_indices]
        # Sample i is image i without augmentation, so image indices can index the samples.
        keep[splits.thin(split.groups, round(self.clean * len(split.labels)), seed=self.seed)] = True
        return samples.take(keep)


# For a CNN that was not trained on the classes.
TRANSFER = Recipe(
    views=1, fewest_rows=60, scaling="standard", gammas=(0.03, 0.1, 0.3, 1.0), cs=selection.CS[:7], compact=True
)
# A search on rendered or augmented validation samples would choose a C that is too large for photographs.
DRAWN = dataclasses.replace(TRANSFER, scaling="uniform", gammas=(0.3,), cs=(10.0,), search_rows=500)

# Each field of `RefitSettings`, and its key in `Memory.settings`. The keys are part of the model file's format.
_SAVED_KEYS = {
    "augmentations_per_image": "views",
    "min_samples_per_class": "fewest_rows",
    "solver": "solver",
    "c": "c",
}


class RefitSettings(NamedTuple):
    """The settings that `adding.add` needs to fit a model again."""

    augmentations_per_image: float
    min_samples_per_class: int
    solver: str
    c: float

    def to_dict(self) -> dict[str, Any]:
        """Returns the value of `Memory.settings`."""
        return {key: getattr(self, field) for field, key in _SAVED_KEYS.items()}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "RefitSettings":
        """Reads `Memory.settings`."""
        if missing_keys := [key for key in _SAVED_KEYS.values() if key not in settings]:
            raise InputError(f"model.memory.settings lacks the keys {missing_keys}. Fit the model again.")
        return cls(**{field: settings[key] for field, key in _SAVED_KEYS.items()})
