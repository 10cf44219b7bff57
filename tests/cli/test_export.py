import json

import onnx
import pytest

from helpers import cli
from helpers.onnx_models import make_random_detector, read_metadata
from helpers.saved_models import get_model_path, load_model
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.scenes import detector as detectors

EARLIER_EXPORT = onnx.ModelProto(ir_version=8, producer_name="mlf-kelm-jax").SerializeToString()
THIRD_PARTY_MODEL = onnx.ModelProto(ir_version=8, producer_name="pytorch").SerializeToString()


def run_export(output_path, *flags, format_version=3):
    return cli.run("export", f"--model={get_model_path(format_version)}", f"--output={output_path}", *flags)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.slow
def test_export_writes_recogniser_and_detector(tmp_path):
    detectors.save(make_random_detector(), tmp_path / "detector.npz")
    status, stdout, stderr = run_export(tmp_path / "signs.onnx", f"--detector={tmp_path / 'detector.npz'}")
    assert (status, stderr) == (0, "")
    assert f"Saved the recogniser as {tmp_path / 'signs.onnx'} (" in stdout
    assert f"Saved the detector as {tmp_path / 'signs-detector.onnx'} (" in stdout
    assert "class_names" in read_metadata((tmp_path / "signs.onnx").read_bytes())
    assert "sign_sizes" in read_metadata((tmp_path / "signs-detector.onnx").read_bytes())


@pytest.mark.slow
def test_export_warns_about_uncalibrated_model(tmp_path):
    status, _, stderr = run_export(tmp_path / "signs.onnx", "--no_detector", format_version=1)
    assert status == 0
    assert "not calibrated" in stderr


@pytest.mark.slow
def test_export_with_overwrite_replaces_earlier_export(tmp_path):
    (tmp_path / "signs.onnx").write_bytes(EARLIER_EXPORT)
    (tmp_path / "signs.onnx.json").write_text('{"producer": "mlf-kelm-jax"}')
    assert run_export(tmp_path / "signs.onnx", "--overwrite", "--no_detector")[0] == 0
    files = read_files(tmp_path)
    assert sorted(files) == ["signs.onnx", "signs.onnx.json"]
    for metadata in read_metadata(files["signs.onnx"]), json.loads(files["signs.onnx.json"]):
        assert metadata["class_names"] == ["No vehicles", "Stop", "Give way"]


@pytest.mark.parametrize(
    ("existing_files", "arguments", "expected_message"),
    [
        ({"a.onnx": EARLIER_EXPORT}, ["a.onnx"], "a.onnx already exists"),
        ({"a-detector.onnx": EARLIER_EXPORT}, ["a.onnx"], "a-detector.onnx already exists"),
        ({"a.onnx": THIRD_PARTY_MODEL}, ["a.onnx", "--overwrite"], "is not a model export"),
        ({"a.onnx.json": b"{}"}, ["a.onnx", "--overwrite"], "a.onnx.json already exists and is not"),
        ({}, ["a.npz"], "must end in .onnx"),
    ],
)
def test_export_rejects_output_path(existing_files, arguments, expected_message, tmp_path):
    for name, content in existing_files.items():
        (tmp_path / name).write_bytes(content)
    output_name, *flags = arguments
    status, _, stderr = run_export(tmp_path / output_name, *flags)
    assert status == 1
    assert expected_message in stderr
    assert read_files(tmp_path) == existing_files


@pytest.mark.slow
def test_export_writes_reader_for_numbered_classes(tmp_path):
    model = load_model(3)._replace(class_names=("Speed limit 30", "Stop", "Give way"))
    recognizer.save(model, tmp_path / "model.npz")
    status, stdout, _ = cli.run(
        "export", f"--model={tmp_path / 'model.npz'}", f"--output={tmp_path / 'a.onnx'}", "--no_detector"
    )
    assert status == 0
    assert f"Saved the reader as {tmp_path / 'a-reader.onnx'} (" in stdout
    [numbered_class] = read_metadata((tmp_path / "a.onnx").read_bytes())["numbered_classes"]
    assert (numbered_class["label"], numbered_class["value"]) == (0, 30)
    assert read_metadata((tmp_path / "a-reader.onnx").read_bytes())["alphabet"] == "_0123456789."
