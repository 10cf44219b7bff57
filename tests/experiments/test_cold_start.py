import subprocess
import sys

from helpers import command

# Prints the number of cache entries after a compilation before, inside and after the context.
SCRIPT = """
import os, jax, numpy as np
from experiments import cold_start

def compile_and_count_entries(size):
    jax.jit(lambda x: x + 1)(np.zeros(size, np.float32))
    print(len(os.listdir(os.environ["JAX_COMPILATION_CACHE_DIR"])))

compile_and_count_entries(1)
with cold_start.bypass_compilation_caches():
    compile_and_count_entries(2)
compile_and_count_entries(3)
"""


def test_bypass_compilation_caches_disables_persistent_cache_temporarily(tmp_path):
    environment = command.ENVIRONMENT | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    stdout = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    count_before, count_inside, count_after = map(int, stdout.split())
    assert 0 < count_before == count_inside < count_after
