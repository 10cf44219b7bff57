"""Checks on the real datasets. Each runs when its variable names the dataset's unpacked official directory."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import cli, command
from mlf_kelm_jax.data import belgium, gtsrb, lisa
from mlf_kelm_jax.data.dataset import ImageFormat


def get_directory(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).absolute()


def test_gtsrb_is_complete():
    with gtsrb.open_entries(get_directory("GTSRB_DIR")) as (train, test):
        assert (len(train), len(test)) == (39_209, 12_630)
        assert len({entry.group for entry in train}) == 1307
        assert {entry.label for entry in test} == set(range(43))


def test_predict_classifies_gtsrb_test_images():
    source = get_directory("GTSRB_DIR")
    rows = [line.split(";") for line in (source / "GT-final_test.csv").read_text().splitlines()[1::10]]
    predictions = cli.predict(*(source / "GTSRB/Final_Test/Images" / row[0] for row in rows))
    assert np.mean([prediction["label"] == row[-1] for prediction, row in zip(predictions, rows, strict=True)]) > 0.995
    assert np.mean([prediction["unknown"] == "true" for prediction in predictions]) < 0.05


@pytest.mark.slow
def test_quick_recipe_learns_subset_of_gtsrb(tmp_path):
    source, target = get_directory("GTSRB_DIR"), tmp_path / "slice"
    images = {table: table.parent for table in source.glob("GTSRB/Final_Training/Images/*/GT-*.csv")}
    images[source / "GT-final_test.csv"] = source / "GTSRB/Final_Test/Images"
    for table, image_directory in images.items():
        header, *rows = table.read_text().splitlines()
        (target / image_directory.relative_to(source)).mkdir(parents=True)
        (target / table.relative_to(source)).write_text("\n".join([header, *rows[7::10]]))
        for row in rows[7::10]:
            shutil.copy(image_directory / row.split(";")[0], target / image_directory.relative_to(source))
    flags = "--flagfile=quick.flags", f"--data_dir={target}", "--epochs=4", "--search_rows=1000"
    if "BELGIUM_DIR" in os.environ:
        flags += "--experiment=transfer", f"--belgium_dir={get_directory('BELGIUM_DIR')}"
    results, out, _ = command.run_gtsrb(tmp_path / "run", *flags)
    assert results["test_accuracy"] > 0.93
    assert not results["synthetic"]
    assert "not comparable" in out
    if "BELGIUM_DIR" in os.environ:
        transfer = json.loads((tmp_path / "run/transfer.json").read_bytes())
        assert transfer["datasets"]["BelgiumTSC"]["all"]["accuracy"] > 0.75
        assert transfer["datasets"]["BelgiumTSC"]["refit"]["test"]["accuracy"] > 0.9
        assert "lisa\\_dir is not set" in (tmp_path / "run/report.md").read_text(encoding="utf-8")


def test_belgium_is_complete():
    data = belgium.load(get_directory("BELGIUM_DIR"), ImageFormat(size=8, crop=True))
    assert (len(data.train.labels), len(data.test.labels)) == (4575, 2520)
    assert (len(set(data.train.labels)), len(set(data.test.labels))) == (62, 53)


def test_lisa_is_split_by_track_with_every_class_in_training():
    data = lisa.load(get_directory("LISA_DIR"), ImageFormat(size=8))
    assert len(set(data.train.labels)) == len(data.class_names) == 47
    assert not np.isin(data.test.groups, data.train.groups).any()
