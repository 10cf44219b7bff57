import numpy as np
import pytest

from experiments.pretraining import catalogue, number_templates
from mlf_kelm_jax.data.gtsrb import CLASS_NAMES


@pytest.fixture(scope="module")
def labels_and_number_names():
    stems = ["DE_206", "regulatory--stop--g5", "a kiwi"]
    templates = catalogue.label_templates(np.zeros((3, 8, 8, 4), np.uint8), stems, CLASS_NAMES)
    return templates.labels.tolist(), [name for name, _ in number_templates.generate_templates(8)]


def test_label_templates_maps_excludes_or_adds_class(labels_and_number_names):
    labels, number_names = labels_and_number_names
    assert labels[: -len(number_names)] == [CLASS_NAMES.index("Stop"), len(CLASS_NAMES)]


def test_label_templates_appends_number_templates(labels_and_number_names):
    labels, number_names = labels_and_number_names
    labels_by_name = dict(zip(number_names, labels[2:], strict=True))
    assert labels_by_name["Speed limit 80"] == CLASS_NAMES.index("Speed limit 80")
    assert labels_by_name["Speed limit 90"] > len(CLASS_NAMES)


def test_compute_sampling_weights_balances_classes_and_favours_near_ood():
    grey_levels = [0, 0, 0, 10, 100, 150, 200, 250]
    images = np.stack([np.full((8, 8, 4), (level, level, level, 255), np.uint8) for level in grey_levels])
    actual = catalogue.compute_sampling_weights(
        catalogue.Templates(images, np.array([0, 0, 1, 2, 3, 4, 5, 6]), 2, tuple("abcdefg"))
    )
    np.testing.assert_allclose(actual, [0.0375, 0.0375, 0.075, 0.49, 0.09, 0.09, 0.09, 0.09])
