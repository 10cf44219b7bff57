"""The mutable record of one class, which each stage of `catalogues.load` updates."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlf_kelm_jax import values
from mlf_kelm_jax.recognizer import Alternative, ClassMetadata


class Template(NamedTuple):
    """A (64, 64, 4) drawing, the file that it derives from, and the number that it shows."""

    image: np.ndarray
    path: Path
    number: values.DrawnNumber | None = None


@dataclasses.dataclass(eq=False)
class Sign:
    """One class of a catalogue.

    Attributes:
      name: the class name.
      file_name: the name that the class has in `drawings.load`.
      templates: its drawings. A sign without any has become an alternative of another.
      metadata: what the model stores about it.
      is_known: whether the class also has photographs or is in a model, so that its name must not change.
      numbers: the numbers that its drawings show.
    """

    name: str
    file_name: str
    templates: list[Template]
    metadata: ClassMetadata = dataclasses.field(default_factory=ClassMetadata)
    is_known: bool = False
    numbers: frozenset[float] = frozenset()

    @property
    def identifier(self) -> str:
        """The code or, if there is none, the name."""
        return self.metadata.code or self.name

    def add_alternative(self, other: "Sign") -> None:
        """Lists `other` and its own alternatives as alternatives of this sign."""
        alternatives = Alternative(other.metadata.code, other.name), *other.metadata.alternatives
        unique_alternatives = dict.fromkeys(self.metadata.alternatives + alternatives)
        self.metadata = self.metadata._replace(alternatives=tuple(unique_alternatives))
