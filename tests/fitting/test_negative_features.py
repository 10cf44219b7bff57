import numpy as np

from helpers.prototype_models import fit_model, make_images
from mlf_kelm_jax import drawings
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.fitting import _negative_features


def test_add_catalogue_negatives_drops_duplicate_to_fit_size_limit(monkeypatch):
    def render_patterns(templates, image_format, *, count, seed):
        return Split(make_images(np.repeat(templates.images, count)), None, None, None)

    model = fit_model()
    monkeypatch.setattr(drawings, "photographs", render_patterns)
    monkeypatch.setattr(_negative_features, "_MAX_CATALOGUE_BYTES", model.negative_features[:3].nbytes)
    actual = _negative_features.add_catalogue_negatives(model, np.array([7, 8, 7, 9])).negative_features
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, model.negative_features[7:10], atol=0.1)
