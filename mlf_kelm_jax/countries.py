"""The pretrained classifiers for the official signs of eleven countries, and OpenStreetMap's tags for their signs."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

from mlf_kelm_jax.errors import InputError

if TYPE_CHECKING:  # The command line's parser imports this module, and must not wait for JAX.
    from mlf_kelm_jax.recognizer import Recognizer

__all__ = ["CODES", "format_osm_tag", "load"]

# The ISO 3166-1 alpha-2 codes of the countries that have a classifier.
CODES = ("AT", "AU", "BE", "BR", "CA", "CH", "DE", "FR", "NL", "PL", "US")
DIRECTORY = Path(__file__).with_name("models") / "countries"


def get_model_path(country: str) -> Path:
    """Returns the model file of `country`, which is one of `CODES` in any letter case."""
    code = country.strip().upper()
    if code not in CODES:
        raise InputError(
            f"There is no classifier for the country {country!r}. Choose one of {', '.join(CODES)}, or fit one from "
            "the country's drawings."
        )
    return DIRECTORY / f"{code}.npz"


def load(country: str) -> "Recognizer":
    """Returns the recogniser of `--country`, whose classes have official codes. It uses the pretrained CNN.

    Args:
      country: AT, AU, BE, BR, CA, CH, DE, FR, NL, PL or US, in any letter case.

    Raises:
      InputError: for another country, or if the installed pretrained model is not the one that it was fitted on.

    Example:
      >>> from mlf_kelm_jax import countries, recognizer
      >>> from mlf_kelm_jax.data import synthetic
      >>> model, image = countries.load("BE"), synthetic.draw(synthetic.CLASS_NAMES.index("Give way"))
      >>> [label] = recognizer.predict(model, recognizer.prepare(model, image))
      >>> model.class_names[label], model.get_class_metadata(label).code
      ('Give way', 'B1')
    """
    from mlf_kelm_jax import recognizer

    return recognizer.load(get_model_path(country))


def format_osm_tag(model: "Recognizer", label: int, value: float | None = None) -> str | None:
    """Returns the value of OpenStreetMap's `traffic_sign` key for a sign, such as "FR:B14[30]".

    Args:
      model: the recogniser.
      label: the sign's class.
      value: the number that was read on it, or None or NaN. It is omitted if the code states it, as "274-30" does.

    Returns:
      The tag's value, or None if the model has no country or the class has no code.

    Example:
      >>> from mlf_kelm_jax import countries
      >>> model = countries.load("FR")
      >>> countries.format_osm_tag(model, model.class_names.index("Limitation de vitesse"), 30)
      'FR:B14[30]'
    """
    from mlf_kelm_jax.data import _sign_names

    metadata = model.get_class_metadata(label)
    if not (model.country and metadata.code):
        return None
    code = metadata.code
    if value is None or math.isnan(value):
        value = metadata.value
    if metadata.shows_number and value is not None:
        if metadata.value not in (None, value):
            code = _sign_names.remove_number_from_code(code, metadata.value)
        if metadata.value != value or _sign_names.remove_number_from_code(code, value) == code:
            code = f"{re.sub(r'\[.*\]$', '', code)}[{value:g}]"
    # A comma joins the codes of a sign and its plate.
    return f"{model.country}:{re.sub(r'\s*\+\s*', ',', code)}"
