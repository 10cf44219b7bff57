"""Kernel ridge regression in other libraries, in float32, as each library's documentation recommends."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from experiments.bench import comparison

# Above this many rows, himalaya's default eigendecomposition is far slower than its conjugate gradients.
_HIMALAYA_MAX_EIGENVALUE_ROWS = 2000
# Its default of 100 iterations stops far from the solution. This tolerance stops them within the bound on the error.
_HIMALAYA_CG_PARAMETERS = {"max_iter": 10_000, "tol": 1e-2}


class Solver(NamedTuple):
    """`fit(features, targets, gamma, c)` returns a state, and `score(state, queries)` returns its scores."""

    fit: Callable[[Any, np.ndarray, float, float], Any]
    score: Callable[[Any, np.ndarray], Any]


def import_torch_networks() -> ModuleType:
    """Returns the module with the paper's CNN in PyTorch."""
    _import_peer("torch")
    return importlib.import_module("experiments.bench.torch_networks")


def load_onnx_network(path: str) -> tuple[Callable[[np.ndarray], Any], list[Any]]:
    """Returns a function that runs the network in ONNX Runtime on all CPU cores, and the shape of its input."""
    session = _import_peer("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    [network_input] = session.get_inputs()
    return lambda images: session.run(None, {network_input.name: images}), network_input.shape


def _import_peer(module_name: str) -> ModuleType:
    """Imports a module, or exits the worker with a message for its row."""
    if importlib.util.find_spec(module_name.partition(".")[0]) is None:
        raise SystemExit(f'{comparison.SKIPPED_PREFIX}not installed; it is in the "benchmark" extra')
    return importlib.import_module(module_name)


def _make_scikit_learn_solver() -> Solver:
    estimator_class = _import_peer("sklearn.kernel_ridge").KernelRidge

    def fit(features: np.ndarray, targets: np.ndarray, gamma: float, c: float) -> Any:
        return estimator_class(alpha=1 / c, kernel="rbf", gamma=gamma).fit(features, targets)

    return Solver(fit, estimator_class.predict)


def _make_himalaya_solver() -> Solver:
    estimator_class = _import_peer("himalaya.kernel_ridge").KernelRidge
    if jax.default_backend() == "gpu":
        _import_peer("himalaya.backend").set_backend("torch_cuda")

    def fit(features: np.ndarray, targets: np.ndarray, gamma: float, c: float) -> Any:
        solver_options: dict[str, Any] = {"solver": "eigenvalues"}
        if len(features) > _HIMALAYA_MAX_EIGENVALUE_ROWS:
            solver_options = {"solver": "conjugate_gradient", "solver_params": _HIMALAYA_CG_PARAMETERS}
        estimator = estimator_class(1 / c, kernel="rbf", kernel_params={"gamma": gamma}, warn=False, **solver_options)
        estimator.fit(features, targets)
        float(estimator.dual_coef_[0, 0])  # Synchronises with a GPU.
        return estimator

    return Solver(fit, lambda estimator, queries: np.array(estimator.predict(queries).tolist()))


def _make_jax_solver() -> Solver:
    def compute_rbf(left: Any, right: Any, gamma: float) -> jax.Array:
        products = jnp.matmul(left, right.T, precision="highest")
        return jnp.exp(-gamma * ((left * left).sum(1)[:, None] + (right * right).sum(1)[None] - 2 * products))

    @jax.jit
    def fit(features: jax.Array, targets: jax.Array, gamma: float, c: float) -> tuple[Any, ...]:
        matrix = compute_rbf(features, features, gamma) + jnp.eye(len(features)) / c
        return features, gamma, jnp.linalg.solve(matrix, targets)

    def score(state: tuple[Any, ...], queries: np.ndarray) -> jax.Array:
        centres, gamma, alpha = state
        return jnp.matmul(compute_rbf(queries, centres, gamma), alpha, precision="highest")

    return Solver(fit, score)


def _make_pytorch_solver() -> Solver:
    torch = _import_peer("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def compute_rbf(left: Any, right: Any, gamma: float) -> Any:
        squared_distances = (left @ right.T).mul_(-2)
        squared_distances.add_(left.square().sum(1)[:, None]).add_(right.square().sum(1)[None])
        return squared_distances.mul_(-gamma).exp_()

    def fit(features: np.ndarray, targets: np.ndarray, gamma: float, c: float) -> tuple[Any, ...]:
        centres = torch.as_tensor(features, device=device)
        matrix = compute_rbf(centres, centres, gamma)
        matrix.diagonal().add_(1 / c)
        matrix = torch.linalg.cholesky(matrix)  # Rebinding frees the kernel matrix.
        return centres, gamma, torch.cholesky_solve(torch.as_tensor(targets, device=device), matrix).cpu()

    def score(state: tuple[Any, ...], queries: np.ndarray) -> np.ndarray:
        centres, gamma, alpha = state
        return (compute_rbf(torch.as_tensor(queries, device=device), centres, gamma).cpu() @ alpha).numpy()

    return Solver(fit, score)


# Each factory imports its library, so that the import is not timed.
SOLVER_FACTORIES: dict[str, Callable[[], Solver]] = {
    "scikit-learn": _make_scikit_learn_solver,
    "himalaya": _make_himalaya_solver,
    "jnp.linalg.solve": _make_jax_solver,
    "PyTorch": _make_pytorch_solver,
}
