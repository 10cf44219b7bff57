import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from helpers import prototype_models
from helpers.onnx_models import make_random_detector, parse_standard_model, read_metadata
from helpers.saved_models import load_model
from mlf_kelm_jax import _onnx, export, features, kernels, recognizer
from mlf_kelm_jax._onnx import rules, runtime
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError
from mlf_kelm_jax.scenes import detector as detectors

EXPORT_DOCS_PATH = Path(__file__).parents[1] / "docs/export.md"


@pytest.fixture(scope="module", autouse=True)
def allow_rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(scope="module")
def pretrained_onnx():
    return export.to_onnx(recognizer.load())


def make_test_images(model):
    """Returns 16 images that differ from those on which the export verifies itself."""
    noise = np.random.default_rng(1).integers(256, size=(2, *model.image_format.shape), dtype=np.uint8)
    return np.concatenate([recognizer.prepare(model, map(synthetic.draw, range(14))), noise])


def assert_matches_library(model_bytes, model, images):
    """Compares every output at batch sizes n, 1 and 0, and returns the library's predictions."""
    run_model = runtime.load_model(model_bytes)
    # This precision reuses the program that the export's verification compiled.
    with jax.default_matmul_precision("highest"):
        predictions = recognizer.recognize(model, images)
    expected = {name: values for name, values in predictions._asdict().items() if values is not None}
    for batch_size in len(images), 1, 0:
        actual = run_model(images[:batch_size])
        assert set(actual) == set(expected)
        for name, values in actual.items():
            np.testing.assert_allclose(values.astype(float), expected[name][:batch_size], atol=1e-3, err_msg=name)
    return predictions


@pytest.mark.slow
def test_to_onnx_of_pretrained_model_matches_library(pretrained_onnx):
    model = recognizer.load()
    metadata = read_metadata(pretrained_onnx)
    assert [entry["value"] for entry in metadata.pop("numbered_classes")] == [20, 30, 50, 60, 70, 80, 80, 100, 120]
    assert metadata == {"class_names": list(model.class_names), "margin": 0.1}
    assert set(assert_matches_library(pretrained_onnx, model, make_test_images(model)).unknown) == {False, True}


@pytest.mark.slow
def test_documented_example_runs_without_jax(pretrained_onnx, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", EXPORT_DOCS_PATH.read_text("utf-8"), re.DOTALL)
    (tmp_path / "signs.onnx").write_bytes(pretrained_onnx)
    sign = synthetic.draw(synthetic.CLASS_NAMES.index("Give way"))
    Image.alpha_composite(Image.new("RGBA", sign.size, "grey"), sign).save(tmp_path / "sign.png")
    script = f"import sys; sys.modules.update(jax=None, mlf_kelm_jax=None)\n{example}"
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)

    images = recognizer.prepare(recognizer.load(), tmp_path / "sign.png")
    expected_confidence = runtime.load_model(pretrained_onnx)(images)["probabilities"].max()
    class_name, confidence = process.stdout.rsplit(maxsplit=1)
    assert (class_name, float(confidence)) == ("Give way", pytest.approx(expected_confidence, abs=1e-5))


@pytest.mark.parametrize(
    "format_version", [pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow), 3]
)
def test_to_onnx_of_each_format_matches_library(format_version):
    model = load_model(format_version)
    assert_matches_library(export.to_onnx(model), model, make_test_images(model))


@pytest.mark.slow
def test_to_onnx_of_float64_laplace_model_matches_library():
    """Outlying centres need the loop that recomputes inexact distances, and over 1024 centres need two blocks."""
    model, rng = load_model(3), np.random.default_rng(0)
    images = make_test_images(model)
    images[1] = images[0]
    pooled_features = jax.jit(lambda images: features.forward(model.network, model.variables, images).features)(images)
    embeddings = features.embed(model.scaler, None, pooled_features)
    centres = np.vstack([rng.normal(100, 1, (1030, embeddings.shape[1])), embeddings[:8]]).astype(np.float32)
    alpha = rng.normal(size=(len(centres), 3)).astype(np.float32)
    state = model.classifier._replace(
        centres=centres,
        mean=np.zeros_like(centres[0]),
        alpha=alpha,
        alpha_low=np.zeros_like(alpha),
        kernel=kernels.LAPLACE,
        needs_float64=np.True_,
    )
    model = model._replace(classifier=state)

    model_bytes = export.to_onnx(model)
    assert "Loop" in {node.op_type for node in parse_standard_model(model_bytes).graph.node}
    assert np.ptp(assert_matches_library(model_bytes, model, images).scores) > 0.5


