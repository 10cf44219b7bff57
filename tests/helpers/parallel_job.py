"""Trains, extracts features and fits on CPU devices, and saves the results.

Usage: parallel_job.py RESULT_PATH LOCAL_DEVICE_COUNT [ADDRESS PROCESS_COUNT PROCESS_INDEX]

With several local devices, it calls the library inside a mesh that the caller has set.
"""

import collections
import contextlib
import dataclasses
import sys
from pathlib import Path
from unittest import mock

import flax.linen as nn
import jax
import numpy as np

from mlf_kelm_jax import cnn, features, kelm, nystrom, recognizer, training
from mlf_kelm_jax._base import device
from mlf_kelm_jax._solvers import block_cholesky

result_path, local_device_count, *cluster = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", int(local_device_count))
if cluster:
    address, process_count, process_index = cluster
    jax.distributed.initialize(address, int(process_count), int(process_index), coordinator_bind_address=address)

TILE_ROWS = 32


class CustomNetwork(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.Dense(2)(x.mean(1)))
        return nn.Dropout(0.3, deterministic=not train)(x).mean(1)


def compute_weighted_loss(outputs, labels):
    """Returns a loss that is not a mean over the images, so that averaging the shards' losses would change it."""
    return (outputs[:, 0] ** 2 * labels).sum() / (1 + labels.sum())


def set_caller_mesh(device_count, axis_type):
    if local_device_count == "1":
        return contextlib.nullcontext()
    return jax.set_mesh(jax.make_mesh((device_count,), ("data",), (axis_type,), devices=jax.devices()[:device_count]))


def flatten_variables(variables):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.device_get(variables))])


def run_exact_fit(rng):
    """Returns the scores of a fit with 16 rows of tiles, and each device's bytes of tiles before the factorisation."""
    tile_bytes, factorise = collections.Counter(), block_cholesky.factorise

    def count_tiles_and_factorise(*args, **kwargs):
        for array in jax.live_arrays():
            if array.shape == (TILE_ROWS, TILE_ROWS):
                tile_bytes.update({owner.id: array.nbytes for owner in array.devices()})
        return factorise(*args, **kwargs)

    x, targets = rng.normal(size=(500, 5)).astype(np.float32), rng.integers(3, size=500)
    state = kelm.fit(x[:20], targets[:20], gamma=0.1, c=10.0)
    with (
        mock.patch.object(device, "get_profile", return_value=device.get_profile()._replace(tile_rows=TILE_ROWS)),
        mock.patch.object(block_cholesky, "factorise", count_tiles_and_factorise),
    ):
        state = kelm.extend(state, x[20:], targets, c=10.0)
    return {"exact_scores": kelm.scores(state, x), "tile_bytes": list(tile_bytes.values())}


rng = np.random.default_rng(0)
images, labels = rng.integers(256, size=(70, 16, 16, 1), dtype=np.uint8), rng.integers(3, size=70)
network = cnn.ModernCNN(classes=3, widths=(4, 4, 4), dense_width=8)
settings = training.Settings(epochs=2, batch_size=16, optimizer="sgd", learning_rate=0.05)
with set_caller_mesh(2, jax.sharding.AxisType.Auto):
    trained_cnn = training.train(network, images, labels, dataclasses.replace(settings, jitter=1), mirrored=(1, 0, -1))
with set_caller_mesh(4, jax.sharding.AxisType.Explicit):
    trained_custom = training.train(CustomNetwork(), images, labels, settings, loss=compute_weighted_loss)
    x = features.extract(network, trained_cnn.variables, images).features
    x = features.scale(features.fit_scaler(x), x)
    results = {
        "cnn_weights": flatten_variables(trained_cnn.variables),
        "custom_weights": flatten_variables(trained_custom.variables),
        "features": x,
    }
    if not cluster:
        model = recognizer.load(Path(__file__).parents[1] / "models" / "format_2.npz")
        batch = images[:4] if local_device_count == "1" else jax.device_put(images[:4], jax.P("data"))
        results["recognizer_scores"] = jax.jit(recognizer.apply)(model, batch)
    results |= run_exact_fit(rng)
    state = nystrom.fit([(np.tile(x, (70, 1)), np.eye(3)[np.tile(labels, 70)])], centres=x[:20], gamma=1.0, c=1.0)
np.savez(result_path, device_count=jax.device_count(), nystrom_scores=kelm.scores(state, x), **results)
