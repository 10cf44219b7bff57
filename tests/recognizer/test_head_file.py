import jax
import numpy as np
import pytest

from helpers.saved_models import RECORDED, load_model
from mlf_kelm_jax import recognizer
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import _serialization


@pytest.fixture
def model():
    return load_model(2)


@pytest.fixture
def base_path(model, tmp_path, monkeypatch):
    """Installs a pretrained model whose projection has extra leading columns."""
    path = tmp_path / "base.npz"
    recognizer.save(model._replace(projection=np.pad(model.projection, [(0, 0), (2, 0)])), path)
    monkeypatch.setattr(_serialization, "DEFAULT_MODEL_PATH", path)
    return path


def change_variables(model):
    return model._replace(variables=jax.tree.map(lambda array: np.asarray(array) * np.float32(1.001), model.variables))


def test_load_completes_head_from_pretrained_model(model, base_path, tmp_path):
    _serialization.save_head(model, tmp_path / "head.npz")
    assert not any(key.startswith(("variables", "projection")) for key in npz.load_arrays(tmp_path / "head.npz")[0])
    loaded = recognizer.load(tmp_path / "head.npz")
    np.testing.assert_allclose(recognizer.scores(loaded, RECORDED["images"]), RECORDED["format_2"], atol=0.01)

    recognizer.save(loaded, tmp_path / "complete.npz")
    base_path.unlink()
    jax.tree.map(np.testing.assert_array_equal, recognizer.load(tmp_path / "complete.npz"), loaded)


def test_load_rejects_head_of_another_cnn(model, base_path, tmp_path):
    _serialization.save_head(model, tmp_path / "head.npz")
    recognizer.save(change_variables(model), base_path)
    with pytest.raises(InputError, match="was fitted on another CNN"):
        recognizer.load(tmp_path / "head.npz")


def test_save_head_rejects_another_cnn(model, base_path, tmp_path):
    with pytest.raises(InputError, match="differs from that of"):
        _serialization.save_head(change_variables(model), tmp_path / "head.npz")
