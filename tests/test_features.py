import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from helpers.arrays import pool_with_loops
from mlf_kelm_jax import features
from mlf_kelm_jax.errors import InputError

IMAGES = np.random.default_rng(0).random((5, 4, 3, 2), np.float32)


class SowingLayer(nn.Module):
    @nn.compact
    def __call__(self, x):
        self.sow("intermediates", "maps", x)
        self.sow("intermediates", "maps", -x)
        self.sow("intermediates", "vector", x.mean((1, 2)))
        return x


class UnhashableModule(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, x):
        return SowingLayer()(nn.Conv(self.widths[0], (3, 3))(x))


class KeywordModule(nn.Module):
    @nn.compact
    def __call__(self, x, train, *, negate, gain=1.0):
        x = nn.Dropout(0.5, deterministic=not train)(x)
        self.sow("intermediates", "maps", gain * (-x if negate else x))
        return x


class NnxStage(nnx.Module):
    def __init__(self):
        self.gain = nnx.Param(jnp.float32(2))
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

    def __call__(self, x):
        x = self.dropout(self.gain[...] * x)
        self.sow(nnx.Intermediate, "maps", x)
        return x


class NnxModule(nnx.Module):
    def __init__(self):
        self.stage = NnxStage()

    def __call__(self, x, shift):
        self.sow(nnx.Intermediate, "vector", x[:, 0, 0] + shift)
        return self.stage(x)


def test_extract_concatenates_sown_arrays_over_uneven_batches():
    images = np.random.default_rng(0).integers(0, 256, (37, 7, 5, 3), np.uint8)
    module = UnhashableModule([4])
    variables = module.init(jax.random.key(0), images[:1] / 255, mutable=True)
    maps = np.asarray(module.apply({"params": variables["params"]}, images / 255))
    expected = np.hstack([pool_with_loops(maps), pool_with_loops(-maps), maps.mean((1, 2))])
    np.testing.assert_allclose(features.extract(module, variables, images, batch_size=2).features, expected, atol=1e-5)


def test_extract_passes_current_keywords_and_scales():
    # The same array is mutated between calls, so a value that was captured at compile time would be stale.
    gain = np.array(2.0, np.float32)
    for negate, gain_value in (True, 2), (False, 2), (False, 3):
        gain[...] = gain_value
        actual = features.extract(KeywordModule(), {}, IMAGES, scales=[2], negate=negate, gain=gain).features
        np.testing.assert_allclose(
            actual, pool_with_loops(gain_value * (-IMAGES if negate else IMAGES), [2]), rtol=1e-6
        )


def test_extract_keeps_explicit_training_mode():
    outputs = features.extract(
        KeywordModule(), {}, IMAGES, scales=[1], train=True, negate=False, rngs=jax.random.key(0)
    )
    assert 0.3 < np.mean(outputs.logits == 0) < 0.7


def test_extract_rejects_module_that_sows_nothing():
    module = nn.Dense(2)
    with pytest.raises(InputError, match="sows no feature maps"):
        features.extract(module, module.init(jax.random.key(0), IMAGES), IMAGES)


@pytest.mark.parametrize(
    ("module", "variables", "expected_message"),
    [(SowingLayer, {}, "the class SowingLayer"), (SowingLayer(), None, "init")],
)
def test_extract_rejects_invalid_module_or_variables(module, variables, expected_message):
    with pytest.raises(InputError, match=expected_message):
        features.extract(module, variables, IMAGES)


def test_extract_runs_nnx_module_in_inference_mode_with_current_weights():
    module = NnxModule()
    for gain in 2, 3:
        module.stage.gain[...] = jnp.float32(gain)
        expected = np.hstack([pool_with_loops(gain * IMAGES), IMAGES[:, 0, 0] + 1])
        np.testing.assert_allclose(features.extract(module, None, IMAGES, shift=1).features, expected, rtol=1e-6)
    assert not module.stage.dropout.deterministic


def test_extract_rejects_variables_for_nnx_module():
    with pytest.raises(InputError, match=r"NNX module.*None"):
        features.extract(NnxModule(), {}, IMAGES, shift=1)


def test_sown_names_nnx_submodule_arrays_by_path():
    assert list(features.sown(NnxModule(), None, IMAGES, shift=1)[1]) == ["stage/maps", "vector"]


@pytest.mark.parametrize("shape", [(), (5,), (5, 4, 3), (7, 2), (5, 1, 1, 1, 1)])
def test_forward_rejects_sown_array_of_invalid_shape(shape):
    class InvalidShapeModule(nn.Module):
        def __call__(self, x):
            self.sow("intermediates", "maps", x)
            self.sow("intermediates", "invalid", jnp.zeros(shape))

    with pytest.raises(InputError, match=r"'invalid' with shape .* another collection"):
        jax.eval_shape(lambda: features.forward(InvalidShapeModule(), {}, IMAGES))


@pytest.mark.parametrize(
    ("make_module", "kwargs", "expected"),
    [
        (lambda: UnhashableModule([4]), {}, 2 * 14 * 4 + 4),
        (KeywordModule, {"scales": [2], "negate": True}, 4 * 2),
        (NnxModule, {"shift": 1}, 14 * 2 + 2),
    ],
)
def test_dimension_counts_features(make_module, kwargs, expected):
    assert features.dimension(make_module(), IMAGES.shape[1:], **kwargs) == expected


@pytest.mark.parametrize(("scaling", "expected_std_ratio"), [("standard", 1), ("uniform", 2)])
def test_fit_scaler_gives_zero_mean_and_unit_mean_squared_norm(scaling, expected_std_ratio):
    raw_features = (np.random.default_rng(0).normal(size=(600, 3)) * [0, 5, 10] + 100).astype(np.float32)
    scaled = features.scale(features.fit_scaler(raw_features, scaling), raw_features)
    np.testing.assert_allclose(scaled.mean(0), 0, atol=1e-5)
    assert np.square(scaled).sum(1).mean() == pytest.approx(1, rel=1e-4)
    assert scaled[:, 2].std() / scaled[:, 1].std() == pytest.approx(expected_std_ratio, rel=0.1)
