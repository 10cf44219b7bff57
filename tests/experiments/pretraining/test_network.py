"""Runs general.flags and robust.flags on synthetic signs and a catalogue of two drawings."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

from experiments import gtsrb, launch, pipeline, robustness
from experiments.pretraining import network, number_templates
from mlf_kelm_jax import features, recognizer
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH

SMALL_RUN_FLAGS = [
    "--flagfile=general.flags",
    "--dataset=synthetic",
    "--synthetic_tracks=2",
    "--image_size=16",
    "--widths=4,4,4",
    "--notransformer",
    "--distortion=0",
    "--optimizer=adamw",
    "--epochs=1",
    "--views=0",
    "--renders=256",
    "--centres=200",
]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    catalogue_dir = tmp_path_factory.mktemp("drawings")
    number_templates.draw_limit_sign("7.5t", number_templates.TYPEFACES[0]).save(catalogue_dir / "weight_limit.png")
    synthetic.draw(synthetic.CLASS_NAMES.index("Stop")).save(catalogue_dir / "DE_206.png")
    return [*SMALL_RUN_FLAGS, f"--cache_dir={tmp_path_factory.mktemp('cache')}", f"--catalogue_dir={catalogue_dir}"]


@pytest.fixture(scope="module")
def model_path(flags, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    gtsrb.main([*flags, f"--workdir={workdir}"])
    return workdir / "model.npz"


@pytest.mark.slow
def test_pretraining_fits_ood_renders_to_no_class(model_path):
    model = recognizer.load(model_path)
    real_row_count = json.loads(model_path.with_name("results.json").read_text())["n_rows"]
    render_labels = model.memory.labels[real_row_count:]
    assert model.general
    assert set(model.variables["params"]) >= {"C1_kernel", "softmax"}
    assert len(render_labels) == 256
    assert 0.8 < np.mean(render_labels == -1) < 0.9
    assert synthetic.CLASS_NAMES.index("Stop") in render_labels


@pytest.mark.slow
def test_pretraining_frozen_refits_only_classifier(flags, model_path, tmp_path):
    gtsrb.main([*flags, f"--workdir={tmp_path}", f"--start={model_path}", "--frozen", "--cs=3"])
    actual = recognizer.load(tmp_path / "model.npz")
    jax.tree.map(np.testing.assert_array_equal, actual.variables, recognizer.load(model_path).variables)
    assert actual.memory.settings["c"] == 3


@pytest.mark.slow
def test_pretraining_blend_interpolates_towards_start(flags, model_path, tmp_path):
    def train_with_blend(blend):
        arguments = [*flags, f"--workdir={tmp_path}", f"--start={model_path}", f"--blend={blend}"]
        return pipeline.Run(launch.start_run(launch.define_run_flags().parse(arguments))).trained.variables

    initial, unblended = recognizer.load(model_path).variables, train_with_blend(0)
    assert not np.allclose(unblended["params"]["C1_kernel"], initial["params"]["C1_kernel"])
    expected = jax.tree.map(lambda new, old: 0.75 * new + 0.25 * old, unblended, initial)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), train_with_blend(0.25), expected)


@pytest.fixture(scope="module")
def scene_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(10, 240, 320, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(directory / f"{number:05}.ppm")
    (directory / "gt.txt").write_text("00000.ppm;10;10;40;40;1\n")
    return directory


@pytest.mark.slow
def test_continuation_adds_hard_examples_and_fits_auxiliary_head(flags, model_path, scene_dir, tmp_path, monkeypatch):
    calls = []

    def mock_train(module, images, labels, settings, *, start, **options):
        calls.append((module, images, labels, start))
        return network.training.Trained(start, [], 0.0, False)

    monkeypatch.setattr(network.training, "train", mock_train)
    arguments = [
        *flags,
        f"--workdir={tmp_path}",
        f"--start={model_path}",
        "--hard_examples=64",
        "--classifier_renders=300",
    ]
    arguments += [f"--scene_dir={scene_dir}", "--boundary_examples=20"]
    run = pipeline.Run(launch.start_run(launch.define_run_flags().parse(arguments)))
    assert len(run.training_features.extra_labels) == 300 + 64 + 20
    assert run.training_features.extra_labels[-20:].min() == -1
    hard_images = run._render_catalogue().images[-64:]
    expected_rows = features.embed(
        run.model.scaler, run.model.projection, run.extract_layers(hard_images, "mlf")["mlf"]
    )
    np.testing.assert_allclose(run.training_features.extra_features[300:364], expected_rows, atol=1e-3)
    assert len(run.model.negative_features) > len(run.designs.labels)

    ((module, images, labels, start),) = calls
    assert len(labels) == np.sum(~run.tuning_task.validation_mask) + 64
    assert len(run.designs.names) <= labels.max() < module.template_count
    _, template_logits = jax.jit(module.apply)(start, images)
    assert np.mean(template_logits.argmax(1) == labels) > 10 / module.template_count


@pytest.mark.slow
def test_robustness_reports_each_kind(flags, model_path, scene_dir, capsys):
    robustness.main([*flags[-2:], f"--model={model_path}", f"--scene_dir={scene_dir}", "--count=64", "--templates=1"])
    output = capsys.readouterr().out
    assert "| scene | none |" in output
    assert "| painted limit | known |" in output
    assert output.endswith("Renders matched to their own drawing: 100.0\n")


def test_pretraining_renders_without_catalogue(tmp_path):
    with pytest.raises(SystemExit, match=r"--renders.*--catalogue_dir"):
        gtsrb.main([*SMALL_RUN_FLAGS, f"--workdir={tmp_path}"])


def test_pretraining_blend_without_catalogue(tmp_path):
    with pytest.raises(SystemExit, match=r"--blend.*--catalogue_dir"):
        gtsrb.main(["--flagfile=demo.flags", "--blend=0.2", f"--workdir={tmp_path}"])


def test_pretraining_start_with_other_architecture(flags, tmp_path):
    with pytest.raises(SystemExit, match="architecture"):
        gtsrb.main([*flags, f"--workdir={tmp_path}", f"--start={DEFAULT_MODEL_PATH}"])
