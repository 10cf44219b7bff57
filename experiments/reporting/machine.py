"""The hardware and the library versions that a result was measured with."""

import importlib.metadata
import os
import platform
from typing import Any

import jax

import mlf_kelm_jax


def describe_machine() -> dict[str, Any]:
    """Returns the "device" and "versions" entries of a results file."""
    return {
        "device": {
            "platform": jax.default_backend(),
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "machine": platform.machine(),
            "cpu_cores": os.cpu_count(),
        },
        "versions": {"python": platform.python_version(), "mlf-kelm-jax": mlf_kelm_jax.__version__}
        | {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")},
    }
