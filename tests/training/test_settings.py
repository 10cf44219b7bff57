import pytest

from mlf_kelm_jax import training
from mlf_kelm_jax.errors import InputError


@pytest.mark.parametrize(
    ("name", "value"), [("epochs", 0), ("optimizer", "x"), ("label_smoothing", 1), ("seed", -1), ("balance", 2)]
)
def test_settings_error_names_invalid_field_and_value(name, value):
    with pytest.raises(InputError, match=f"{name} .* not '?{value}"):
        training.Settings(**{name: value})
