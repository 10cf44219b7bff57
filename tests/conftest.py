import atexit
import os
import shutil
import tempfile
from pathlib import Path

import psutil
from hypothesis import HealthCheck, settings

# The session's workers and subprocesses inherit these, and so share compiled code. JAX reads them on import.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="mlf-kelm-compiled-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The workers fill the cores, and BLAS threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# On tiny inputs, optimising code takes longer than it saves. A session with real data, as in CI, compiles as users do.
if "GTSRB_DIR" not in os.environ:
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import jax

jax.config.update("jax_numpy_rank_promotion", "raise")

# Some are scripts, which a search for doctests would run.
collect_ignore = ["helpers"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=10, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """One for each core and at least two, but none for a run of chosen files."""
    if not any(Path(argument).is_dir() for argument in config.args):
        return 0
    return max(psutil.cpu_count(logical=False) or 0, 2)
