"""Fits a recogniser's kernel ELM on top of a trained CNN."""

from mlf_kelm_jax.fitting._pipeline import fit
from mlf_kelm_jax.fitting._recipe import DRAWN, TRANSFER, Recipe

__all__ = ["DRAWN", "TRANSFER", "Recipe", "fit"]
