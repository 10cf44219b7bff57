import errno
import os
import stat
import sys
import time
import types
from pathlib import Path

import pytest

from mlf_kelm_jax._io import atomic

PARTIAL_NAME = f".{'0' * 32}.partial"
TWO_HOURS = 7200


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    def raise_unsupported(*paths):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", raise_unsupported)


def write_without_replacing(path, content):
    with atomic.atomic_write(path, replace=False) as file:
        file.write(content)


def create_file(path, age_seconds):
    path.touch()
    modification_time = time.time() - age_seconds
    os.utime(path, (modification_time, modification_time))
    return path


def test_atomic_write_creates_parent_directories(file_system, tmp_path):
    path = tmp_path / "new/model.npz"
    write_without_replacing(path, b"content")
    assert path.read_bytes() == b"content"
    assert list(path.parent.iterdir()) == [path]


def test_atomic_write_without_replace_keeps_existing_file(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    with pytest.raises(FileExistsError, match=r"model\.npz"):
        write_without_replacing(path, b"new")
    assert path.read_bytes() == b"old"


def test_atomic_write_keeps_file_created_after_last_validation(file_system, tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "validate_output_path", lambda path, replace: None)
    path = tmp_path / "model.npz"
    with pytest.raises(FileExistsError) as raised, atomic.atomic_write(path, replace=False) as file:
        file.write(b"this process")
        path.write_text("another process")
    assert raised.value.filename == str(path)
    assert [child.read_text() for child in tmp_path.iterdir()] == ["another process"]


def test_atomic_write_keeps_read_only_file(tmp_path):
    path = tmp_path / "model.npz"
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        atomic.write_text(path, "new")
    assert path.read_text() == "old"


def test_atomic_write_follows_symlink(tmp_path):
    path, link = tmp_path / ("long" * 60), tmp_path / "latest"
    link.symlink_to(path.name)
    atomic.write_text(link, "new")
    assert link.is_symlink()
    assert path.read_text() == "new"


def test_atomic_write_keeps_permissions(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    atomic.write_text(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


@pytest.mark.parametrize("failing_function", ["fsync", "replace"])
def test_atomic_write_failure_names_destination_and_keeps_old_file(failing_function, tmp_path, monkeypatch):
    def raise_disk_full(source, *destination):
        raise OSError(errno.ENOSPC, "No space left on device", *([source] if destination else []))

    path = tmp_path / "results.json"
    path.write_text("old")
    monkeypatch.setattr(os, failing_function, raise_disk_full)
    with pytest.raises(OSError, match="No space left") as raised:
        atomic.write_text(path, "new")
    assert raised.value.filename == str(path)
    assert [child.read_text() for child in tmp_path.iterdir()] == ["old"]


def test_atomic_write_lists_each_directory_once(tmp_path):
    listed_names = []

    def record_listing(event, arguments):
        if event in ("os.scandir", "os.listdir") and str(arguments[0]).startswith(str(tmp_path)):
            listed_names.append(Path(arguments[0]).name)

    sys.addaudithook(record_listing)
    for index in range(10):
        for name in "a", "b":
            atomic.write_text(tmp_path / name / f"{index}.txt", "content")
    assert listed_names == ["a", "b"]


def test_atomic_write_removes_only_abandoned_partial_files(tmp_path):
    create_file(tmp_path / PARTIAL_NAME, TWO_HOURS)
    active_file = create_file(tmp_path / f".{'1' * 32}.partial", 60)
    user_file = create_file(tmp_path / ".notes.partial", TWO_HOURS)
    atomic.write_text(tmp_path / "new", "content")
    assert set(tmp_path.iterdir()) == {active_file, user_file, tmp_path / "new"}


def test_atomic_write_scans_again_in_long_running_process(tmp_path, monkeypatch):
    partial_path = create_file(tmp_path / PARTIAL_NAME, 60)
    atomic.write_text(tmp_path / "first", "content")
    assert partial_path.exists()
    monkeypatch.setattr(atomic, "time", types.SimpleNamespace(time=lambda: time.time() + TWO_HOURS))
    atomic.write_text(tmp_path / "second", "content")
    assert not partial_path.exists()


def test_write_json_rejects_nan(tmp_path):
    with pytest.raises(ValueError, match="JSON"):
        atomic.write_json(tmp_path / "results.json", {"accuracy": float("nan")})
    assert not list(tmp_path.iterdir())
