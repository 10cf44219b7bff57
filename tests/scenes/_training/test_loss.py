import jax
import numpy as np
import pytest

from mlf_kelm_jax.scenes import boxes, detector
from mlf_kelm_jax.scenes._training import loss

BOX = np.array([20, 20, 52, 52], np.float32)
# Indices on the diagonal of an 8 x 8 map.
CENTRE_CELL, DISTANT_CELL = 4, 7
jitted_loss = jax.jit(loss.compute_loss)


def compute_loss(weight, active_cells, box_error=0):
    """Returns the loss for one target, when every cell predicts its box and only `active_cells` score high."""
    encoded_boxes = boxes.encode(BOX, np.asarray(detector.compute_cell_centres(8, 8)), detector.STRIDE).reshape(
        1, 8, 8, 4
    )
    logits = np.full((1, 8, 8, 1), -12, np.float32)
    logits[0, active_cells, active_cells] = 12
    box_targets = np.array([[[*BOX, weight], [0] * 5]], np.float32)
    return float(jitted_loss(np.concatenate([logits, encoded_boxes + box_error], 3), box_targets))


@pytest.mark.parametrize(
    ("weight", "active_cells"),
    [(1, [CENTRE_CELL]), (0, [CENTRE_CELL]), (0, [])],
    ids=["sign_detected", "ignored_box_detected", "ignored_box_missed"],
)
def test_compute_loss_is_zero_for_correct_output(weight, active_cells):
    assert compute_loss(weight, active_cells) < 1e-3


@pytest.mark.parametrize(
    ("weight", "active_cells", "box_error"),
    [(1, [], 0), (1, [CENTRE_CELL, DISTANT_CELL], 0), (0, [DISTANT_CELL], 0), (1, [CENTRE_CELL], 0.3)],
    ids=["sign_missed", "false_positive", "false_positive_with_ignored_box", "inaccurate_box"],
)
def test_compute_loss_penalises_error(weight, active_cells, box_error):
    assert compute_loss(weight, active_cells, box_error) > 0.2
