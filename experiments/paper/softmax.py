"""Softmax regression with an L2 penalty, fitted by L-BFGS."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mlf_kelm_jax._base.dtypes import matmul

# L-BFGS stops after this many steps, even if it has not converged.
MAX_STEPS = 500
# L-BFGS has converged when the gradient's L2 norm is at most this.
_GRADIENT_TOLERANCE = 1e-6


class Model(NamedTuple):
    weights: jax.Array  # (classes, d)
    bias: jax.Array  # (1, classes)
    steps: jax.Array  # The number of L-BFGS steps that the fit took.


@jax.jit
def fit(features: jax.Array, targets: jax.Array, *, c: float) -> Model:
    """Minimises C Σ cross-entropy + ‖W‖² / 2 on (n, d) `features` of about unit norm and one-hot `targets`."""

    def compute_loss(params: Any) -> jax.Array:
        weights, bias = params
        penalty = jnp.sum(weights**2) / (2 * c * len(features))
        return optax.softmax_cross_entropy(_compute_logits(features, weights, bias), targets).mean() + penalty

    solver = optax.lbfgs()

    def apply_step(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        params, state = carry
        loss, gradient = optax.value_and_grad_from_state(compute_loss)(params, state=state)
        updates, state = solver.update(gradient, state, params, value=loss, grad=gradient, value_fn=compute_loss)
        return optax.apply_updates(params, updates), state

    def should_continue(carry: tuple[Any, Any]) -> jax.Array:
        _, state = carry
        step_count = optax.tree.get(state, "count")
        gradient_norm = optax.tree.norm(optax.tree.get(state, "grad"))
        return (step_count == 0) | ((step_count < MAX_STEPS) & (gradient_norm > _GRADIENT_TOLERANCE))

    class_count = targets.shape[1]
    initial_params = jnp.zeros((class_count, features.shape[1])), jnp.zeros((1, class_count))
    initial_carry = initial_params, solver.init(initial_params)
    (weights, bias), state = jax.lax.while_loop(should_continue, apply_step, initial_carry)
    return Model(weights, bias, optax.tree.get(state, "count"))


@jax.jit
def predict(model: Model, queries: jax.Array) -> jax.Array:
    """Returns the label of each of the (q, d) `queries`."""
    return _compute_logits(queries, model.weights, model.bias).argmax(1)


def _compute_logits(features: jax.Array, weights: jax.Array, bias: jax.Array) -> jax.Array:
    return matmul(features, weights.T) + bias
