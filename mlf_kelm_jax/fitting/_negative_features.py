"""Computes `Recognizer.negative_features`: the mean features of many signs, against which a model compares its classes.

They are valid only for the CNN and the projection that computed them. A fit on others uses `_generated_signs`.
"""

import numpy as np

from mlf_kelm_jax import drawings
from mlf_kelm_jax._base import linalg
from mlf_kelm_jax.fitting import _sampling
from mlf_kelm_jax.recognizer._model import Recognizer
from mlf_kelm_jax.recognizer._prototypes import normalise_rows

# The renders of each template that are averaged.
_RENDERS_PER_TEMPLATE = 4
# The maximum size of a catalogue's negative features.
_MAX_CATALOGUE_BYTES = 2_450_000


def add_catalogue_negatives(model: Recognizer, templates: np.ndarray, *, seed: int = 0) -> Recognizer:
    """Returns `model` with the negative features of (n, size, size, 4) `templates`, as `drawings.load` returns them.

    If they exceed 2.45 MB, the templates that are most similar to an earlier one are left out.
    """
    template_count = len(templates)
    one_class_each = drawings.Drawings(templates, np.arange(template_count), ("",) * template_count, ())
    renders = drawings.photographs(one_class_each, model.image_format, count=_RENDERS_PER_TEMPLATE, seed=seed)
    embedding = model.scaler, model.projection
    rows = _sampling.embed_images(model.network, model.variables, renders.images, embedding)
    means = rows.reshape(template_count, _RENDERS_PER_TEMPLATE, -1).mean(1)

    directions = normalise_rows(means - means.mean(0))
    redundancy = np.tril(linalg.matmul(directions, directions.T), -1).max(1)
    max_count = _MAX_CATALOGUE_BYTES // (np.dtype(np.float16).itemsize * means.shape[1])
    selected = np.sort(linalg.select_largest(-redundancy, max_count))
    return model._replace(negative_features=means[selected].astype(np.float16))
