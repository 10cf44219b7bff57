import numpy as np
import pytest

from mlf_kelm_jax._io import npz
from mlf_kelm_jax.errors import InputError

ARRAYS = {"layer/kernel": np.arange(1000.0)}


@pytest.fixture
def path(tmp_path):
    npz.save_arrays(tmp_path / "model.npz", ARRAYS, {"version": 3})
    return tmp_path / "model.npz"


def test_load_arrays_round_trip(path):
    np.testing.assert_equal(npz.load_arrays(path), (ARRAYS, {"version": 3}))


def test_save_arrays_without_replace_keeps_existing_file(path):
    with pytest.raises(FileExistsError):
        npz.save_arrays(path, {}, replace=False)
    np.testing.assert_equal(npz.load_arrays(path)[0], ARRAYS)


def test_load_arrays_detects_flipped_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"model\.npz is corrupt.*CRC"):
        npz.load_arrays(path)


def test_load_arrays_rejects_pickle(path):
    np.savez(path, **{"header.json": np.array("{}"), "objects": np.array([{}])})
    with pytest.raises(InputError, match="allow_pickle"):
        npz.load_arrays(path)


@pytest.mark.parametrize("load", [npz.load_arrays, npz.load_if_intact])
def test_load_propagates_memory_error(load, path, monkeypatch):
    def raise_memory_error(*arguments, **options):
        raise MemoryError("Unable to allocate 8 GiB")

    monkeypatch.setattr(np.lib.format, "read_array", raise_memory_error)
    with pytest.raises(MemoryError, match=r"model\.npz: Unable to allocate 8 GiB"):
        load(path)


def test_load_or_compute_uses_cached_file(path):
    np.testing.assert_equal(npz.load_or_compute(path, lambda: {"other": np.zeros(1)}), ARRAYS)


def test_load_or_compute_replaces_corrupt_file(path):
    path.write_bytes(path.read_bytes()[:-100])
    expected = {"other": np.zeros(1)}
    np.testing.assert_equal(npz.load_or_compute(path, lambda: expected), expected)
    np.testing.assert_equal(npz.load_arrays(path)[0], expected)


def test_compute_fingerprint_depends_on_shape_dtype_and_content():
    zeros = np.zeros(4, np.int32)
    arrays = [zeros, zeros.reshape(2, 2), zeros.view(np.float32), zeros + 1]
    assert len(set(map(npz.compute_fingerprint, arrays))) == len(arrays)
