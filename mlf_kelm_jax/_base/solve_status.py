"""The outcome of a linear solve, which the ELM and the kernel ELM store because traced code cannot raise an error."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import dtypes
from mlf_kelm_jax.errors import SolveError

# A solve with a larger relative residual is `INACCURATE`. The error of the scores is of the same order as the
# residual, and its documented bound is 0.5%.
MAX_RELATIVE_RESIDUAL = 1.5e-3


class Status(enum.IntEnum):
    """The outcome of a solve: `OK`, `INACCURATE`, `NOT_FINITE` or `BAD_SETTING`."""

    OK = 0
    INACCURATE = 1
    NOT_FINITE = 2
    BAD_SETTING = 3


_ERROR_MESSAGES = {
    Status.INACCURATE: "The solve did not converge: it left a relative residual of {residual:.1e}. "
    "The system is too ill-conditioned; lower c.",
    Status.NOT_FINITE: "The solve gave NaN or infinity. Check that the features and targets are finite and of "
    "moderate size; if they are, the system is singular, so lower c.",
    Status.BAD_SETTING: "The fit was given a setting (c, gamma or gain) that is not positive and finite.",
}


@jax.jit
def compute_status(residual: jax.Array, *hyperparameters: jax.Array) -> jax.Array:
    """Returns the int32 `Status` of a solve, from its relative residual and the values that must be positive."""
    are_valid = jnp.all(jnp.stack([(value > 0) & jnp.isfinite(value) for value in hyperparameters]))
    failure_conditions = [~are_valid, ~jnp.isfinite(residual), residual > MAX_RELATIVE_RESIDUAL]
    failure_codes = [int(Status.BAD_SETTING), int(Status.NOT_FINITE), int(Status.INACCURATE)]
    return jnp.select(failure_conditions, failure_codes, int(Status.OK)).astype(jnp.int32)


def raise_if_failed(state: Any) -> None:
    """Raises `SolveError` if `state.status` is concrete and not `OK`. `state` may be a batch from `vmap`."""
    if dtypes.is_traced(state.status):
        return
    status = np.asarray(state.status)
    if status.any():
        residual = np.max(np.asarray(jax.lax.stop_gradient(state.residual)))
        raise SolveError(_ERROR_MESSAGES[Status(int(status.max()))].format(residual=residual))
