from pathlib import Path

from helpers import cli


def test_samples_include_known_and_unknown_sign(tmp_path):
    assert cli.run("samples", tmp_path / "samples")[0] == 0
    rows = {Path(row["path"]).stem: row for row in cli.predict(tmp_path / "samples/photos")}
    assert (rows["give-way"]["name"], rows["give-way"]["unknown"]) == ("Give way", "false")
    assert rows["parking"]["unknown"] == "true"


def test_samples_rejects_non_empty_directory(tmp_path):
    (tmp_path / "notes.txt").touch()
    status, _, stderr = cli.run("samples", tmp_path)
    assert status == 1
    assert "not an empty directory" in stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]
