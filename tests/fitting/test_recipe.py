import numpy as np
import pytest

from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting._recipe import Recipe, RefitSettings

SAVED_SETTINGS = {"views": 1.5, "fewest_rows": 60, "solver": "cg", "c": 30.0}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("views", -1),
        ("centres", 20_001),
        ("seed", 2**31),
        ("clean", 0),
        ("search_rows", 0),
        ("scaling", "unit"),
        ("solver", "lu"),
    ],
)
def test_recipe_error_names_invalid_value(name, value):
    with pytest.raises(InputError, match=f"{name} must .*, got {value!r}"):
        Recipe(**{name: value})


def test_recipe_rejects_empty_grid():
    with pytest.raises(InputError, match="gammas needs at least one value"):
        Recipe(gammas=())


def test_recipe_subsamples_clean_images_but_keeps_validation_images():
    split = Split(None, np.arange(100) % 2, np.arange(100), None)
    validation_mask = np.arange(100) < 10
    samples = Recipe(views=1, clean=0.2).make_sample_index(split, validation_mask)
    clean_indices = samples.image_indices[~samples.augmented]
    assert 20 <= len(clean_indices) <= 30
    assert validation_mask[clean_indices].sum() == 10
    assert samples.augmented.sum() == 100


def test_refit_settings_writes_released_keys():
    settings = RefitSettings(augmentations_per_image=1.5, min_samples_per_class=60, solver="cg", c=30.0)
    assert settings.to_dict() == SAVED_SETTINGS


def test_refit_settings_reads_released_keys():
    assert RefitSettings.from_dict(SAVED_SETTINGS) == (1.5, 60, "cg", 30.0)


def test_refit_settings_error_names_missing_key():
    with pytest.raises(InputError, match="fewest_rows"):
        RefitSettings.from_dict({"views": 1, "solver": "auto", "c": 1.0})
