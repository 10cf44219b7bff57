"""Every test of the model file."""

import dataclasses
import os
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from helpers import cli
from helpers.saved_models import RECORDED, assert_predictions_close, get_model_path, load_model
from mlf_kelm_jax import adding, cnn, features, fitting, recognizer
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data.dataset import ImageFormat, Split
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import _serialization
from mlf_kelm_jax.recognizer._confidence import Calibration
from mlf_kelm_jax.recognizer._model import Alternative, ClassMetadata, Memory

# The required keys, written out here so that they do not follow a change in the source.
HEADER_KEYS = {
    "image_format": ["size", "colour", "crop"],
    "network": ["architecture", "classes", "widths", "kernel_sizes", "dense_width", "contrast", "transformer"],
    "calibration": ["temperature", "threshold", "floor", "false_alarms"],
}
REQUIRED_ARRAY_KEYS = ["scaler/mean", "scaler/factor", "memory/labels"]
OPTIONAL_ARRAY_KEYS = ["memory/features", "memory/sources", "projection", "negative_features"]
CLASS_METADATA = (
    ClassMetadata("C43[50]", shows_number=True, value=50.0, value_group=0),
    ClassMetadata(),
    ClassMetadata("B1", (Alternative("B3", "Give way ahead"), Alternative(None, "Cédez"))),
)
NEW_FIELDS = {"class_metadata": CLASS_METADATA, "country": "BE", "negative_features": np.eye(2, dtype=np.float16)}


@pytest.fixture(scope="module")
def model():
    return load_model(2)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "model.npz"


def list_field_names(record_type):
    if dataclasses.is_dataclass(record_type):
        return [field.name for field in dataclasses.fields(record_type)]
    return list(record_type._fields)


@pytest.mark.parametrize(
    ("key_table", "record_type", "fields_outside_table"),
    [
        (_serialization.IMAGE_FORMAT_KEYS, ImageFormat, []),
        (_serialization.NETWORK_KEYS, cnn.PaperCNN, ["parent", "name"]),
        (_serialization.NETWORK_KEYS, cnn.ModernCNN, ["parent", "name"]),
        (_serialization.CALIBRATION_KEYS, Calibration, []),
        (_serialization.SCALER_KEYS, features.Scaler, []),
        (_serialization.MEMORY_KEYS, Memory, ["settings"]),
        (_serialization.CLASS_METADATA_KEYS, ClassMetadata, []),
    ],
)
def test_key_table_covers_every_field(key_table, record_type, fields_outside_table):
    actual = [field.name for field in key_table.values()] + fields_outside_table
    assert sorted(actual) == sorted(list_field_names(record_type))


def test_save_writes_keys_of_format_4(model, output_path):
    recognizer.save(model._replace(memory=model.memory._replace(sources=np.arange(72)), **NEW_FIELDS), output_path)
    arrays, header = npz.load_arrays(output_path)
    scalar_keys = {"format", "version", "general", "country"}
    assert set(header) == {*scalar_keys, "class_names", "class_metadata", "memory", *HEADER_KEYS}
    expected_item = {"code": "C43[50]", "alternatives": [], "shows_number": True, "value": 50, "value_group": 0}
    assert (header["version"], header["class_metadata"][0]) == (4, expected_item)
    expected_keys = HEADER_KEYS | {"calibration": [*HEADER_KEYS["calibration"], "min_confidence"]}
    assert {section: list(header[section]) for section in HEADER_KEYS} == expected_keys
    actual_array_keys = {key for key in arrays if not key.startswith(("variables/", "classifier/"))}
    assert actual_array_keys == {*REQUIRED_ARRAY_KEYS, *OPTIONAL_ARRAY_KEYS}


def test_load_format_1_reproduces_recorded_scores():
    actual = recognizer.recognize(load_model(1), RECORDED["images"])
    np.testing.assert_allclose(actual.scores, RECORDED["format_1"], atol=1e-4)
    assert (actual.probabilities, actual.unknown) == (None, None)


def test_load_format_2_reproduces_recorded_predictions(model):
    actual = recognizer.recognize(model, RECORDED["images"])
    np.testing.assert_allclose(actual.scores, RECORDED["format_2"], atol=1e-4)
    np.testing.assert_allclose(actual.novelty, RECORDED["format_2_novelty"], atol=1e-4)
    np.testing.assert_allclose(actual.probabilities, RECORDED["format_2_probabilities"], atol=1e-3)
    np.testing.assert_array_equal(actual.unknown, RECORDED["format_2_unknown"])


