import numpy as np

from mlf_kelm_jax.scenes import boxes
from mlf_kelm_jax.scenes._overlap_index import OverlapIndex


def test_find_candidates_has_every_overlapping_box_and_few_others():
    rng = np.random.default_rng(0)
    corners = rng.integers(1000, size=(300, 2))
    all_boxes = np.hstack([corners, corners + rng.integers(1, 80, size=(300, 2))])
    overlap_index = OverlapIndex(all_boxes)
    for index, ious in enumerate(boxes.iou(all_boxes, all_boxes)):
        candidates = set(overlap_index.find_candidates(index))
        assert set(np.flatnonzero(ious)) <= candidates and len(candidates) < 75
