import numpy as np

from helpers.annotated_images import make_result
from mlf_kelm_jax.evaluation import _detection

BOX, OTHER_BOX = [0, 0, 20, 20], [30, 0, 50, 20]


def compute_average_precisions(result, class_groups=None):
    curves = _detection.compute_class_curves([result], class_groups)
    return {label: curve.average_precision for label, curve in curves.items()}


def test_compute_class_curves_counts_detections_flagged_unknown():
    result = make_result([BOX], [0], [BOX], [0.9], [[0.4, 0.3, 0.3]])
    assert result.detections[2].unknown.all()
    assert compute_average_precisions(result) == {0: 1}


def test_compute_class_curves_ranks_by_score_times_probability():
    result = make_result([BOX], [0], [OTHER_BOX, BOX], [0.9, 0.8], [[0.6, 0.4], [1, 0]])
    assert compute_average_precisions(result) == {0: 1}
    assert _detection.compute_class_agnostic_curve([result]).average_precision == 0.5


def test_compute_class_curves_ignores_unlabelled_boxes():
    result = make_result([OTHER_BOX, BOX], [_detection.UNLABELLED, 0], [OTHER_BOX, BOX], [0.9, 0.8], [[1, 0], [1, 0]])
    assert compute_average_precisions(result) == {0: 1}


def test_compute_class_curves_accepts_wrong_class_in_same_group():
    result = make_result([BOX], [0], [BOX], [0.9], [[0, 1]])
    assert compute_average_precisions(result) == {0: 0}
    assert compute_average_precisions(result, np.array([7, 7])) == {7: 1}


def test_summarise_detections_ignored_region_is_not_false_positive():
    result = make_result([BOX], [0], [OTHER_BOX, BOX], [0.99, 0.98], [[1, 0], [1, 0]], ignored_boxes=[OTHER_BOX])
    actual = _detection.summarise_detections("ab", [result])
    assert [actual[key] for key in ("average_precision", "mean_average_precision", "found", "false")] == [1, 1, 1, 0]
