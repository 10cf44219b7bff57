import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from mlf_kelm_jax._base import compilation_cache
from mlf_kelm_jax._base.compilation_cache import ChecksummedStore

ROOT = Path(__file__).parents[2]
SCRIPT = """
import json, jax, numpy as np
from mlf_kelm_jax._base.compilation_cache import enable_compilation_cache
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
enable_compilation_cache()
result = jax.jit(lambda x: x * x + 1)(np.float32(3))
print(json.dumps({"result": float(result), "hits": events.count("/jax/compilation_cache/cache_hits")}))
"""
MISS, HIT = {"result": 10, "hits": 0}, {"result": 10, "hits": 1}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")


def run_python(cache_home, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(cache_home), "PYTHONPATH": str(ROOT)}
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True)
    assert process.stderr == ""
    return process.stdout


def run_script(cache_home):
    return json.loads(run_python(cache_home, "-c", SCRIPT))


def test_get_returns_value_of_another_process(tmp_path):
    ChecksummedStore(tmp_path, "cpu").put("key", b"value")
    assert ChecksummedStore(tmp_path, "cpu").get("key") == b"value"


def test_get_misses_entry_of_another_cpu(tmp_path):
    ChecksummedStore(tmp_path, "Zen 5").put("key", b"value")
    assert ChecksummedStore(tmp_path, "Zen 3").get("key") is None


@pytest.mark.parametrize("corrupt", [lambda data: data[:-1], lambda data: data[:-1] + b"x", lambda data: b""])
def test_get_misses_corrupt_entry(tmp_path, corrupt):
    store = ChecksummedStore(tmp_path, "cpu")
    store.put("key", b"value")
    [path] = tmp_path.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert store.get("key") is None


def test_put_ignores_unwritable_directory(tmp_path):
    store = ChecksummedStore(tmp_path / "missing", "cpu")
    store.put("key", b"value")
    assert store.get("key") is None


def test_put_evicts_least_recently_used(tmp_path):
    store = ChecksummedStore(tmp_path, "cpu", max_bytes=3500)
    for key in "abc":
        store.put(key, bytes(1000))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    store.get("a")
    store.put("d", bytes(1000))
    assert [key for key in "abcd" if store.get(key)] == ["a", "d"]


def test_describe_cpu_depends_on_instruction_sets(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "_CPU_INFO", tmp_path / "cpuinfo")
    descriptions = []
    for flags, frequency in ("avx2", 2000), ("avx2", 3000), ("avx2 avx512f", 2000):
        (tmp_path / "cpuinfo").write_text(f"model name\t: EPYC\ncpu MHz\t\t: {frequency}\nflags\t\t: {flags}\n")
        descriptions.append(compilation_cache.describe_cpu())
    assert descriptions[0] == descriptions[1] != descriptions[2]


@on_linux
def test_enable_reuses_entries_and_replaces_corrupt_ones(tmp_path):
    assert run_script(tmp_path) == MISS
    directory = tmp_path / "mlf-kelm-jax/compiled"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    [path] = directory.iterdir()
    path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    assert run_script(tmp_path) == MISS
    assert run_script(tmp_path) == HIT


@on_linux
def test_enable_survives_cache_home_that_cannot_be_created(tmp_path):
    (tmp_path / "file").touch()
    assert run_script(tmp_path / "file") == MISS


@on_linux
def test_enable_skips_directory_that_others_can_write(tmp_path):
    directory = tmp_path / "mlf-kelm-jax/compiled"
    directory.mkdir(parents=True)
    directory.chmod(0o777)
    assert run_script(tmp_path) == MISS
    assert not list(directory.iterdir())


@on_linux
@pytest.mark.slow
def test_command_fills_cache(tmp_path):
    Image.new("RGB", (48, 48)).save(tmp_path / "blank.png")
    arguments = "-m", "mlf_kelm_jax", "predict", str(tmp_path / "blank.png")
    first_output = run_python(tmp_path, *arguments)
    entries = set((tmp_path / "mlf-kelm-jax/compiled").iterdir())
    assert entries
    assert run_python(tmp_path, *arguments) == first_output
    assert set((tmp_path / "mlf-kelm-jax/compiled").iterdir()) == entries


@pytest.mark.slow
def test_import_changes_no_jax_setting(tmp_path):
    script = """
import jax, flax, optax, mlf_kelm_jax
before = dict(jax.config.values)
for name in mlf_kelm_jax.__all__:
    getattr(mlf_kelm_jax, name)
import mlf_kelm_jax._base.compilation_cache, mlf_kelm_jax.cli.main
print([name for name, value in before.items() if jax.config.values[name] != value])
"""
    assert run_python(tmp_path, "-c", script).strip() == "[]"
