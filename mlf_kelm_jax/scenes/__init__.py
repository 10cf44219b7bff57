"""Detects, tracks and classifies the signs in full images and videos."""

from mlf_kelm_jax.scenes import boxes, detector, precision, tracking, video
from mlf_kelm_jax.scenes._inference import MIN_SCORE, Signs, find
from mlf_kelm_jax.scenes._training.finetune import finetune

__all__ = ["MIN_SCORE", "Signs", "boxes", "detector", "find", "finetune", "precision", "tracking", "video"]