def test_load_format_2_defaults_newer_fields(model):
    assert model.memory.settings == {"c": 30.0, "views": 0.0, "fewest_rows": 0, "solver": "auto"}
    assert (model.calibration.floor, model.calibration.false_alarms, model.memory.sources) == (None, None, None)
    assert model.general is False


@pytest.mark.slow
def test_load_format_2_supports_adding_class(model):
    extended_model = adding.add(model, RECORDED["images"], ["New"])
    assert extended_model.class_names == ("No vehicles", "Stop", "Give way", "New")
    assert recognizer.predict(extended_model, RECORDED["images"]) == [3]


def test_load_format_3_reproduces_recorded_predictions():
    model = load_model(3)
    actual = recognizer.recognize(model, RECORDED["images"])
    np.testing.assert_allclose(actual.scores, RECORDED["format_3"], atol=1e-4)
    np.testing.assert_allclose(actual.probabilities, RECORDED["format_3_probabilities"], atol=1e-3)
    assert (model.calibration.floor, model.calibration.false_alarms, len(model.memory.labels)) == (0.4, 0, 72)
    assert (model.class_metadata, model.country, model.negative_features) == (None, None, None)


def test_load_format_4_reproduces_recorded_scores_and_metadata():
    model = load_model(4)
    np.testing.assert_allclose(recognizer.scores(model, RECORDED["images"]), RECORDED["format_3"], atol=1e-4)
    assert (model.class_metadata, model.country) == (CLASS_METADATA, "BE")
    assert model.class_metadata[2].alternatives[0].name == "Give way ahead"
    np.testing.assert_array_equal(model.negative_features, model.training_rows()[:2].astype(np.float16), strict=True)


def test_save_rejects_class_metadata_of_wrong_length(model, output_path):
    with pytest.raises(InputError, match="class_metadata has 2 items, but class_names has 3"):
        recognizer.save(model._replace(class_metadata=CLASS_METADATA[:2]), output_path)


@pytest.mark.parametrize("settings", [{}, {"kernel": "rbf", "nested": {"list": [1, None]}}])
def test_save_round_trips_device_arrays(model, settings, output_path):
    expected = model._replace(
        image_format=ImageFormat(16, crop=True),
        calibration=Calibration(temperature=0.25, threshold=0.5, floor=0.125, false_alarms=0.0625),
        memory=model.memory._replace(settings=settings, sources=np.arange(72)),
        general=True,
        **NEW_FIELDS,
    )
    recognizer.save(jax.device_put(expected), output_path)
    actual = recognizer.load(output_path)
    # The tree structures must match too, which compares the static fields.
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    assert actual.memory.settings == settings


def test_save_without_replace_keeps_existing_file(model, output_path):
    output_path.write_bytes(b"existing")
    with pytest.raises(FileExistsError):
        recognizer.save(model, output_path, replace=False)
    assert output_path.read_bytes() == b"existing"


def test_save_interrupted_keeps_existing_file(model, output_path, monkeypatch):
    shutil.copy(get_model_path(1), output_path)
    expected = output_path.read_bytes()

    def interrupt_fsync(file_descriptor):
        assert output_path.read_bytes() == expected  # The state that a kill at this point would leave.
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt_fsync)
    with pytest.raises(KeyboardInterrupt):
        recognizer.save(model, output_path)
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [expected]


def test_save_of_object_array_keeps_existing_file(model, output_path):
    shutil.copy(get_model_path(1), output_path)
    with pytest.raises(ValueError, match="allow_pickle"):
        recognizer.save(model._replace(scaler=model.scaler._replace(mean=np.array([object()]))), output_path)
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [get_model_path(1).read_bytes()]


@pytest.mark.parametrize(
    ("section", "key"), [(section, key) for section in HEADER_KEYS for key in HEADER_KEYS[section]]
)
def test_load_rejects_missing_header_key(section, key, output_path):
    arrays, header = npz.load_arrays(get_model_path(3))
    del header[section][key]
    npz.save_arrays(output_path, arrays, header)
    with pytest.raises(InputError, match=f"incomplete model.*{key}' is missing"):
        recognizer.load(output_path)


@pytest.mark.parametrize("section", ["calibration", "memory", "class_names"])
def test_load_rejects_missing_header_section(section, output_path):
    arrays, header = npz.load_arrays(get_model_path(3))
    del header[section]
    npz.save_arrays(output_path, arrays, header)
    with pytest.raises(InputError, match=f"'{section}' is missing"):
        recognizer.load(output_path)


