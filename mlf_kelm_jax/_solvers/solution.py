"""What the solvers take and return. Users' pickles of a `State` cite this module, so its path must not change."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from mlf_kelm_jax import kernels

# A weight of zero counts as this fraction of the largest, which keeps its ridge finite.
_MIN_RELATIVE_WEIGHT = 1e-20


class System(NamedTuple):
    """(I/C + K) α = T, for (n, d) centred features and (n, k) targets.

    `features_low` is what rounding left out of features with outliers, or None. With (n,) `weights`, a row's ridge is
    1/(C w).
    """

    features: jax.Array
    targets: jax.Array
    gamma: jax.Array
    c: jax.Array
    kernel: kernels.Kernel
    features_low: jax.Array | None
    weights: jax.Array | None

    def compute_ridges(self, dtype: np.dtype) -> Any:
        """Returns the scalar ridge, or the (n,) ridges. That of a zero weight is so large that its row is ignored."""
        if self.weights is None:
            return 1 / self.c.astype(dtype)
        xp: Any = self.weights.__array_namespace__()
        weights = self.weights.astype(dtype)
        floored = xp.where(weights < 0, np.nan, xp.maximum(weights, _MIN_RELATIVE_WEIGHT * weights.max()))
        return 1 / (self.c.astype(dtype) * floored)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Record:
    """How a system was solved.

    Attributes:
      method: "solve", "cg" or "nystrom". A saved model may also have "cholesky", or "unknown" if it has no record.
      precision: the type in which the features were multiplied, such as "float32".
      steps: the number of conjugate gradient steps, which is 0 for a direct method.
    """

    method: str = dataclasses.field(metadata={"static": True})
    precision: str = dataclasses.field(metadata={"static": True})
    steps: jax.Array | np.ndarray


UNKNOWN = Record("unknown", "unknown", np.zeros((), np.int32))


def make_direct_record(method: str, dtype: np.dtype) -> Record:
    """Returns the record of a method that does not iterate."""
    return Record(method, dtype.name, UNKNOWN.steps)


class Solution(NamedTuple):
    """A solver's (n, k) dual coefficients, and their (k,) column sums, which rounding would disturb."""

    alpha: jax.Array
    alpha_sum: jax.Array
    record: Record


class State(NamedTuple):
    """A fitted kernel ELM.

    Attributes:
      centres: (n, d) training features, less `mean`. A large fit rounds them to 16 bits.
      mean: (d,) their mean, or zeros where outliers would make it a poor origin.
      norms: (n,) squared norms of `centres`.
      gamma: the kernel's γ.
      alpha: (n, k) dual coefficients, which the paper calls output weights.
      alpha_low: (n, k) what rounding `alpha` left out.
      total: (k,) column sums of the unrounded coefficients.
      needs_float64: whether float32 scores would be inaccurate, because of large coefficients or outliers.
      residual: ‖T - (I/C + K) α‖ / ‖T‖, measured in float64 on a sample of rows.
      status: a `Status`.
      kernel: a `kernels.Kernel`.
      record: the solve's `method`, `precision` and `steps`.
      centres_low: (n, d) what rounding left out of centres with outliers, or None.
      is_regression: whether the targets were real values and not classes.
    """

    centres: jax.Array
    mean: jax.Array
    norms: jax.Array
    gamma: jax.Array
    alpha: jax.Array
    alpha_low: jax.Array
    total: jax.Array
    needs_float64: jax.Array
    residual: jax.Array
    status: jax.Array
    kernel: kernels.Kernel = kernels.RBF
    record: Record = UNKNOWN
    centres_low: jax.Array | None = None
    is_regression: jax.Array | np.bool_ = np.False_

    def move_to_device(self) -> "State":
        """Returns this state with its NumPy arrays as JAX arrays."""
        names = [name for name, value in self._asdict().items() if isinstance(value, np.ndarray | np.generic)]
        return self._replace(**jax.device_put({name: getattr(self, name) for name in names}))

    def uncentred(self) -> np.ndarray:
        """Returns the (n, d) centres with their mean added back."""
        return np.asarray(self.centres) + np.asarray(self.mean)

    def weights(self) -> np.ndarray:
        """Returns the (n, k) dual coefficients in float64."""
        return np.asarray(self.alpha, np.float64) + np.asarray(self.alpha_low)

    def with_weights(self, weights: np.ndarray, total: np.ndarray) -> "State":
        """Returns this state with other (n, k) float64 coefficients, whose (k,) column sums are `total`."""
        alpha = weights.astype(self.alpha.dtype)
        parts = jax.device_put([part.astype(alpha.dtype) for part in (alpha, weights - alpha, total)])
        return self._replace(alpha=parts[0], alpha_low=parts[1], total=parts[2])
