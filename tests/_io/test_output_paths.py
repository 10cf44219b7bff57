import errno
import os
import tempfile

import pytest

from mlf_kelm_jax._io.output_paths import OutputKind, validate_output_directory, validate_output_path
from mlf_kelm_jax.errors import InputError

REPORT = OutputKind("report", lambda path: path.read_text().startswith("REPORT"), suffix=".txt")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "output.txt"


@pytest.mark.parametrize("kind", [None, REPORT])
def test_validate_output_path_accepts_new_file_and_creates_nothing(kind, tmp_path):
    assert validate_output_path(tmp_path / "new/output.TXT", kind, replace=False) is False
    assert not list(tmp_path.iterdir())


def test_validate_output_path_replaces_same_kind(path):
    path.write_text("REPORT")
    assert validate_output_path(path, REPORT, replace=True) is True


def test_validate_output_path_requires_overwrite_for_same_kind(path):
    path.write_text("REPORT")
    with pytest.raises(InputError, match=r"output\.txt already exists.*--overwrite to replace that report"):
        validate_output_path(path, REPORT, replace=False)


@pytest.mark.parametrize("replace", [False, True])
def test_validate_output_path_never_replaces_other_kind(path, replace):
    path.write_text("notes")
    with pytest.raises(InputError, match="is not a report"):
        validate_output_path(path, REPORT, replace=replace)


def test_validate_output_path_replaces_empty_file_without_overwrite(path):
    path.touch()
    assert validate_output_path(path, REPORT, replace=False) is True


def test_validate_output_path_without_kind_raises_file_exists_error(path):
    path.touch()
    with pytest.raises(FileExistsError):
        validate_output_path(path, replace=False)


def test_validate_output_path_rejects_wrong_suffix(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.txt, got .*output\.png"):
        validate_output_path(tmp_path / "output.png", REPORT)


def test_validate_output_path_rejects_link_to_pretrained_file(path, tmp_path):
    path.write_text("REPORT")
    (tmp_path / "link.txt").symlink_to(path)
    with pytest.raises(InputError, match="is the pretrained report"):
        validate_output_path(tmp_path / "link.txt", REPORT._replace(pretrained_path=path))


@pytest.mark.parametrize("kind", [None, REPORT])
def test_validate_output_path_rejects_link_to_read_only_file(kind, path, tmp_path):
    path.write_text("REPORT")
    path.chmod(0o444)
    (tmp_path / "link.txt").symlink_to(path)
    with pytest.raises(PermissionError, match="read-only"):
        validate_output_path(tmp_path / "link.txt", kind)


@pytest.mark.parametrize("create", [os.mkfifo, os.mkdir])
def test_validate_output_path_rejects_special_file(create, path):
    create(path)
    with pytest.raises(OSError, match="Not a regular file"):
        validate_output_path(path)


def test_validate_output_path_with_kind_rejects_directory(path):
    path.mkdir()
    with pytest.raises(InputError, match="is a directory"):
        validate_output_path(path, REPORT)


def test_validate_output_path_reports_failed_file_creation(path, monkeypatch):
    def raise_quota_error(**options):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_quota_error)
    with pytest.raises(InputError, match=r"Cannot write .*output\.txt: Disk quota exceeded"):
        validate_output_path(path, REPORT)


@pytest.mark.parametrize("name", [".", "new/nested"])
def test_validate_output_directory_accepts_empty_or_new(name, tmp_path):
    validate_output_directory(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "expected"),
    [(".", "not an empty directory"), ("output.txt", "not an empty directory"), ("output.txt/new", "Cannot write")],
)
def test_validate_output_directory_rejects_occupied_path(name, expected, path, tmp_path):
    path.touch()
    with pytest.raises(InputError, match=expected):
        validate_output_directory(tmp_path / name)
