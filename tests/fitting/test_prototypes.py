import numpy as np
import pytest

from helpers.prototype_models import PixelNetwork, fit_model, make_images
from mlf_kelm_jax import adding, recognizer
from mlf_kelm_jax.fitting import _prototypes

# Two images of each class, and two of each of the three signs that resemble them.
SIGN_INDICES = np.arange(12) % 6


def test_fit_flags_similar_signs_and_accepts_classes():
    predictions = recognizer.recognize(fit_model(), make_images(SIGN_INDICES, seed=1))
    assert predictions.labels.tolist() == (SIGN_INDICES % 3).tolist()
    assert predictions.unknown.tolist() == (SIGN_INDICES >= 3).tolist()


def test_prototypes_survive_saving(tmp_path):
    model, images = fit_model(), make_images(SIGN_INDICES, seed=1)
    recognizer.save(model, tmp_path / "model.npz")
    loaded = recognizer.load(tmp_path / "model.npz", module=PixelNetwork())
    assert loaded.calibration == model.calibration
    np.testing.assert_array_equal(recognizer.measure(loaded, images)[1], recognizer.measure(model, images)[1])


def test_fit_prototypes_shortens_negatives_that_show_a_class():
    model = fit_model()
    assert np.sum(np.linalg.norm(model.prototypes.negative_vectors, axis=1) < 0.6) == 3
    assert np.max(model.prototypes.negative_vectors @ model.prototypes.class_vectors.T) < 0.86


@pytest.mark.parametrize("design_count", [1, 3])
def test_fit_prototypes_gives_each_design_a_vector(design_count):
    rng = np.random.default_rng(0)
    designs, labels = np.arange(400) // 20, np.maximum(np.arange(400) // 20 - design_count + 1, 0)
    rows = np.eye(32)[designs] + rng.normal(0, 0.08, (400, 32))
    prototypes = _prototypes.fit_prototypes(rows, labels, rng.normal(0, 0.1, (500, 32)))
    assert np.bincount(prototypes.labels).tolist() == [design_count] + [1] * (20 - design_count)


def test_class_that_shows_number_accepts_its_similar_sign_after_add():
    class_metadata = (recognizer.ClassMetadata(shows_number=True), *[recognizer.ClassMetadata()] * 2)
    model = adding.add(fit_model()._replace(class_metadata=class_metadata), make_images([1], seed=2), ["b"])
    predictions = recognizer.recognize(model, make_images(SIGN_INDICES, seed=1))
    assert predictions.unknown.tolist() == (SIGN_INDICES > 3).tolist()
