import jax
import numpy as np
import pytest

from helpers import lax_references
from helpers.arrays import sample_normal
from helpers.oracles import error
from mlf_kelm_jax import cnn, features
from mlf_kelm_jax.errors import InputError

KEY = jax.random.key(0)
IMAGES = np.abs(sample_normal(8, 48, 48, 3)) % 1
SMALL_PAPER_CNN = cnn.PaperCNN(widths=(8, 8, 4), contrast="none")


@pytest.fixture(scope="module")
def paper_variables():
    return jax.jit(SMALL_PAPER_CNN.init)(KEY, IMAGES)


@pytest.mark.slow
def test_paper_cnn_initialises_within_one_hundredth(paper_variables):
    assert 0.0099 < max(np.abs(leaf).max() for leaf in jax.tree.leaves(paper_variables)) <= 0.01


@pytest.mark.slow
def test_paper_cnn_matches_convolution_tanh_and_pooling(paper_variables):
    params = jax.tree.map(lambda leaf: 15 * np.asarray(leaf), paper_variables["params"])
    _, actual_maps = jax.jit(lambda: features.sown(SMALL_PAPER_CNN, {"params": params}, IMAGES))()
    x = np.moveaxis(2 * IMAGES - 1, 0, 2)
    for layer in (1, 3, 5):
        x = lax_references.convolve(x, params[f"C{layer}_kernel"]) + params[f"C{layer}_bias"]
        x = lax_references.max_pool(np.tanh(x))
        assert error(actual_maps[f"P{layer + 1}"], np.moveaxis(x, 2, 0)) < 5e-4


@pytest.mark.parametrize(("kernel_sizes", "map_sizes"), [((7, 4, 4), (21, 9, 3)), ((3, 4, 3), (23, 10, 4))])
def test_paper_cnn_sows_maps_for_7000_features(kernel_sizes, map_sizes):
    network, images = cnn.PaperCNN(kernel_sizes=kernel_sizes), np.zeros((2, 48, 48, 1), np.float32)
    variable_specs = jax.eval_shape(network.init, KEY, images)
    _, maps = jax.eval_shape(lambda variables: features.sown(network, variables, images), variable_specs)
    expected = {f"P{2 * i + 2}": (2, map_sizes[i], map_sizes[i], width) for i, width in enumerate((100, 150, 250))}
    assert {name: spec.shape for name, spec in maps.items()} == expected
    assert features.dimension(network, images.shape[1:]) == 7000


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"widths": (1, 2)}, "widths must be three"),
        ({"dense_width": 0}, "dense_width must be at least 1, not 0"),
        ({"contrast": "high"}, "contrast must be one of"),
    ],
)
def test_network_rejects_invalid_setting(settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        cnn.PaperCNN(**settings)


def test_network_rejects_images_smaller_than_kernels():
    with pytest.raises(InputError, match="too small"):
        jax.eval_shape(cnn.PaperCNN().init, KEY, np.zeros((1, 16, 16, 1), np.float32))