@pytest.fixture(scope="module")
def detector_onnx():
    return export.to_onnx(make_random_detector())


@pytest.mark.slow
def test_to_onnx_of_detector_accepts_any_image_size(detector_onnx):
    parse_standard_model(detector_onnx)
    images = np.random.default_rng(0).integers(256, size=(3, 48, 32, 3), dtype=np.uint8)
    expected_scores, expected_boxes = jax.jit(detectors.apply)(make_random_detector(), images)
    assert np.ptp(expected_scores) > 0.01
    actual = runtime.load_model(detector_onnx)(images)
    np.testing.assert_allclose(actual["scores"], expected_scores, atol=1e-4)
    np.testing.assert_allclose(actual["boxes"], expected_boxes, rtol=1e-3, atol=1e-2)


@pytest.mark.slow
def test_to_onnx_of_detector_records_size_limits(detector_onnx):
    expected = {"multiple": 16, "sign_sizes": [detectors.MIN_SIGN_SIZE, detectors.MAX_SIGN_SIZE]}
    assert read_metadata(detector_onnx) == expected


@pytest.mark.slow
def test_to_onnx_of_cropping_model_records_zero_margin():
    model = load_model(3)._replace(image_format=ImageFormat(16, crop=True))
    assert read_metadata(export.to_onnx(model))["margin"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("output_name", ["scores", "labels", "novelty", "unknown", "probabilities"])
def test_to_onnx_verifies_each_output(output_name, monkeypatch):
    load_onnx_model = runtime.load_model

    def load_corrupting_model(model_bytes):
        def run_model(images):
            outputs = load_onnx_model(model_bytes)(images)
            corrupted_values = {"labels": (outputs["labels"] + 1) % 3, "unknown": ~outputs["unknown"]}
            return outputs | {output_name: corrupted_values.get(output_name, outputs[output_name] + 0.1)}

        return run_model

    monkeypatch.setattr(runtime, "load_model", load_corrupting_model)
    with pytest.raises(SolveError, match=f"{output_name} differ from the library's"):
        export.to_onnx(load_model(3))


def test_to_onnx_rejects_weights_over_2_gib():
    model = load_model(3)
    state = model.classifier._replace(centres=np.broadcast_to(np.float32(0), (2**20, 2**9)))
    with pytest.raises(TooLargeError, match=r"2\.0 GiB of weights"):
        export.to_onnx(model._replace(classifier=state))


def test_to_onnx_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, runtime.__name__)
    monkeypatch.delattr(_onnx, "runtime")
    with pytest.raises(InputError, match=re.escape('".[onnx]"')):
        export.to_onnx(load_model(3))


@pytest.mark.slow
def test_save_writes_nothing_after_wrong_translation(monkeypatch, tmp_path):
    monkeypatch.setitem(rules.RULES, "reduce_max", rules.RULES["reduce_min"])
    with pytest.raises(SolveError, match="scores differ from the library's"):
        export.save(load_model(3), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_save_with_detector_writes_nothing_if_detector_export_fails(monkeypatch, tmp_path):
    def export_recogniser_only(model):
        if isinstance(model, detectors.Detector):
            raise SolveError("The detector's outputs differ.")
        return b"recogniser"

    monkeypatch.setattr(export, "to_onnx", export_recogniser_only)
    with pytest.raises(SolveError, match="detector's outputs"):
        export.save_with_detector(load_model(3), make_random_detector(), tmp_path / "signs.onnx", overwrite=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("scale", [None, 2.0])
def test_to_onnx_of_model_with_prototypes_matches_library(scale):
    model = prototype_models.fit_model()
    model = model._replace(prototypes=model.prototypes._replace(scale=scale))
    predictions = assert_matches_library(export.to_onnx(model), model, prototype_models.make_images(np.arange(12)))
    assert predictions.unknown.tolist() == [False] * 3 + [True] * 9
