import errno
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from mlf_kelm_jax._base import cgroups, memory
from mlf_kelm_jax.errors import InputError

MIB = 2**20


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out a machine with 1000 MiB free, from a process's groups, their mount and the files under that."""
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1000 * MIB))

    def write_files(groups, root, kind, files):
        mounts = f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {root} {tmp_path} rw shared:4 - {kind}\n"
        for name, text in {"cgroup": groups, "mountinfo": mounts, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write_files


@pytest.mark.parametrize(("job", "step", "free"), [(500, 900, 350), (500, 120, 100), (100, 900, 0), (5000, 5000, 1000)])
def test_available_memory_uses_tightest_cgroup(machine, job, step, free):
    files = {
        "slurm/memory.max": "max",
        "slurm/job/memory.max": job * MIB,
        "slurm/job/memory.current": 400 * MIB,
        "slurm/job/memory.stat": f"file {300 * MIB}\nactive_file {50 * MIB}\ninactive_file {200 * MIB}",
        "slurm/job/step/memory.max": step * MIB,
        "slurm/job/step/memory.current": 20 * MIB,
        "slurm/other/memory.max": 1,
        "slurm/other/memory.current": 0,
    }
    machine("0::/slurm/job/step/task", "/", "cgroup2 cgroup2 rw", files)
    assert memory.get_available_memory() == free * MIB


@pytest.mark.parametrize(("root", "directory"), [("/", "docker/abc/"), ("/docker/abc", ""), ("/elsewhere", "")])
def test_available_memory_reads_cgroup_v1(machine, root, directory):
    files = {
        "memory.limit_in_bytes": 2**63 - 4096,
        f"{directory}memory.limit_in_bytes": 300 * MIB,
        f"{directory}memory.usage_in_bytes": 250 * MIB,
        f"{directory}memory.stat": f"inactive_file 0\ntotal_inactive_file {150 * MIB}",
    }
    machine("5:cpu,cpuacct:/\n4:memory:/docker/abc\n0::/", root, "cgroup cgroup rw,memory", files)
    assert memory.get_available_memory() == 200 * MIB


def test_available_memory_on_windows(machine, monkeypatch):
    monkeypatch.setattr(memory, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: types.SimpleNamespace(peak_wset=7))
    assert (memory.get_available_memory(), memory.get_peak_memory()) == (1000 * MIB, 7)


def test_peak_memory_of_this_process_without_jax():
    code = """if True:
        import sys
        from mlf_kelm_jax._base import memory
        from mlf_kelm_jax._io import atomic, images, npz
        before = memory.get_peak_memory()
        len(b"x" * (100 << 20))
        print((memory.get_peak_memory() - before) >> 20, "jax" in sys.modules)"""
    grown, has_jax = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert 90 <= int(grown) <= 110
    assert has_jax == "False"


@pytest.mark.parametrize("library", [np, jnp])
def test_is_out_of_memory_for_failed_allocation(library):
    with pytest.raises((MemoryError, RuntimeError, ValueError)) as caught:
        jax.block_until_ready(library.zeros((2**24, 2**24), np.uint8))
    assert memory.is_out_of_memory(caught.value)


def test_is_out_of_memory_ignores_other_errors():
    assert memory.is_out_of_memory(OSError(errno.ENOMEM, "Nicht genügend Hauptspeicher"))
    assert not memory.is_out_of_memory(FileNotFoundError(errno.ENOENT, "No such file", "out of memory.png"))
    assert not memory.is_out_of_memory(InputError("out of memory.png is damaged."))
    assert not memory.is_out_of_memory(RuntimeError("INVALID_ARGUMENT: shapes differ"))
