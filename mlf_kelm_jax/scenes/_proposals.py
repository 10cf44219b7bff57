"""The first stage of detection: runs the network on tiles, and merges its cells into one box per object."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from mlf_kelm_jax._base import device
from mlf_kelm_jax.scenes import _tiling, _winograd, boxes
from mlf_kelm_jax.scenes import detector as detectors
from mlf_kelm_jax.scenes._overlap_index import OverlapIndex
from mlf_kelm_jax.scenes.detector import Detector

# Non-maximum suppression drops a box whose IoU with a better one exceeds this.
SUPPRESSION_IOU = 0.4
# Where nested boxes are suppressed too, this is the fraction of the smaller one that must lie in the larger.
NESTED_AREA_FRACTION = 0.7
# Boxes whose IoU with a kept box exceeds this are averaged with it.
_VOTING_IOU = 0.5
# Merged boxes that are narrower or lower than this many pixels are dropped.
_MIN_BOX_SIZE = 4


class Proposals(NamedTuple):
    """(n, 4) boxes in an image's pixels, and the network's (n,) scores for them, from 0 to 1."""

    boxes: np.ndarray
    scores: np.ndarray


def detect_cells(detector: Detector, image: Image.Image, score_threshold: float) -> Proposals:
    """Returns the cells that reach `score_threshold` on any pyramid level of an RGB image, best first."""
    return detect_cells_in_tiles(detector, _tiling.generate_tiles(image), score_threshold)


def detect_cells_in_array(detector: Detector, pixels: np.ndarray, score_threshold: float) -> Proposals:
    """Returns the cells that reach `score_threshold` in (h, w, 3) `pixels`, without a pyramid."""
    return _select_cells(_apply_to_tile(detector, pixels), score_threshold)


def detect_cells_in_tiles(detector: Detector, tiles: Iterable[_tiling.Tile], score_threshold: float) -> Proposals:
    """Returns the cells that reach `score_threshold` in the valid regions of one image's `tiles`, best first."""
    # Dispatch is asynchronous, so the network runs on one tile while the next is cut.
    dispatched = [(_apply_to_tile(detector, tile.pixels), tile.patches) for tile in tiles]
    patch_cells = []
    for outputs, patches in dispatched:
        tile_boxes, scores = _select_cells(outputs, score_threshold)
        if not len(scores):
            continue
        centres = boxes.compute_centres(tile_boxes)
        for scale, offset, valid_region in patches:
            is_valid = ((centres >= valid_region[:2]) & (centres < valid_region[2:])).all(1)
            patch_cells.append(Proposals(scale * (tile_boxes[is_valid] + offset), scores[is_valid]))
    return concatenate_cells(patch_cells)


def concatenate_cells(parts: Sequence[Proposals]) -> Proposals:
    """Returns the cells of all `parts`, best first."""
    all_boxes = np.concatenate([np.empty((0, 4)), *(part.boxes for part in parts)])
    all_scores = np.concatenate([np.empty(0, np.float32), *(part.scores for part in parts)])
    order = np.argsort(-all_scores, kind="stable")
    return Proposals(all_boxes[order], all_scores[order])


def merge_cells(
    cell_boxes: np.ndarray, scores: np.ndarray, image_size: tuple[int, ...], nested: float = 1
) -> Proposals:
    """Returns one integer box per object, best first, by non-maximum suppression and box voting.

    Args:
      cell_boxes: (n, 4).
      scores: (n,). A box votes with the square of its score.
      image_size: the width and height to which boxes are clipped.
      nested: as in `boxes.suppress`.
    """
    cell_boxes = cell_boxes.clip(0, image_size * 2)
    kept_indices = boxes.suppress(cell_boxes, scores, SUPPRESSION_IOU, nested=nested)
    merged_boxes = np.empty((len(kept_indices), 4), int)
    overlap_index = OverlapIndex(cell_boxes)
    for row, kept_index in enumerate(kept_indices):
        neighbours = overlap_index.find_candidates(kept_index)
        is_voter = boxes.paired_iou(cell_boxes[kept_index], cell_boxes[neighbours]) > _VOTING_IOU
        weights = scores[neighbours] ** 2 * is_voter
        merged_boxes[row] = np.rint(weights @ cell_boxes[neighbours] / max(weights.sum(), 1e-12))
    is_large_enough = (merged_boxes[:, 2:] - merged_boxes[:, :2]).min(1) >= _MIN_BOX_SIZE
    return Proposals(merged_boxes[is_large_enough], scores[kept_indices][is_large_enough])


@jax.jit
def _apply_to_tile(detector: Detector, pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `detector.apply` of one (h, w, 3) tile, with the convolution that is fastest on this device."""
    convolve = _winograd.convolve_rows if device.get_profile().is_host else None
    return detectors.decode_maps(detector.network.apply(detector.variables, pixels[None], convolve=convolve))


def _select_cells(outputs: tuple[jax.Array, jax.Array], score_threshold: float) -> Proposals:
    scores, cell_boxes = (np.asarray(output)[0] for output in outputs)
    indices = np.flatnonzero(scores >= score_threshold)
    return Proposals(cell_boxes[indices], scores[indices])
