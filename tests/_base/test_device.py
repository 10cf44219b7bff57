import jax
import pytest

from helpers import limits
from mlf_kelm_jax._base import device
from mlf_kelm_jax.errors import TooLargeError

MIB = 2**20
on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator has its own memory.")


@on_a_cpu
@limits.needs_linux
@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_require_memory_respects_rlimit(name):
    device.get_available_memory()  # Starts JAX's threads.
    with limits.limit_memory(200 * MIB, name):
        assert device.get_available_memory() == pytest.approx(200 * MIB, rel=0.05)
        with pytest.raises(TooLargeError, match=r"A fit needs about 0\.3 GiB of memory, and 0\.2 GiB is free"):
            device.require_memory(300 * MIB, "A fit", "Use less.")
