"""Reads the number on a sign, such as a speed, a weight or a height, and finds the number in a drawing."""

from mlf_kelm_jax.values._drawings import DrawnNumber, find_number, group_numbers, make_variants
from mlf_kelm_jax.values._inference import ValueVote as ValueVote
from mlf_kelm_jax.values._inference import apply_values as apply_values
from mlf_kelm_jax.values._inference import format_value, read_values
from mlf_kelm_jax.values._inference import read_crops as read_crops

__all__ = ["DrawnNumber", "find_number", "format_value", "group_numbers", "make_variants", "read_values"]
