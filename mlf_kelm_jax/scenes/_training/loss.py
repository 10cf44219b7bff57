"""The detector's loss: centre-based target assignment, a quality focal loss on scores and an IoU loss on boxes."""

import jax
import jax.numpy as jnp

from mlf_kelm_jax.scenes import boxes, detector
from mlf_kelm_jax.scenes.detector import STRIDE

# A cell is positive if its centre is within this fraction of a box's size from the box's centre, or half a stride.
_POSITIVE_RADIUS = 0.15
# A cell regresses a box if it is within this fraction, or one stride.
_REGRESSION_RADIUS = 0.35
# The weight of the box loss relative to the score loss.
_BOX_LOSS_WEIGHT = 2.0
# The weight of the L1 loss on encoded boxes, which gives a gradient while a box does not yet overlap its target.
_L1_WEIGHT = 0.1
# The score of a cell that regresses a box but is not positive is not penalised above this IoU.
_IGNORE_IOU = 0.5


def compute_loss(maps: jax.Array, box_targets: jax.Array) -> jax.Array:
    """Returns the mean loss of a batch.

    A positive cell's target score rises with the IoU of its box. Every other cell's is 0, but a cell near a target is
    exempt while its box fits that target. A target of weight 0 has no positive cells.

    Args:
      maps: (b, rows, columns, 5), the network's logit and encoded box for each cell.
      box_targets: (b, m, 5) boxes and their weights, padded with rows of zeros.
    """
    outputs = maps.reshape(len(maps), -1, 5)
    logits, encoded_boxes = outputs[..., 0], outputs[..., 1:]
    cell_centres = detector.compute_cell_centres(*maps.shape[1:3])[None]
    target_boxes, target_weights = box_targets[..., :4], box_targets[..., 4]

    nearest_mask, regression_mask, positive_mask = _assign_cells(cell_centres, box_targets)
    is_regressing, is_positive = regression_mask.any(2), positive_mask.any(2)
    positive_weights = _distribute_weights(positive_mask, target_weights)
    regression_weights = positive_weights + _distribute_weights(regression_mask, 0.3 + 0.3 * target_weights)

    # Cells without a target get a unit box, which keeps `encode` finite. Their weight is 0.
    nearest_boxes = nearest_mask.astype(maps.dtype) @ target_boxes
    assigned_boxes = jnp.where(is_regressing[..., None], nearest_boxes, jnp.array([[[0, 0, 1, 1]]]))
    iou = boxes.paired_iou(boxes.decode(encoded_boxes, cell_centres, STRIDE), assigned_boxes)
    l1_distance = jnp.abs(encoded_boxes - boxes.encode(assigned_boxes, cell_centres, STRIDE)).mean(2)
    box_loss = regression_weights * (1 - iou + _L1_WEIGHT * l1_distance)

    iou = jax.lax.stop_gradient(iou)
    target_scores = jnp.where(is_positive, jnp.clip(2 * iou - 0.5, 0.2, 1), 0)
    cross_entropy = jax.nn.softplus(logits) - target_scores * logits
    focal_loss = cross_entropy * (target_scores - jax.nn.sigmoid(logits)) ** 2
    is_exempt = is_regressing & (iou > _IGNORE_IOU)
    score_loss = jnp.where(is_positive, 2 * positive_weights, ~is_exempt) * focal_loss
    return (score_loss + _BOX_LOSS_WEIGHT * box_loss).sum(1).mean() / 4


def _assign_cells(cell_centres: jax.Array, box_targets: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns (b, cells, m) masks of each cell's nearest target: always, if it regresses it, and if it is positive."""
    sizes = (box_targets[..., 2:4] - box_targets[..., :2])[:, None]
    target_centres = (box_targets[..., :2] + box_targets[..., 2:4])[:, None] / 2
    offsets = jnp.abs(cell_centres[:, :, None] - target_centres)  # (b, cells, m, 2)
    distances = (offsets / jnp.maximum(_REGRESSION_RADIUS * sizes, STRIDE)).max(3)
    distances = jnp.where(sizes[..., 0] > 0, distances, jnp.inf)  # Padding is never near.

    nearest_mask = distances.argmin(2)[..., None] == jnp.arange(box_targets.shape[1])[None, None]
    regression_mask = nearest_mask & (distances < 1)
    is_central = (offsets <= jnp.maximum(_POSITIVE_RADIUS * sizes, STRIDE / 2)).all(3)
    positive_mask = regression_mask & is_central & (box_targets[:, None, :, 4] > 0)
    return nearest_mask, regression_mask, positive_mask


def _distribute_weights(mask: jax.Array, target_weights: jax.Array) -> jax.Array:
    """Divides the (b, m) `target_weights` evenly between each target's cells in `mask`, and returns (b, cells)."""
    return (mask * (target_weights / jnp.maximum(mask.sum(1), 1))[:, None]).sum(2)
