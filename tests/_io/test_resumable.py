import shutil
import signal

import pytest

from mlf_kelm_jax._io import resumable
from mlf_kelm_jax.errors import InputError


@pytest.fixture
def directories(tmp_path):
    return [tmp_path / "first", tmp_path / "second"]


def interrupt_run(directories, records=("result",)):
    with pytest.raises(KeyboardInterrupt), resumable.open_run(directories, {}, resume=False) as journal:
        for record in records:
            journal.append(record)
        raise KeyboardInterrupt


def complete_run(directories, *, resume):
    with resumable.open_run(directories, {}, resume=resume) as journal:
        return list(journal.read())


def test_open_run_leaves_only_outputs_once_complete(directories, tmp_path):
    interrupt_run(directories)
    (directories[1] / "images").mkdir()
    (directories[1] / "images" / f".{'0' * 32}.partial").touch()
    assert complete_run(directories, resume=True) == ["result"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["first", "images", "second"]


def test_open_run_suggests_resume(directories):
    interrupt_run(directories)
    with pytest.raises(InputError, match="add --resume"):
        complete_run(directories, resume=False)


@pytest.mark.parametrize("resume", [False, True])
def test_open_run_starts_again_if_nothing_was_recorded(directories, resume):
    interrupt_run(directories, records=())
    assert complete_run(directories, resume=resume) == []


def test_open_run_rejects_deleted_directory(directories):
    interrupt_run(directories)
    shutil.rmtree(directories[1])
    with pytest.raises(InputError, match=r"no longer in .*second"):
        complete_run(directories, resume=True)


def test_open_run_does_not_resume_in_other_files(directories):
    directories[1].mkdir()
    (directories[1] / "mine.txt").touch()
    with pytest.raises(InputError, match="holds no interrupted run"):
        complete_run(directories, resume=True)


def test_open_run_rejects_concurrent_run(directories):
    with resumable.open_run(directories, {}, resume=False), pytest.raises(InputError, match="Another run is writing"):
        complete_run(directories, resume=True)


def test_open_run_exits_on_sigterm(directories):
    with pytest.raises(SystemExit) as raised, resumable.open_run(directories, {}, resume=False):
        signal.raise_signal(signal.SIGTERM)
    assert (raised.value.code, signal.getsignal(signal.SIGTERM)) == (143, signal.SIG_DFL)
