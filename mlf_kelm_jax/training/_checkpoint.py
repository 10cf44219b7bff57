"""Names, saves and restores the checkpoint of a training run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from mlf_kelm_jax import cnn
from mlf_kelm_jax._base import flax_adapters
from mlf_kelm_jax._io import npz
from mlf_kelm_jax.training._objective import Objective
from mlf_kelm_jax.training._step import TrainState

# Part of every checkpoint's file name. Increment it when the same settings would train different weights.
_ALGORITHM_VERSION = 2


class Checkpoint(NamedTuple):
    """The state after some epochs, the mean loss of each, and their total time."""

    state: TrainState
    losses: list[float]
    seconds: float


def compute_checkpoint_path(directory: str | Path, objective: Objective, inputs: Any) -> Path:
    """Returns a path that changes with `objective` and with the leaves of the pytree `inputs`."""
    program = objective.program_digest or cnn.describe_network(objective.network.value)
    arrays = map(flax_adapters.to_numpy, jax.tree.leaves(inputs))
    return (
        Path(directory) / f"cnn-{npz.compute_fingerprint(_ALGORITHM_VERSION, program, objective.settings, *arrays)}.npz"
    )


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Writes the state's leaves under their indices, so the order of `TrainState`'s fields is the file format."""
    leaves = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(checkpoint.state))}
    npz.save_arrays(path, leaves, {"losses": checkpoint.losses, "seconds": checkpoint.seconds})


def load_checkpoint(path: Path | None, initialise_state: Callable[[], TrainState]) -> Checkpoint | None:
    """Returns the checkpoint, or None if it is absent or corrupt. `initialise_state` is traced for the structure."""
    content = npz.load_if_intact(path)
    if content is None:
        return None
    arrays, header = content
    abstract_leaves, structure = jax.tree.flatten(jax.eval_shape(initialise_state))
    # An .npz file keeps the bytes of a bfloat16 array, but not its dtype.
    leaves = [arrays[str(index)].view(leaf.dtype) for index, leaf in enumerate(abstract_leaves)]
    return Checkpoint(jax.tree.unflatten(structure, leaves), header["losses"], header["seconds"])
