"""Trains the detector's two networks with `training.train`: the proposal network, and then the rescorer."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mlf_kelm_jax import training
from mlf_kelm_jax._base import progress
from mlf_kelm_jax.scenes import _proposals, _rescoring, boxes
from mlf_kelm_jax.scenes._training import backgrounds, copy_paste, loss
from mlf_kelm_jax.scenes._training.copy_paste import Sources
from mlf_kelm_jax.scenes.detector import Detector, Network

# The rescorer learns from proposals with at least this score.
_MIN_PROPOSAL_SCORE = 0.25
# A proposal is positive if its IoU with a sign is at least this.
_POSITIVE_IOU = 0.55
# A proposal is negative if its IoU with every box target is below this. Any other proposal is not used.
_NEGATIVE_IOU = 0.35
# A sign with a lower loss weight is too small to be a positive for the rescorer.
_MIN_POSITIVE_WEIGHT = 0.8
# Proposals also come from one full image for this many examples.
_EXAMPLES_PER_FULL_IMAGE = 16
# Examples that are held in memory while proposals are collected.
_EXAMPLE_CHUNK_SIZE = 1024
# Crops per training step of the rescorer.
_RESCORER_BATCH_SIZE = 64
# The strength of the geometric jitter of the rescorer's crops.
_RESCORER_JITTER = 0.5


def train_proposal_network(
    start: Detector | Network,
    sources: Sources,
    settings: training.Settings,
    *,
    examples_per_epoch: int,
    crops_per_image: int = 16,
    checkpoint_dir: Path | None = None,
) -> tuple[Detector, training.Trained]:
    """Trains on new copy-paste examples in each epoch.

    `start` is a detector to continue from, whose rescorer is kept, or a network to initialise at random.
    """

    def make_epoch(epoch_index: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([settings.seed, settings.epochs, epoch_index])
        return copy_paste.make_echoed_examples(rng, sources, examples_per_epoch, crops_per_image)

    if isinstance(start, Detector):
        network, variables, rescorer_variables = start.network, start.variables, start.checker
    else:
        network, variables, rescorer_variables = start, None, None
    result = training.train(
        network,
        *make_epoch(0),
        settings,
        loss=loss.compute_loss,
        checkpoint_dir=checkpoint_dir,
        start=variables,
        renew=make_epoch,
    )
    return Detector(network, result.variables, rescorer_variables), result


def train_rescorer(
    detector: Detector,
    sources: Sources,
    settings: training.Settings,
    *,
    example_count: int,
    crops_per_image: int = 8,
    checkpoint_dir: Path | None = None,
) -> tuple[Detector, training.Trained]:
    """Trains the rescorer to classify the proposals of `detector`, in full images and in `example_count` examples."""
    rng = np.random.default_rng([settings.seed, example_count])
    crops, labels = [], []
    for image, box_targets, proposals in _generate_proposals(rng, detector, sources, example_count, crops_per_image):
        candidates, candidate_labels = _label_proposals(proposals, box_targets)
        crops.append(_rescoring.crop_boxes(image, candidates))
        labels.append(candidate_labels)
    result = training.train(
        _rescoring.NETWORK,
        np.concatenate(crops),
        np.concatenate(labels),
        dataclasses.replace(settings, batch_size=_RESCORER_BATCH_SIZE, jitter=_RESCORER_JITTER),
        checkpoint_dir=checkpoint_dir,
        start=detector.checker,
    )
    return dataclasses.replace(detector, checker=result.variables), result


def shift_logits(detector: Detector, proposal_offset: float, rescorer_offset: float) -> Detector:
    """Returns `detector` with an offset added to the logits of each of its two networks.

    The offsets are folded into the output layers' biases, so a detector's file carries its own calibration.
    """

    def add_bias(variables: Any, layer_name: str, offsets: list[float]) -> dict[str, Any]:
        params = variables["params"]
        layer = params[layer_name] | {"bias": params[layer_name]["bias"] + np.array(offsets, np.float32)}
        return variables | {"params": params | {layer_name: layer}}

    return Detector(
        detector.network,
        add_bias(detector.variables, "affine", [proposal_offset, 0, 0, 0, 0]),
        add_bias(detector.checker, "softmax", [0, rescorer_offset]),
    )


def _generate_proposals(
    rng: np.random.Generator, detector: Detector, sources: Sources, example_count: int, crops_per_image: int
) -> Iterator[tuple[Image.Image, np.ndarray, np.ndarray]]:
    """Yields full images and then examples, each with its box targets and the (n, 4) proposals of `detector`."""
    indices = rng.permutation(len(sources.images))[: math.ceil(example_count / _EXAMPLES_PER_FULL_IMAGE)]
    for index in progress.make_bar(indices, "Proposing in images"):
        image = sources.images[index].read_rgb_image()
        proposals, _ = _proposals.merge_cells(
            *_proposals.detect_cells(detector, image, _MIN_PROPOSAL_SCORE), image.size
        )
        yield image, backgrounds.make_box_targets(sources.images[index]), proposals
    for start in progress.make_bar(range(0, example_count, _EXAMPLE_CHUNK_SIZE), "Proposing in examples"):
        chunk = copy_paste.make_examples(rng, sources, min(_EXAMPLE_CHUNK_SIZE, example_count - start), crops_per_image)
        for pixels, box_targets in zip(*chunk, strict=True):
            image = Image.fromarray(pixels)
            proposals, _ = _proposals.merge_cells(
                *_proposals.detect_cells_in_array(detector, pixels, _MIN_PROPOSAL_SCORE), image.size
            )
            yield image, box_targets, proposals


def _label_proposals(proposals: np.ndarray, box_targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the unambiguous `proposals` and the signs that they miss, labelled 1 for a sign and 0 for background."""
    sign_boxes = box_targets[box_targets[:, 4] >= _MIN_POSITIVE_WEIGHT, :4]
    is_missed = boxes.iou(sign_boxes, proposals).max(1, initial=0) < _POSITIVE_IOU
    candidates = np.concatenate([proposals, sign_boxes[is_missed]])
    is_positive = boxes.iou(candidates, sign_boxes).max(1, initial=0) >= _POSITIVE_IOU
    is_negative = boxes.iou(candidates, box_targets[:, :4]).max(1, initial=0) < _NEGATIVE_IOU
    is_unambiguous = is_positive | is_negative
    return candidates[is_unambiguous], is_positive[is_unambiguous].astype(np.int32)
