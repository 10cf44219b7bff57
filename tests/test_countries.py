"""The bundled country models, from Python and through `--country`."""

import json
import math

import numpy as np
import pytest

from helpers import cli
from helpers.saved_models import load_model
from mlf_kelm_jax import countries, recognizer
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.data import _class_names, synthetic
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import ClassMetadata


def draw_sign(name):
    return synthetic.draw(synthetic.CLASS_NAMES.index(name))


def write_sign(name, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_sign(name).save(path)
    return path


def test_bundled_weights_total_under_40_mb():
    assert sorted(path.stem for path in countries.DIRECTORY.glob("*.npz")) == sorted(countries.CODES)
    assert sum(path.stat().st_size for path in countries.DIRECTORY.parent.rglob("*.npz")) < 40e6


@pytest.mark.parametrize("country", countries.CODES)
def test_load_returns_classes_with_codes_on_pretrained_cnn(country):
    model = countries.load(country.lower())
    assert model.country == country
    assert len(set(map(_class_names.normalise_name, model.class_names))) == len(model.class_names) > 100
    assert np.mean([bool(item.code) for item in model.class_metadata]) > 0.9
    assert not any(key.startswith("variables/") for key in npz.load_arrays(countries.get_model_path(country))[0])


def test_load_rejects_other_country():
    with pytest.raises(InputError, match=r"no classifier for the country 'GB'\. Choose one of AT, AU"):
        countries.load("GB")


def test_belgian_give_way_lists_other_codes_as_alternatives():
    model = countries.load("BE")
    metadata = model.get_class_metadata(model.class_names.index("Give way"))
    assert (metadata.code, {other.code for other in metadata.alternatives}) == ("B1", {"B3", "B7", "B1+M1", "B1+M8"})


@pytest.mark.parametrize(
    ("metadata", "value", "expected"),
    [
        (ClassMetadata("B14", shows_number=True), 30.0, "BE:B14[30]"),
        (ClassMetadata("B14", shows_number=True), math.nan, "BE:B14"),
        (ClassMetadata("265[3.8]", shows_number=True), 2.5, "BE:265[2.5]"),
        (ClassMetadata("R4-1[50]", shows_number=True, value=50), None, "BE:R4-1[50]"),
        (ClassMetadata("274-30", shows_number=True, value=30), 30, "BE:274-30"),
        (ClassMetadata("274-30", shows_number=True, value=30), 25, "BE:274[25]"),
        (ClassMetadata("274.1", shows_number=True, value=30), None, "BE:274.1[30]"),
        (ClassMetadata("C5 + C7"), 30, "BE:C5,C7"),
        (ClassMetadata(), 30, None),
    ],
)
def test_format_osm_tag(metadata, value, expected):
    model = load_model(4)._replace(class_metadata=(metadata,) * 3)
    assert countries.format_osm_tag(model, 0, value) == expected
    assert countries.format_osm_tag(model._replace(country=None), 0, value) is None


@pytest.mark.parametrize("command", ["detect x", "predict x", "evaluate --data_dir=x", "add", "export --output=x"])
def test_country_flag_excludes_model_flag(command):
    status, _, stderr = cli.run(*command.split(), "--country=fr", "--model=a.npz")
    assert status == 2
    assert "--model: not allowed with argument --country" in stderr


def test_add_never_writes_among_bundled_models(tmp_path):
    assert "--output is required" in cli.run("add", "--country=FR", f"--data_dir={tmp_path}")[2]
    output_flag = f"--output={countries.get_model_path('BE')}"
    stderr = cli.run("add", "--country=FR", f"--data_dir={tmp_path}", output_flag, "--overwrite")[2]
    assert "among the package's pretrained models" in stderr


@pytest.mark.slow
def test_predict_and_evaluate_use_official_codes(tmp_path):
    paths = [
        write_sign(name, tmp_path / code / "a.png") for name, code in [("Give way", "AB3a"), ("Speed limit 30", "b14")]
    ]
    rows = cli.predict("--country=fr", *paths)
    assert [(row["code"], row["value"]) for row in rows] == [("AB3a", ""), ("B14", "30")]
    stdout = cli.run("evaluate", "--country=FR", f"--data_dir={tmp_path}", "--format=json")[1]
    assert json.loads(stdout)["correct"] == 2


@pytest.mark.slow
def test_add_extends_country_into_self_contained_model(tmp_path):
    give_way_path = write_sign("Give way", tmp_path / "images/AB3a/a.png")
    new_path = write_sign("Parking", tmp_path / "drawings/C1a.png")
    (tmp_path / "drawings/index.csv").write_text("code;name\nC1a;Parking\n")
    flags = f"--data_dir={tmp_path}/images", f"--drawings={tmp_path}/drawings", f"--output={tmp_path}/mine.npz"
    status, stdout, stderr = cli.run("add", "--country=FR", *flags)
    assert status == 0, stderr
    assert "New classes: Parking." in stdout

    arrays, header = npz.load_arrays(tmp_path / "mine.npz")
    assert ("base" in header, header["country"], "projection" in arrays) == (False, "FR", True)
    model = recognizer.load(tmp_path / "mine.npz")
    labels = recognizer.predict(model, recognizer.prepare(model, [give_way_path, new_path]))
    assert [model.get_class_metadata(label).code for label in labels] == ["AB3a", "C1a"]
