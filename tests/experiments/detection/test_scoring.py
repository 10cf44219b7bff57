import numpy as np
import pytest
from PIL import Image

from experiments.detection import scoring
from helpers.annotated_images import make_result
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax.data import gtsrb
from mlf_kelm_jax.evaluation import _detection

BOXES = [[left, 0, left + 20, 20] for left in (0, 30, 60)]


@pytest.fixture
def result():
    """A speed limit that is mistaken for another, a correct danger sign and a correct sign that is flagged unknown."""
    probabilities = np.eye(43)[[2, 18, 38]] * [[1], [1], [0.4]]
    return make_result(BOXES, [1, 18, 38], BOXES, [1, 1, 1], probabilities)


def test_summarise_curves_by_category(result):
    actual = scoring.summarise_curves(scoring.compute_curves([result]))
    assert actual["categories"] == {"prohibitory": 1, "danger": 1, "mandatory": 1}
    assert (actual["mean_of_categories"], actual["one_class"], actual["recall_at_default"]) == (1, 1, 1)


def test_summarise_curves_mean_average_precision_equals_evaluate(result):
    expected = _detection.summarise_detections(gtsrb.CLASS_NAMES, [result])["mean_average_precision"]
    assert scoring.summarise_curves(scoring.compute_curves([result]))["mean_of_classes"] == expected == 2 / 3


def test_ignore_shared_signs_matches_within_class(result):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 80, 3), np.uint8))
    thumbnails = np.stack([image_io.resize_to_format(image, scoring._THUMBNAIL_FORMAT, tuple(box)) for box in BOXES])
    # Every class of GTSRB has the first sign's thumbnail. The second sign's is only in a class that is not its own.
    descriptors = [scoring._normalise_thumbnails(thumbnails[: 2 if label == 0 else 1]) for label in range(43)]
    actual = scoring._ignore_shared_signs(result.ground_truth, image, descriptors)
    assert (actual.ignored_boxes.tolist(), actual.boxes.tolist()) == (BOXES[:1], BOXES[1:])
    assert actual.labels.tolist() == [18, 38]