@pytest.mark.parametrize("key", [*REQUIRED_ARRAY_KEYS, "projection"])
def test_load_rejects_missing_array(key, output_path):
    arrays, header = npz.load_arrays(get_model_path(2))
    del arrays[key]
    npz.save_arrays(output_path, arrays, header)
    with pytest.raises(InputError, match=f"incomplete model.*'{key}' is missing"):
        recognizer.load(output_path)


@pytest.mark.parametrize(
    ("header_changes", "expected_message"),
    [
        ({"version": 1000}, "Upgrade"),
        ({"format": "other"}, "is not an mlf-kelm-jax model"),
        ({"class_names": ["a"]}, r"classifier/alpha has shape \(72, 3\).*\(72, 1\)"),
    ],
)
def test_load_rejects_invalid_header(header_changes, expected_message, output_path):
    arrays, header = npz.load_arrays(get_model_path(3))
    npz.save_arrays(output_path, arrays, header | header_changes)
    with pytest.raises(InputError, match=expected_message):
        recognizer.load(output_path)


def test_load_rejects_flipped_bit(output_path):
    content = bytearray(get_model_path(3).read_bytes())
    content[len(content) // 2] ^= 1
    output_path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged|corrupt"):
        recognizer.load(output_path)


@pytest.mark.parametrize(
    ("target", "attribute", "error"),
    [
        (np.lib.npyio.NpzFile, "__getitem__", MemoryError()),
        (jax, "device_put", jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")),
    ],
)
def test_load_propagates_out_of_memory_error(target, attribute, error, monkeypatch):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(target, attribute, raise_error)
    with pytest.raises(type(error)):
        load_model(2)


class CustomModule(nn.Module):
    """Has an unhashable setting, a bfloat16 parameter and a slash in a layer's name."""

    widths: list
    activation: object = nn.relu
    layer_name: str = "stage/1"

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(self.widths[0], param_dtype=jnp.bfloat16, name=self.layer_name)(x - 0.5)
        self.sow("intermediates", "maps", self.activation(nn.BatchNorm(not train)(x)))


def test_load_of_built_in_network_rejects_module():
    with pytest.raises(InputError, match="uses the built-in ModernCNN"):
        recognizer.load(get_model_path(2), module=CustomModule([3]))


@pytest.fixture(scope="module")
def two_class_split():
    images = np.random.default_rng(0).integers(100, size=(12, 4, 4, 1), dtype=np.uint8)
    images[::2, 0] += 150
    return Split(images, np.arange(12) % 2, np.arange(12), np.full(12, 4))


@pytest.fixture(scope="module")
def custom_model(two_class_split):
    module = CustomModule([3])
    variables = jax.jit(lambda: module.init(jax.random.key(0), two_class_split.images / 255, train=True))()
    recipe = fitting.Recipe(gammas=(1.0,), cs=(10.0,))
    return fitting.fit(ImageFormat(4), module, variables, two_class_split, "ab", recipe, held=np.arange(12) < 4)[0]


@pytest.fixture(scope="module")
def custom_model_path(custom_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "model.npz"
    recognizer.save(custom_model, path)
    return path


@pytest.mark.slow
def test_load_accepts_renamed_custom_module(custom_model, custom_model_path, two_class_split):
    class RenamedModule(CustomModule):
        pass

    images = two_class_split.images
    loaded = recognizer.load(custom_model_path, module=RenamedModule([3]))
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded.variables, custom_model.variables
    )
    assert_predictions_close(recognizer.recognize(loaded, images), recognizer.recognize(custom_model, images))
    np.testing.assert_array_equal(recognizer.predict(loaded, images), two_class_split.labels)
    assert jax.eval_shape(recognizer.apply, loaded, images).shape == (12, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "expected_message"),
    [
        (None, r"'CustomModule', whose code is not in the file.*module="),
        (CustomModule, "not the class CustomModule"),
        (CustomModule([4]), "cannot run with the saved variables"),
        (CustomModule([3], layer_name="other"), "cannot run with the saved variables"),
        (CustomModule([3], jnp.tanh), "computes different features"),
        (CustomModule([3], lambda x: x[..., :1]), "computes 14 features, not 42"),
    ],
)
def test_load_rejects_mismatched_custom_module(custom_model_path, module, expected_message):
    with pytest.raises(InputError, match=expected_message):
        recognizer.load(custom_model_path, module=module)


@pytest.mark.slow
def test_predict_command_explains_custom_module(custom_model_path, tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "sign.png")
    status, _, stderr = cli.run("predict", tmp_path, f"--model={custom_model_path}")
    assert status == 1
    assert "Load it in Python" in stderr
