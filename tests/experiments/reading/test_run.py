import numpy as np

from experiments.reading import datasets, run
from mlf_kelm_jax import recognizer


def test_format_rates_separates_wrong_from_empty():
    actual = run.format_rates(np.array([30, 30, 80, np.nan]), np.array([30, 30, 30, 30]))
    assert actual == ["4", "50.00%", "25.00%", "25.00%"]


def test_count_misnamed_skips_flagged_signs_and_classes_without_a_number():
    class_names = "Speed limit 30", "Speed limit 50", "Stop"
    model = recognizer.Recognizer(None, None, None, None, None, class_names)
    verdicts = recognizer.Verdicts(np.array([0, 1, 1, 2, 1]), None, None, None, np.array([0, 0, 1, 0, 0], bool))
    assert run.count_misnamed(model, verdicts, datasets.parse_class_values(class_names)[[0, 0, 0, 0, 2]]) == 1
