import jax
import numpy as np
import pytest
from PIL import Image

from helpers.saved_models import SIGN_AND_BLANK_IMAGES as IMAGES
from helpers.saved_models import assert_predictions_close, load_model
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.errors import InputError


@pytest.fixture(scope="module")
def model():
    model = load_model(2)
    return model._replace(calibration=model.calibration._replace(threshold=0.9))


@pytest.fixture(scope="module")
def expected(model):
    return recognizer.recognize(model, IMAGES)


def test_recognize_flags_only_blank_image(expected):
    assert expected.unknown.tolist() == [False, True]


def test_recognize_accepts_device_arrays(model, expected):
    assert_predictions_close(recognizer.recognize(jax.device_put(model), IMAGES), expected)


def test_recognize_of_empty_batch_returns_empty_arrays(model):
    predictions = recognizer.recognize(model, recognizer.prepare(model, []))
    assert [values.shape for values in predictions] == [(0,), (0, 3), (0,), (0, 3), (0,)]


def test_recognize_rejects_wrong_image_shape(model):
    with pytest.raises(InputError, match=r"\(n, 16, 16, 1\), not \(2, 15, 16, 1\)"):
        recognizer.recognize(model, IMAGES[:, 1:])


def test_recognize_rejects_floats_above_one(model):
    with pytest.raises(InputError, match="from 0 to 1"):
        recognizer.recognize(model, np.full(IMAGES.shape, 200.0))


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_recognize_inside_mesh(model, expected, axis_type):
    with jax.set_mesh(jax.make_mesh((1,), ("data",), (axis_type,))):
        sharded_images = jax.device_put(IMAGES, jax.P("data"))
        assert_predictions_close(recognizer.recognize(model, sharded_images), expected)
        assert jax.eval_shape(recognizer.apply, model, sharded_images).shape == (2, 3)


@pytest.mark.slow
def test_recognize_with_pretrained_model_flags_blank_and_noise_images():
    rng, shape = np.random.default_rng(7), (100, 48, 48, 3)
    solid_colours = np.broadcast_to(rng.integers(256, size=(100, 1, 1, 3)), shape)
    greys = np.broadcast_to(np.arange(256)[:, None, None, None], (256, *shape[1:]))
    arrays = [solid_colours, greys, rng.integers(256, size=shape), solid_colours + rng.normal(0, 20, shape)]
    images = [Image.fromarray(array) for array in np.clip(np.concatenate(arrays), 0, 255).astype(np.uint8)]
    images += [Image.fromarray(rng.integers(256, size=(size, size, 3), dtype=np.uint8)) for size in range(16, 300, 3)]
    model = recognizer.load()
    predictions = recognizer.recognize(model, recognizer.prepare(model, images))
    assert predictions.unknown.all()
    assert predictions.probabilities.max() < 0.5


@pytest.mark.slow
def test_judge_under_jit_does_not_transfer_training_data(model, expected):
    device_model, device_images = jax.device_put(model)._replace(memory=model.memory), jax.device_put(IMAGES)
    with jax.transfer_guard_host_to_device("disallow"):
        assert_predictions_close(jax.jit(recognizer.judge)(device_model, device_images), expected)


@pytest.mark.slow
def test_judge_under_jit_flags_failed_classifier(model):
    failed_model = jax.device_put(model._replace(classifier=model.classifier._replace(status=np.int32(1))))
    actual = jax.jit(recognizer.judge)(failed_model._replace(memory=model.memory), jax.device_put(IMAGES))
    assert (actual.labels.tolist(), actual.unknown.tolist()) == ([-1, -1], [True, True])


@pytest.mark.slow
@pytest.mark.parametrize("needs_float64", [False, True])
def test_judge_exports_with_symbolic_batch_size(model, expected, needs_float64):
    model = model._replace(classifier=model.classifier._replace(needs_float64=np.bool_(needs_float64)))
    input_spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 16, 16, 1"), np.uint8)
    serialised = jax.export.export(jax.jit(lambda images: recognizer.judge(model, images)))(input_spec).serialize()
    assert_predictions_close(jax.export.deserialize(serialised).call(IMAGES), expected)


@pytest.mark.slow
def test_apply_supports_grad_and_vmap(model):
    compute_gradient = jax.grad(lambda image, model: recognizer.apply(model, image[None])[0, 0])
    actual = jax.eval_shape(jax.vmap(compute_gradient, (0, None)), IMAGES / np.float32(255), model)
    assert actual.shape == IMAGES.shape


@pytest.mark.slow
def test_apply_exports_convolution_operators_for_gpu():
    input_spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 48, 48, 3"), np.uint8)
    exported = jax.export.export(jax.jit(recognizer.apply), platforms=["cuda"])(recognizer.load(), input_spec)
    assert exported.mlir_module().count("stablehlo.convolution") == 9
