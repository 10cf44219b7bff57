"""Every choice that depends on the backend, and the checks of its free memory."""

import ctypes
import platform
from pathlib import Path
from typing import NamedTuple

import jax

from mlf_kelm_jax._base import memory
from mlf_kelm_jax.errors import TooLargeError


class Profile(NamedTuple):
    """How to use one kind of device.

    Attributes:
      is_host: whether arrays lie in the host's memory, and work is best kept within a CPU's cache.
      has_float64: whether the device computes in float64.
      has_bfloat16: whether it multiplies bfloat16 faster than float32.
      batch_size: images in a batch of inference.
      tile_rows: the maximum size of a tile of a kernel matrix.
      dense_rows: up to this many rows, one dense solve beats the many small calls of the iterative solver.
      max_dense_rows: the limit of a dense solve. OpenBLAS's LU segfaults at GTSRB's size, and 32-bit indices
        overflow past 46,340 rows.
      max_dense_operator_rows: up to this many rows, conjugate gradients hold the kernel matrix as one array.
      steps_ahead: how many steps of an iteration are queued before the host looks at the one before.
      deterministic_options: the compiler options with which one seed trains the same weights again.
      fast_compile_options: the compiler options for a long program that takes longer to compile than to run.
    """

    is_host: bool
    has_float64: bool
    has_bfloat16: bool
    batch_size: int
    tile_rows: int
    dense_rows: int
    max_dense_rows: int
    steps_ahead: int
    max_dense_operator_rows: int = 0
    deterministic_options: dict[str, bool] | None = None
    fast_compile_options: dict[str, int] | None = None


# Without its own instructions, a CPU multiplies bfloat16 at about 0.7 times the rate of float32.
_CPU_FLAGS = Path("/proc/cpuinfo")
_CPU = Profile(
    is_host=True,
    has_float64=True,
    has_bfloat16=_CPU_FLAGS.exists() and b"bf16" in _CPU_FLAGS.read_bytes(),
    batch_size=32,
    tile_rows=2048,
    dense_rows=100,
    max_dense_rows=20_000,
    steps_ahead=0,
    fast_compile_options={"xla_backend_optimization_level": 1},
)
_ACCELERATOR = Profile(
    is_host=False,
    has_float64=False,
    has_bfloat16=True,
    batch_size=256,
    tile_rows=4096,
    dense_rows=8192,
    max_dense_rows=46_340,
    steps_ahead=1,
)
# A GPU's fastest convolution gradients sum in a varying order.
_GPU = _ACCELERATOR._replace(
    has_float64=True, max_dense_operator_rows=46_340, deterministic_options={"xla_gpu_deterministic_ops": True}
)


def get_profile() -> Profile:
    """Returns the choices for JAX's default backend."""
    return {"cpu": _CPU, "gpu": _GPU}.get(jax.default_backend(), _ACCELERATOR)


def get_available_memory() -> int:
    """Returns the free bytes on the fullest of this process's devices."""
    stats = [local_device.memory_stats() or {} for local_device in jax.local_devices()]
    free_bytes = [entry["bytes_limit"] - entry["bytes_in_use"] for entry in stats if "bytes_limit" in entry]
    return min(free_bytes) if free_bytes else memory.get_available_memory()


def release_memory() -> None:
    """Returns freed memory to the system. glibc otherwise keeps every array under 32 MiB, such as a kernel's tiles."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def require_memory(required_bytes: int, task: str, advice: str) -> None:
    """Raises `TooLargeError` unless `required_bytes` are free. The message names `task`, and ends with `advice`."""
    if required_bytes > (free := get_available_memory()):
        raise TooLargeError(
            f"{task} needs about {required_bytes / 2**30:,.1f} GiB of memory, "
            f"and {free / 2**30:,.1f} GiB is free. {advice}"
        )


def require_compiler_memory() -> None:
    """Raises `TooLargeError` if too little memory is free for the compiler, which would abort the process."""
    require_memory(200 * 2**20, "Running the model", "Raise the limit on memory, or close other programs.")
