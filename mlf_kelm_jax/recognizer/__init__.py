"""Preprocessing, CNN and kernel ELM as one value, from pictures to labels, probabilities and an unknown flag."""

from mlf_kelm_jax.recognizer._inference import Verdicts, apply, judge, measure, predict, recognize, scores
from mlf_kelm_jax.recognizer._model import Alternative, ClassMetadata, Recognizer
from mlf_kelm_jax.recognizer._preprocessing import prepare
from mlf_kelm_jax.recognizer._serialization import load, save

__all__ = [
    "Alternative",
    "ClassMetadata",
    "Recognizer",
    "Verdicts",
    "apply",
    "judge",
    "load",
    "measure",
    "predict",
    "prepare",
    "recognize",
    "save",
    "scores",
]
