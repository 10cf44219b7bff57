"""A translator from JAX functions to ONNX, independent of this package's models. It needs the `onnx` extra."""

import os

# The `producer_name` of every exported model.
PRODUCER = "mlf-kelm-jax"

# ONNX Runtime reads this variable on import, and would otherwise send telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
