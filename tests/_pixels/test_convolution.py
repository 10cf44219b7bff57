import flax.linen as nn
import jax
import numpy as np
import pytest

from helpers import lax_references
from helpers.arrays import sample_normal
from helpers.oracles import error
from mlf_kelm_jax._pixels import convolution


@pytest.mark.parametrize(
    ("shape", "kernel_size", "padding"),
    [
        pytest.param((21, 21, 8, 8), 4, 0, id="winograd_4x4"),
        pytest.param((13, 7, 8, 9), 3, 1, id="winograd_3x3_padded"),
        pytest.param((12, 15, 8, 8), 7, 0, id="winograd_7x7"),
        pytest.param((9, 7, 8, 3), 3, 1, id="batch_patches"),
        pytest.param((4, 6, 8, 9), 1, 0, id="channel_patches"),
        pytest.param((11, 9, 2, 3), 7, 0, id="small_batch"),
        pytest.param((6, 6, 1, 8), 3, 1, id="single_image"),
    ],
)
def test_convolve_and_max_pool_match_lax_with_gradients(shape, kernel_size, padding):
    images, weights = sample_normal(*shape), sample_normal(kernel_size, kernel_size, shape[-1], 5)

    def compute_outputs_and_gradients(module):
        def apply_layer(images, weights):
            return module.max_pool(module.convolve(images, weights, padding=padding))

        outputs, pullback = jax.vjp(apply_layer, images, weights)
        return apply_layer(images, weights), outputs, *pullback(sample_normal(*outputs.shape))

    all_results = jax.jit(lambda: [compute_outputs_and_gradients(module) for module in (convolution, lax_references)])()
    for actual, expected in zip(*all_results, strict=True):
        assert error(actual, expected) < 5e-4


def test_convolve_on_accelerator_matches_cpu(monkeypatch):
    images, weights = sample_normal(9, 9, 8, 8), sample_normal(3, 3, 8, 4)
    expected = jax.jit(lambda: convolution.convolve(images, weights, padding=1))()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert error(convolution.convolve(images, weights, padding=1), expected) < 5e-4


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(("platform", "expected_count"), [("cpu", 0), ("cuda", 2), ("tpu", 2)])
def test_convolve_gradient_avoids_convolution_operator_on_cpu_only(platform, expected_count, batch_size):
    step = jax.jit(jax.value_and_grad(lambda weights, images: convolution.convolve(images, weights).sum()))
    exported = jax.export.export(step, platforms=[platform])(
        sample_normal(3, 3, 8, 2), sample_normal(5, 5, batch_size, 8)
    )
    assert exported.mlir_module().count("stablehlo.convolution") == expected_count


def test_average_pool_matches_flax_on_odd_size():
    images = sample_normal(2, 5, 7, 3)
    actual = np.moveaxis(convolution.average_pool(np.moveaxis(images, 0, 2)), 2, 0)
    np.testing.assert_allclose(actual, nn.avg_pool(images, (2, 2), (2, 2)), atol=1e-6)
