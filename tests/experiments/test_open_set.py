import pytest

from experiments import open_set
from experiments.diagnostics import open_set_trials
from helpers.prototype_models import fit_model, make_images
from mlf_kelm_jax.data.dataset import Dataset, Split


def test_measure_rates_separates_known_and_other_signs():
    # The second image is mislabelled. The last two are of other classes, and the first of those looks like class c.
    test = Split(make_images([0, 1, 2, 3], seed=1), [0, 0, 3, 3], None, None)
    test_set = open_set_trials._make_test_set(fit_model(), Dataset("", None, test, ("a", "b", "c", "other")))
    assert open_set_trials.measure_rates(fit_model(), test_set) == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(("arguments", "expected"), [([], "--belgium_dir"), (["--classes=4"], "got 1 and 3")])
def test_main_rejects_incomplete_flags(arguments, expected):
    with pytest.raises(SystemExit, match=expected):
        open_set.main(arguments)
