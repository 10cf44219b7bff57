from pathlib import Path

import pytest

from experiments.bench import cases, stages
from mlf_kelm_jax import kelm
from mlf_kelm_jax._base import device
from mlf_kelm_jax.data import synthetic

MODEL = Path(__file__).parents[2] / "models/format_1.npz"


@pytest.mark.parametrize(
    ("stage", "get_items"),
    [
        ("decoding", lambda batches: batches[0][1]),
        ("pooling", lambda pooled: pooled),
        ("prediction", lambda predictions: predictions.labels),
    ],
)
def test_make_workload_processes_reported_item_count(stage, get_items, monkeypatch):
    load_signs = synthetic.load
    monkeypatch.setattr(synthetic, "load", lambda image_format, tracks: load_signs(image_format, tracks=2))
    case = {"stage": stage, "data_dir": None, "model": str(MODEL), "n": 3, "method": cases.PACKAGE}
    workload = stages.make_workload(case)
    assert len(get_items(workload.run())) == workload.metadata["items"] == 3


@pytest.mark.parametrize("bfloat16", [True, False])
def test_make_workload_fit_sees_bfloat16_setting(bfloat16, tmp_path, monkeypatch):
    profile = device.get_profile()._replace(has_bfloat16=True)
    monkeypatch.setattr(device, "get_profile", lambda: profile)
    monkeypatch.setattr(kelm, "fit", lambda *args, **kwargs: device.get_profile().has_bfloat16)
    case = {"stage": "fit", "method": cases.PACKAGE, "n": 9, "synthetic_columns": 4, "gamma": 1, "c": 1}
    assert stages.make_workload(case | {"workdir": tmp_path, "bfloat16": bfloat16}).run() is bfloat16
