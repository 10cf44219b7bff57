import sys

import pytest

import mlf_kelm_jax._base
from mlf_kelm_jax._base import executor
from mlf_kelm_jax.errors import InputError


def test_local_executor_calls_function_once_for_all_batches():
    results = []
    with executor.open_executor(None) as local_executor:
        local_executor.run(
            lambda context, items, on_result: on_result((context, list(items))),
            "model",
            [[1, 2], [3]],
            None,
            results.append,
        )
    assert results == [("model", [1, 2, 3])]


def test_open_executor_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "mlf_kelm_jax._base.dask_executor", raising=False)
    monkeypatch.delattr(mlf_kelm_jax._base, "dask_executor", raising=False)
    with pytest.raises(InputError, match="needs the dask extra"):
        executor.open_executor("unused")
