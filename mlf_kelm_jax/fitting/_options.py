"""Resolves a recipe's options to a projection and a number of Nyström centres.

`own_signs.fit` supplies the pretrained projection, if `prefers_pretrained_projection`.
"""

import enum
from typing import NamedTuple

from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting._recipe import Recipe

# The Nyström centres of a compact model. More centres are more accurate, at a quadratic cost in fitting time.
COMPACT_CENTRE_COUNT = 2500
# With many classes, a compact model gets this many centres per class instead.
_MIN_CENTRES_PER_CLASS = 3
# Bounds the solver's memory, which is 4 GB at this count.
_MAX_COMPACT_CENTRE_COUNT = 10_000
# A compact fit on more samples is projected: their unprojected features would take over 360 MB.
MAX_UNPROJECTED_SAMPLES = 20_000


class ProjectionKind(enum.Enum):
    """The linear map between the scaled features and the kernel."""

    NONE = enum.auto()
    LDA = enum.auto()  # `metric.fit` with its defaults.
    LDA_PCA = enum.auto()  # 256 directions, with more weight on the principal ones.
    CATALOGUE = enum.auto()  # Learnt on the training images and a catalogue of templates.
    PRETRAINED = enum.auto()  # Taken from another model, together with its scaler.

    @property
    def is_learnt(self) -> bool:
        """Whether the fit learns the projection, and so must keep the validation labels from it."""
        return self not in (ProjectionKind.NONE, ProjectionKind.PRETRAINED)


class ResolvedOptions(NamedTuple):
    """The projection, and the number of Nyström centres or 0 for the exact kernel ELM."""

    projection: ProjectionKind
    centre_count: int


def prefers_pretrained_projection(recipe: Recipe) -> bool:
    """Returns whether `recipe` should reuse a base model's pretrained projection, if there is one."""
    return recipe.compact and not (recipe.metric or recipe.broad)


def resolve_options(
    recipe: Recipe, *, sample_count: int, class_count: int, has_embedding: bool = False, has_catalogue: bool = False
) -> ResolvedOptions:
    """Returns what `metric`, `broad`, `compact`, `centres` and `solver` mean for one fit.

    Args:
      recipe: the options.
      sample_count: the number of training samples, including the augmented ones.
      class_count: the number of classes.
      has_embedding: whether the caller supplies a pretrained scaler and projection.
      has_catalogue: whether the caller supplies a catalogue of rendered templates.

    Raises:
      InputError: if two options contradict each other.
    """
    if has_embedding and (recipe.metric or recipe.broad):
        raise InputError(
            f"embedding supplies the projection, but the recipe requests another with metric={recipe.metric} and "
            f"broad={recipe.broad}. Omit embedding, or set both to False."
        )
    if has_catalogue and (has_embedding or recipe.broad):
        raise InputError(f"A catalogue cannot be combined with {'embedding' if has_embedding else 'broad=True'}.")
    if recipe.centres and recipe.solver != "auto":
        raise InputError(
            f"solver={recipe.solver!r} applies only to the exact kernel ELM, but centres={recipe.centres} selects the "
            "Nyström approximation. Set solver='auto' or centres=0."
        )

    exceeds_size_limit = recipe.compact and sample_count > MAX_UNPROJECTED_SAMPLES
    if has_embedding:
        projection = ProjectionKind.PRETRAINED
    elif not (recipe.metric or recipe.broad or exceeds_size_limit):
        projection = ProjectionKind.NONE
    elif has_catalogue:
        projection = ProjectionKind.CATALOGUE
    elif recipe.metric and not recipe.broad:
        projection = ProjectionKind.LDA
    else:
        projection = ProjectionKind.LDA_PCA

    centre_count = recipe.centres
    if recipe.compact and projection is not ProjectionKind.NONE and not recipe.centres and recipe.solver == "auto":
        compact_count = min(max(COMPACT_CENTRE_COUNT, _MIN_CENTRES_PER_CLASS * class_count), _MAX_COMPACT_CENTRE_COUNT)
        centre_count = compact_count if sample_count > compact_count else 0
    return ResolvedOptions(projection, centre_count)
