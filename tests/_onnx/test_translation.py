import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers.arrays import sample_normal
from helpers.onnx_models import make_random_variables, parse_standard_model
from mlf_kelm_jax import kernels
from mlf_kelm_jax._onnx import runtime, translation
from mlf_kelm_jax.errors import InputError


class CommonLayers(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.gelu(nn.Conv(4, (3, 3), strides=2)(x))
        x = nn.silu(nn.Conv(4, (3, 2), feature_group_count=2, kernel_dilation=2)(nn.GroupNorm(2)(x)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME") + nn.avg_pool(nn.leaky_relu(x), (3, 3), (2, 2), "SAME")
        x = nn.elu(jnp.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)]))
        return nn.softmax(nn.Dense(3)(x[:, ::2, 1::2]))


def run_translation(function, x):
    """Translates `function` with a symbolic batch size, and runs it on `x` in ONNX Runtime."""
    input_spec = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *x.shape[1:]), x.dtype)
    model_bytes = translation.translate_function(lambda x: {"y": function(x)}, "x", input_spec, "test", {})
    parse_standard_model(model_bytes)
    return runtime.load_model(model_bytes)(x)["y"]


def test_translate_function_matches_jax_on_common_layers():
    x = sample_normal(3, 9, 12, 2)
    variables = make_random_variables(CommonLayers(), x, std=0.5)

    def apply_layers(x):
        return CommonLayers().apply(variables, x)

    with jax.numpy_rank_promotion("allow"):
        np.testing.assert_allclose(run_translation(apply_layers, x), jax.jit(apply_layers)(x), atol=1e-5)


def test_translate_function_matches_jax_on_every_kernel():
    def apply_kernels(squared_distances):
        return jnp.concatenate([kernel.at(squared_distances, 2.0) for kernel in kernels.BY_NAME.values()], 1)

    x = np.square(sample_normal(3, 4))
    np.testing.assert_allclose(run_translation(apply_kernels, x), jax.jit(apply_kernels)(x), atol=1e-5)


@pytest.mark.parametrize("start", [1, 4])
@pytest.mark.parametrize("is_constant", [True, False])
def test_translate_function_clamps_dynamic_slice_start(start, is_constant):
    def double_window(x):
        index = jnp.int32(start) if is_constant else x[:, 0].max().astype(jnp.int32)
        window = jax.lax.dynamic_slice_in_dim(x, index, 3, axis=1)
        return jax.lax.dynamic_update_slice_in_dim(x, 2 * window, index, axis=1)

    x = sample_normal(2, 5)
    x[:, 0] = start
    np.testing.assert_array_equal(run_translation(double_window, x), jax.jit(double_window)(x))


def test_translate_function_names_unsupported_primitive():
    with pytest.raises(InputError, match="operation 'sort'"):
        run_translation(jnp.sort, sample_normal(2, 3))
