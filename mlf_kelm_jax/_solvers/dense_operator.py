"""A kernel matrix as one array, with its preconditioner as a few more. It suits a GPU that has the memory.

It takes twice the memory of `block_operator`, and more while it is built. But an iteration is then a few large
products, and all iterations are one call.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax._base import device
from mlf_kelm_jax._base.dtypes import matmul
from mlf_kelm_jax._solvers import block_cholesky, block_matrix, block_operator
from mlf_kelm_jax._solvers.solution import System

# The size of the preconditioner's diagonal blocks, which are factorised as one batch.
_BLOCK_SIZE = 512
# More landmarks cost more to factorise, and save iterations.
_LANDMARK_BLOCKS = 8


class Operator(NamedTuple):
    """K - `kernel_offset`, and a Cholesky factor L that preconditions I/C + K.

    Attributes:
      matrix: (n, n) K - kernel_offset.
      kernel_offset: a typical value of K.
      landmark_inverse: L₁₁⁻¹, for the landmarks.
      panel: L₂₁.
      block_inverses: the inverses of the diagonal blocks of L₂₂.
    """

    matrix: jax.Array
    kernel_offset: jax.Array
    landmark_inverse: jax.Array
    panel: jax.Array
    block_inverses: jax.Array

    def multiply(self, vectors: jax.Array) -> jax.Array:
        """Returns (K - kernel_offset) times (block_count, block_size, k) vectors."""
        return matmul(self.matrix, vectors.reshape(len(self.matrix), -1)).reshape(vectors.shape)

    def precondition(self, vectors: jax.Array) -> jax.Array:
        """Returns an approximation of (I/C + K)⁻¹ times such vectors."""
        head, tail = jnp.split(vectors.reshape(len(self.matrix), -1), [len(self.landmark_inverse)])
        head = matmul(self.landmark_inverse, head)
        blocks = (tail - matmul(self.panel, head)).reshape(-1, *vectors.shape[1:])
        tail = matmul(self.block_inverses.mT, matmul(self.block_inverses, blocks)).reshape(tail.shape)
        head = matmul(self.landmark_inverse.T, head - matmul(self.panel.T, tail))
        return jnp.concatenate([head, tail]).reshape(vectors.shape)

    def send_to_first_device(self, tree: Any) -> Any:
        """Returns `tree`, since this operator uses one device."""
        return tree


def is_suitable(row_count: int, feature_count: int, dtype: np.dtype) -> bool:
    """Returns whether this device should hold the kernel matrix as one array."""
    block_count, block_size, landmark_blocks = choose_layout(row_count)
    padded_count = block_count * block_size
    required_bytes = 4 * padded_count * (2 * padded_count + 3 * landmark_blocks * block_size + 2 * feature_count)
    return (
        dtype != np.float64
        and block_count > 1
        and padded_count <= device.get_profile().max_dense_operator_rows
        and required_bytes < device.get_available_memory()
    )


def choose_layout(row_count: int) -> block_operator.Layout:
    """Returns the layout of the matrix of `row_count` rows."""
    block_count = -(-row_count // _BLOCK_SIZE)
    return block_operator.Layout(block_count, _BLOCK_SIZE, min(_LANDMARK_BLOCKS, block_count - 1))


@functools.partial(jax.jit, static_argnums=(2, 5, 6))
def build_operator(
    system: System,
    indices: jax.Array,
    landmark_blocks: int,
    shift: jax.Array,
    extra_ridges: jax.Array | None,
    dtype: np.dtype,
    exact_distances: bool,
) -> Operator:
    """Builds the operator. The arguments are those of `block_operator.build_operator`."""
    block_size, landmark_count = indices.shape[1], landmark_blocks * indices.shape[1]
    rows = block_matrix.gather_block(system.features, system.features_low, indices.ravel(), dtype)
    offset = block_operator.estimate_kernel_offset(rows, system.kernel, system.gamma)
    columns = block_matrix.prepare_columns(rows)
    matrix = block_operator.compute_tile(rows, columns, system.kernel, system.gamma, offset, exact_distances)
    extra_ridges = jnp.zeros(indices.shape, matrix.dtype) if extra_ridges is None else extra_ridges

    landmark_tile = matrix[:landmark_count, :landmark_count] + offset + jnp.diag(extra_ridges[:landmark_blocks].ravel())
    landmark_inverse = block_cholesky.compute_inverse_factor(landmark_tile, shift)
    panel = matmul(matrix[landmark_count:, :landmark_count] + offset, landmark_inverse.T)
    panel_blocks = panel.reshape(-1, block_size, landmark_count)
    starts = range(landmark_count, len(matrix), block_size)
    diagonal = jnp.stack([matrix[start : start + block_size, start : start + block_size] for start in starts])
    diagonal += offset + jax.vmap(jnp.diag)(extra_ridges[landmark_blocks:])
    schur_blocks = diagonal - matmul(panel_blocks, panel_blocks.mT)
    block_inverses = jax.vmap(block_cholesky.compute_inverse_factor, (0, None))(schur_blocks, shift)
    return Operator(matrix, offset, landmark_inverse, panel, block_inverses)
