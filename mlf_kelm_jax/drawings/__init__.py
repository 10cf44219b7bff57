"""Loads drawings of signs, in SVG or any raster format, and renders synthetic photographs of them."""

from mlf_kelm_jax.drawings._datasets import generator, photographs, sheet
from mlf_kelm_jax.drawings._loading import Drawings, load
from mlf_kelm_jax.drawings._renderer import render

__all__ = ["Drawings", "generator", "load", "photographs", "render", "sheet"]
