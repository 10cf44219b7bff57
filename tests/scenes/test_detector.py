import dataclasses

import jax
import numpy as np
import pytest

from helpers import saved_models
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import detector

# Format 1's array keys for the default network. Saved files depend on them.
POINTWISE_LAYERS = ("stem", "to_fine", "to_coarse", "back", "merge")
CONVOLUTION_LAYERS = ("fine0", "coarse0", "coarse1", "coarse2")
NORM_KEYS = ("params/{}_norm/scale", "params/{}_norm/bias", "batch_stats/{}_norm/mean", "batch_stats/{}_norm/var")
NETWORK_KEYS = {
    "params/affine/kernel",
    "params/affine/bias",
    *(f"params/{layer}/kernel" for layer in POINTWISE_LAYERS),
    *(f"params/{layer}_kernel" for layer in CONVOLUTION_LAYERS),
    *(key.format(layer) for key in NORM_KEYS for layer in POINTWISE_LAYERS + CONVOLUTION_LAYERS),
}


def write_modified_file(path, modify_arrays=dict, **header_changes):
    arrays, header = npz.load_arrays(detector.DEFAULT_DETECTOR_PATH)
    npz.save_arrays(path, modify_arrays(arrays), header | header_changes)
    return path


def test_key_tables_list_every_field():
    detector_fields = {field.name for field in dataclasses.fields(detector.Detector)}
    network_fields = {field.name for field in dataclasses.fields(detector.Network)} - {"parent", "name"}
    assert detector_fields == {"network", *detector._ARRAY_PREFIX_BY_DETECTOR_FIELD}
    assert network_fields == set(detector._HEADER_KEY_BY_NETWORK_FIELD)


def test_save_writes_keys_of_format_1(tmp_path):
    network = detector.Network()
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 16, 16, 3), np.uint8))
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    detector.save(detector.Detector(network, variables, {"params": {"w": np.zeros(1)}}), tmp_path / "a.npz")
    arrays, header = npz.load_arrays(tmp_path / "a.npz")
    assert set(arrays) == NETWORK_KEYS | {"checker/params/w"}
    expected_settings = {"widths": [24, 32, 64], "depths": [1, 3]}
    assert header == {"format": "mlf-kelm-jax detector", "version": 1, "network": expected_settings}


@pytest.mark.parametrize("has_rescorer", [True, False])
def test_load_inverts_save(has_rescorer, tmp_path):
    expected = detector.load() if has_rescorer else detector.load().replace(checker=None)
    detector.save(expected, tmp_path / "a.npz")
    actual = detector.load(tmp_path / "a.npz")
    assert (actual.checker is not None) == has_rescorer
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_save_without_replace_keeps_existing_file(tmp_path):
    (tmp_path / "a.npz").write_text("existing")
    with pytest.raises(FileExistsError):
        detector.save(detector.load(), tmp_path / "a.npz", replace=False)
    assert (tmp_path / "a.npz").read_text() == "existing"


@pytest.mark.parametrize(
    ("header_changes", "message"),
    [({"format": "other"}, "not an mlf-kelm-jax detector"), ({"version": 99}, "Upgrade"), ({"network": {}}, "widths")],
)
def test_load_rejects_header(header_changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        detector.load(write_modified_file(tmp_path / "a.npz", **header_changes))


@pytest.mark.parametrize("missing_key", ["params/stem/kernel", "checker/params/softmax/bias"])
def test_load_rejects_missing_array(missing_key, tmp_path):
    path = write_modified_file(tmp_path / "a.npz", lambda arrays: {k: v for k, v in arrays.items() if k != missing_key})
    with pytest.raises(InputError, match="incomplete"):
        detector.load(path)


def test_load_rejects_non_finite_weights(tmp_path):
    path = write_modified_file(tmp_path / "a.npz", lambda arrays: arrays | {"params/affine/bias": np.full(5, np.nan)})
    with pytest.raises(InputError, match="params/affine/bias are not finite"):
        detector.load(path)


def test_apply_keeps_outputs_of_release_0_6():
    y, x, channel = np.indices((32, 48, 3))
    images = ((x * x + 7 * y * x + 90 * channel) % 256).astype(np.uint8)[None]
    released_detector = detector.load(saved_models.DIRECTORY / "detector_0.6.0.npz")
    [scores], [cell_boxes] = jax.device_get(jax.jit(detector.apply)(released_detector, images))
    np.testing.assert_allclose(scores[[0, 9, 23]], [0.03993, 0.067304, 0.016633], rtol=1e-3)
    np.testing.assert_allclose(cell_boxes[9], [19.772, 8.120, 39.724, 26.283], atol=0.01)


def test_apply_rejects_size_that_is_not_multiple_of_16():
    with pytest.raises(InputError, match=r"multiples of 16, got \(1, 20, 32, 3\)"):
        detector.apply(detector.load(), np.zeros((1, 20, 32, 3), np.uint8))
