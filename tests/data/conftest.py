import pytest


@pytest.fixture
def working_directory(tmp_path, monkeypatch, caplog):
    """Runs a test in an empty directory whose parents are empty too, and captures the library's notes."""
    caplog.set_level("INFO", "mlf_kelm_jax")
    directory = tmp_path / "one/two/three"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    return directory
