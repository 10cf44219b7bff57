import pickle

import jax
import numpy as np
import pytest

from helpers.saved_models import load_model
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import Alternative, ClassMetadata, remap_class_metadata, resolve_codes


def test_repr_summarises_model():
    assert repr(load_model(2)) == "Recognizer(3 classes, 16x16x1 images, ModernCNN, calibrated, with memory)"


def test_pickle_preserves_tree_structure():
    model = load_model(2)
    assert jax.tree.structure(pickle.loads(pickle.dumps(model))) == jax.tree.structure(model)


def test_device_put_converts_every_leaf():
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(jax.device_put(load_model(2))))


def test_training_rows_prefers_memory_features():
    model = load_model(2)
    np.testing.assert_array_equal(model.training_rows(), model.memory.features)


def test_training_rows_falls_back_to_centres():
    model = load_model(3)
    expected = np.asarray(model.classifier.centres) + np.asarray(model.classifier.mean)
    np.testing.assert_array_equal(model.training_rows(), expected)


def test_get_class_metadata_is_empty_without_metadata_or_class():
    assert load_model(3).get_class_metadata(0) == load_model(4).get_class_metadata(-1) == ClassMetadata()
    assert load_model(4).get_class_metadata(2).code == "B1"


def test_remap_class_metadata_removes_reorders_and_extends():
    model = load_model(4)
    expected = (model.class_metadata[2], model.class_metadata[0], ClassMetadata())
    assert remap_class_metadata(model, [1, -1, 0], 3) == expected
    assert remap_class_metadata(load_model(3), [0, 1, 2], 4) is None


def test_remap_class_metadata_keeps_merged_codes_as_alternatives():
    model = load_model(4)
    alternatives = (Alternative("B1", model.class_names[2]), *model.class_metadata[2].alternatives)
    assert remap_class_metadata(model, [0, 1, 0], 2)[0] == ClassMetadata("C43[50]", alternatives, True, None)


def test_resolve_codes_accepts_codes_and_alternatives():
    names = ["b1", "BE:B3", "BE_B1", "give way ahead", "C43[50]", "stop", "New"]
    assert resolve_codes(load_model(4), names) == [*["Give way"] * 4, "No vehicles", "stop", "New"]


def test_resolve_codes_needs_exact_spelling_of_similar_codes():
    model = load_model(4)._replace(class_metadata=(ClassMetadata("A-1"), ClassMetadata("A1"), ClassMetadata()))
    assert resolve_codes(model, ["A1", "A-1"]) == ["Stop", "No vehicles"]
    with pytest.raises(InputError, match="'a1' could mean the class 'No vehicles' or 'Stop'"):
        resolve_codes(model, ["a1"])
