import jax
import numpy as np

from mlf_kelm_jax.scenes import _rescoring, detector
from mlf_kelm_jax.scenes._training import train


def test_label_proposals_drops_ambiguous_boxes_and_adds_missed_signs():
    detected_sign, missed_sign, ignored_box = [0, 0, 20, 20], [100, 0, 120, 20], [50, 0, 70, 20]
    box_targets = np.array([[*detected_sign, 1], [*missed_sign, 2], [*ignored_box, 0]])
    true_positive, half_overlap, false_positive = [1, 0, 21, 20], [0, 0, 20, 10], [0, 50, 20, 70]
    proposals = np.array([true_positive, half_overlap, ignored_box, false_positive])
    candidates, labels = train._label_proposals(proposals, box_targets)
    assert candidates.tolist() == [true_positive, false_positive, missed_sign]
    assert labels.tolist() == [1, 0, 1]


def test_shift_logits_changes_only_the_logits_of_both_networks():
    pretrained = detector.load()
    crops = np.random.default_rng(0).integers(0, 256, _rescoring.BATCH_SHAPE, np.uint8)
    (maps, logits), (shifted_maps, shifted_logits) = (
        (jax.jit(each.network.apply)(each.variables, crops), _rescoring.compute_sign_logits(each.checker, crops))
        for each in (pretrained, train.shift_logits(pretrained, -1, 2))
    )
    np.testing.assert_allclose(shifted_maps, np.asarray(maps) + np.array([-1, 0, 0, 0, 0]), atol=1e-4)
    np.testing.assert_allclose(shifted_logits, logits + 2, atol=1e-4)
