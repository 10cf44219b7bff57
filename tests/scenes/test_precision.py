import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import precision
from mlf_kelm_jax.scenes.precision import Scene

CLASS_COUNT = 4
BOX, OTHER_BOX = [0, 0, 10, 10], [20, 0, 30, 10]
SEEDS_AND_THRESHOLDS = [(0, 0.5), (1, 0.5), (2, 0.3), (3, 0.7)]


def sample_boxes(rng, max_count):
    origins = rng.integers(0, 40, (rng.integers(max_count + 1), 2))
    return np.hstack([origins, origins + rng.integers(10, 25, origins.shape)])


def sample_scenes(seed):
    """Returns dense integer boxes with coarse scores, so overlaps and ties are common. The last class has no box."""
    rng, scenes = np.random.default_rng(seed), []
    for _ in range(40):
        true_boxes, ignored_boxes = sample_boxes(rng, 4), sample_boxes(rng, 1)
        true_labels = rng.integers(CLASS_COUNT - 1, size=len(true_boxes))
        indices = rng.integers(len(true_boxes) or 1, size=2 * len(true_boxes))
        detected_boxes = np.vstack([true_boxes[indices] + rng.integers(-3, 4, (len(indices), 4)), sample_boxes(rng, 3)])
        labels = rng.integers(CLASS_COUNT, size=len(detected_boxes))
        labels[: len(true_boxes)] = true_labels[indices][: len(true_boxes)]
        scores = rng.random(len(detected_boxes)).round(1)
        scenes.append(Scene(detected_boxes, scores, true_boxes, labels, true_labels, ignored_boxes))
    return scenes


def evaluate_with_pycocotools(scenes, iou, *, by_class):
    """Returns the (101, classes) precisions and the (classes,) recalls."""

    def make_dataset(records):
        dataset = COCO()
        dataset.dataset = {
            "images": [{"id": image_id} for image_id in range(len(scenes))],
            "categories": [{"id": label} for label in range(CLASS_COUNT if by_class else 1)],
            "annotations": [
                {
                    "id": annotation_id,
                    "image_id": image_id,
                    "category_id": int(label) if by_class else 0,
                    "area": 1,
                    "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()],
                    **fields,
                }
                for annotation_id, (image_id, box, label, fields) in enumerate(records, 1)
            ],
        }
        dataset.createIndex()
        return dataset

    ground_truth, detections = [], []
    for image_id, scene in enumerate(scenes):
        for box, label in zip(scene.truths, scene.true_labels, strict=True):
            ground_truth.append((image_id, box, label, {"iscrowd": 0}))
        for box in scene.ignored:
            ground_truth += [(image_id, box, label, {"iscrowd": 1}) for label in range(CLASS_COUNT)]
        for box, label, score in zip(scene.boxes, scene.labels, scene.scores, strict=True):
            detections.append((image_id, box, label, {"score": score}))
    evaluator = COCOeval(make_dataset(ground_truth), make_dataset(detections), "bbox")
    evaluator.params.iouThrs = np.array([iou])
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][0, :, :, 0, -1], evaluator.eval["recall"][0, :, 0, -1]


@pytest.mark.parametrize(("seed", "iou"), SEEDS_AND_THRESHOLDS)
def test_curve_matches_pycocotools(seed, iou):
    scenes = sample_scenes(seed)
    expected_precisions, [expected_recall] = evaluate_with_pycocotools(scenes, iou, by_class=False)
    actual = precision.curve(scenes, iou)
    assert 0.02 < actual.average_precision < 0.9
    assert actual.average_precision == pytest.approx(expected_precisions.mean())
    assert actual.recall[-1] == pytest.approx(expected_recall)


@pytest.mark.parametrize(("seed", "iou"), SEEDS_AND_THRESHOLDS)
def test_by_class_matches_pycocotools(seed, iou):
    scenes = sample_scenes(seed)
    expected_precisions, expected_recalls = evaluate_with_pycocotools(scenes, iou, by_class=True)
    actual = precision.by_class(scenes, iou)
    assert list(actual) == [0, 1, 2]
    np.testing.assert_allclose([curve.average_precision for curve in actual.values()], expected_precisions.mean(0)[:3])
    np.testing.assert_allclose([curve.recall[-1] for curve in actual.values()], expected_recalls[:3])
    assert 0.02 < precision.mean(actual.values()) < 0.9
    assert precision.mean(actual.values()) == pytest.approx(expected_precisions[expected_precisions >= 0].mean())


def test_curve_has_one_point_per_counted_detection():
    actual = precision.curve(
        [
            Scene([BOX, BOX, OTHER_BOX], [0.5, 0.9, 0.8], [BOX], ignored=[OTHER_BOX]),
            Scene([BOX], [0.7], []),
            Scene([], [], [BOX]),
        ]
    )
    assert actual.scores.tolist() == [0.9, 0.7, 0.5]
    assert actual.precision.tolist() == [1, 1 / 2, 1 / 3]
    assert (actual.recall.tolist(), actual.truths) == ([0.5] * 3, 2)


def test_curve_without_detections():
    assert precision.curve([Scene([], [], [BOX])]).average_precision == 0


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (Scene([], [], []), "no ground-truth box"),
        (Scene([BOX], [np.nan], [BOX]), "scores must be finite, got nan"),
        (Scene([BOX], [], [BOX]), r"scores must have shape \(1,\)"),
        (Scene([], [], [[*BOX, 5]]), r"truths must have shape \(n, 4\), got \(1, 5\)"),
    ],
)
def test_curve_invalid_scene(scene, message):
    with pytest.raises(InputError, match=message):
        precision.curve([scene])
