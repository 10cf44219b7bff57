"""An approximate solve by conjugate gradients with a symmetric block Gauss-Seidel preconditioner, on NumPy tiles.

It iterates on S, the Schur complement of the landmarks, which is never formed. With S scaled so that its diagonal tiles
are the identity, S = I + E + Eᵀ. Eisenstat's trick gives the preconditioned product from one sweep over E and one over
Eᵀ:

    (I + E)⁻¹ S (I + Eᵀ)⁻¹ v = t + (I + E)⁻¹ (v - t),    where t = (I + Eᵀ)⁻¹ v.

So an iteration costs as much as one with `Operator.precondition`, and fewer than half as many are needed. The result
has the factor's rounding errors, and the residual is only estimated, so `cg` measures it and removes what remains.
"""

import numpy as np

from mlf_kelm_jax._base import linalg
from mlf_kelm_jax._solvers import block_cholesky
from mlf_kelm_jax._solvers.block_cholesky import solve_diagonal
from mlf_kelm_jax._solvers.block_matrix import add_product, add_transposed_product, divide_or_zero, sum_columns
from mlf_kelm_jax._solvers.block_operator import Operator

# The estimated residual must reach this fraction of the caller's tolerance, since the true one is larger.
_TOLERANCE_FRACTION = 0.5


def solve(
    operator: Operator, landmark_blocks: int, targets: np.ndarray, squared_tolerance: float, max_steps: int
) -> tuple[np.ndarray, int]:
    """Returns about (I/C + K)⁻¹ times (block_count, block_size, k) `targets`, and the number of iterations."""
    diagonal = operator.factor.diagonal[landmark_blocks:]
    step_count = 0

    def estimate_squared_residual(scaled_residual: np.ndarray) -> float:
        pairs = zip(diagonal, scaled_residual, strict=True)
        return sum(np.square(linalg.multiply_by_transposed_lower(block.T, tile)).sum() for tile, block in pairs)

    def solve_schur(blocks: list[np.ndarray]) -> list[np.ndarray]:
        nonlocal step_count
        scaled = np.stack([solve_diagonal(tile, block, False) for tile, block in zip(diagonal, blocks, strict=True)])
        residual, _ = _sweep(operator, landmark_blocks, scaled, forward=True)
        solution, direction, previous_norms = np.zeros_like(residual), residual, None
        while step_count < max_steps:
            if not estimate_squared_residual(residual) > _TOLERANCE_FRACTION**2 * squared_tolerance:
                break
            norms = sum_columns(residual**2)
            if previous_norms is not None:
                direction = residual + divide_or_zero(norms, previous_norms) * direction
            backward, solution_direction = _sweep(operator, landmark_blocks, direction, forward=False)
            matvec = backward + _sweep(operator, landmark_blocks, direction - backward, forward=True)[0]
            step_size = divide_or_zero(norms, sum_columns(direction * matvec))
            solution += step_size * solution_direction
            residual, previous_norms = residual - step_size * matvec, norms
            step_count += 1
        return list(solution)

    with np.errstate(all="ignore"):
        return block_cholesky.solve(operator.factor, targets, solve_schur), step_count


def _sweep(
    operator: Operator, landmark_blocks: int, vectors: np.ndarray, *, forward: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns (I + E)⁻¹ `vectors` if `forward`, else (I + Eᵀ)⁻¹ `vectors`, and the same result with the scaling undone.

    An off-diagonal tile of S is Kᵢⱼ - Pᵢ Pⱼᵀ, where P is the factor's panel. Running sums over the visited blocks j
    give its second term, and the part of Kᵢⱼ that is `kernel_offset`, without a product for each pair.
    """
    panels, diagonal = operator.factor
    scaled, unscaled = vectors.copy(), np.empty_like(vectors)
    panel_sums = [np.zeros_like(vectors[0]) for _ in range(landmark_blocks)]
    column_sums = np.zeros_like(vectors[0, :1])
    block_rows = range(landmark_blocks, len(diagonal))
    visited: list[int] = []
    for i in block_rows if forward else reversed(block_rows):
        row = i - landmark_blocks
        if visited:
            coupling = operator.kernel_offset * column_sums
            for j in visited:
                if forward:
                    coupling = add_product(coupling, operator.tiles[i, j], unscaled[j - landmark_blocks])
                else:
                    coupling = add_transposed_product(coupling, operator.tiles[j, i], unscaled[j - landmark_blocks])
            for k, panel_sum in enumerate(panel_sums):
                coupling = add_product(coupling, panels[i, k], panel_sum, -1)
            scaled[row] -= solve_diagonal(diagonal[i], coupling, False)
        unscaled[row] = solve_diagonal(diagonal[i], scaled[row], True)
        visited.append(i)
        if len(visited) < len(block_rows):
            column_sums += sum_columns(unscaled[row][None])[0]
            panel_sums = [
                add_transposed_product(sums, panels[i, k], unscaled[row]) for k, sums in enumerate(panel_sums)
            ]
    return scaled, unscaled
