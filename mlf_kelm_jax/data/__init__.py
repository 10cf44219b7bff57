"""Datasets as arrays: readers of published and custom data, grouped splits, and synthetic signs."""

from mlf_kelm_jax._base import lazy as _lazy

__all__ = ["belgium", "dataset", "folders", "gtsrb", "lisa", "splits", "synthetic"]

__getattr__, __dir__ = _lazy.make_lazy_accessors(__name__, __all__)
