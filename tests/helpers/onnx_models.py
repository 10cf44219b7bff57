"""Inputs and assertions for the tests of the ONNX export."""

import json

import jax
import numpy as np
import onnx

from mlf_kelm_jax.scenes import detector as detectors


def parse_standard_model(model_bytes):
    """Returns the parsed model, after asserting that it is valid and uses only the standard operators of opset 18."""
    model = onnx.load_from_string(model_bytes)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    return model


def read_metadata(model_bytes):
    return {entry.key: json.loads(entry.value) for entry in parse_standard_model(model_bytes).metadata_props}


def make_random_variables(module, example_input, std):
    rng = np.random.default_rng(0)
    specs = jax.eval_shape(module.init, jax.random.key(0), example_input)
    return jax.tree.map(lambda spec: rng.normal(0, std, spec.shape).astype(np.float32), specs)


def make_random_detector():
    network = detectors.Network((4, 4, 4), (1, 1))
    variables = make_random_variables(network, np.zeros((1, 16, 16, 3), np.uint8), std=0.4)
    # Variances must be positive.
    return detectors.Detector(network, variables | {"batch_stats": jax.tree.map(np.exp, variables["batch_stats"])})
