"""Turns a directory of official drawings into classes, with their codes, their numbers and their alternatives."""

from mlf_kelm_jax.catalogues._loading import Catalogue, attach_metadata, load

__all__ = ["Catalogue", "attach_metadata", "load"]
