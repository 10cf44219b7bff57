"""Multi-layer CNN features and the kernel extreme learning machine (MLF-KELM), in JAX.

The public API consists of the modules in `__all__`, and the names in the `__all__` of each. A module is
imported on first access, so importing this package does not import JAX.
"""

from mlf_kelm_jax._base import lazy as _lazy

__version__ = "0.8.0"

__all__ = [
    "adding",
    "augment",
    "catalogues",
    "cnn",
    "countries",
    "data",
    "drawings",
    "elm",
    "errors",
    "estimators",
    "evaluation",
    "export",
    "features",
    "fitting",
    "kelm",
    "kernels",
    "mapping",
    "mending",
    "metric",
    "nystrom",
    "own_signs",
    "pooling",
    "precomputed",
    "recognizer",
    "scenes",
    "selection",
    "training",
    "values",
]

__getattr__, __dir__ = _lazy.make_lazy_accessors(__name__, __all__)
