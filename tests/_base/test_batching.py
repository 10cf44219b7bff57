import jax
import numpy as np
import pytest

from mlf_kelm_jax._base import batching
from mlf_kelm_jax.errors import InputError


def scale_rows(factor, batch):
    values, indices = batch
    return {"scaled": factor * values, "indices": indices}


@pytest.mark.parametrize(
    ("row_count", "batch_size"), [(1, None), (5, None), (20, None), (1100, None), (3, 4), (64, 4), (65, 4)]
)
def test_map_rows_keeps_row_order(row_count, batch_size):
    values = np.arange(2 * row_count, dtype=np.float32).reshape(row_count, 2)
    indices = np.arange(row_count, dtype=np.int32)
    actual = batching.map_rows(scale_rows, np.float32(3), (values, indices), batch_size=batch_size)
    np.testing.assert_equal(actual, {"scaled": 3 * values, "indices": indices})


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator also compiles a single full batch.")
def test_map_rows_compiles_three_shapes_for_any_row_count(caplog):
    def copy_rows(shared, batch):
        return batch

    with jax.log_compiles():
        for row_count in 1, 2, 8, 9, 32, 33, 512, 513, 2000:
            batching.map_rows(copy_rows, None, np.zeros(row_count, np.float32))
    assert sum(message.startswith("Compiling") and "_map_batches" in message for message in caplog.messages) == 3


def test_map_rows_rejects_zero_rows():
    with pytest.raises(InputError, match="0 rows"):
        batching.map_rows(scale_rows, 1.0, (np.zeros((0, 2)), np.zeros(0)))


@pytest.mark.parametrize(("row_count", "limit"), [(1, None), (7, None), (7, 3)])
def test_map_blocks_matches_direct_call(row_count, limit):
    rows = np.arange(2 * row_count, dtype=np.float32).reshape(row_count, 2)
    actual = jax.jit(lambda rows: batching.map_blocks(lambda block: block.sum(1), rows, limit))(rows)
    np.testing.assert_array_equal(actual, rows.sum(1))
