"""References that share no code with the package, and random problems to put to them."""

import itertools

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern, RationalQuadratic
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

BOUND = 0.005


def kernel_ridge(x, targets, queries, gamma, c, kernel=None, weights=None):
    # Distances by subtraction, since scikit-learn's own lose their digits among far rows.
    kernel = kernel or gaussian
    model = KernelRidge(alpha=1 / c, kernel="precomputed")
    return model.fit(kernel(x, x, gamma), np.asarray(targets, np.float64), weights).predict(kernel(queries, x, gamma))


def error(actual, expected):
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)


def problem(n=200, d=10, seed=0, repeats=False, offset=0.0, dtype=np.float32):
    """Rows of unit mean squared norm, targets for 4 classes, and 50 queries. Repeated rows have clashing labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=n + 50)
    x = (0.8 * rng.normal(size=(n + 50, d)) + 0.6 * rng.normal(size=(4, d))[labels]) / d**0.5
    if repeats:
        x[n // 2 : n] = x[: n - n // 2]
    x = (x + offset).astype(dtype)
    return x[:n], np.eye(4, dtype=np.float32)[labels[:n]], x[n:]


def squared_distances(x, y):
    return cdist(np.asarray(x, np.float64), np.asarray(y, np.float64), "sqeuclidean")


def gaussian(x, y, gamma):
    return np.exp(-gamma * squared_distances(x, y))


def matern(nu):
    return lambda x, y, gamma: Matern(gamma**-0.5, nu=nu)(x.astype(np.float64), y.astype(np.float64))


def rational_quadratic(power):
    """(1 + γ r²) to the minus power."""
    return lambda x, y, gamma: RationalQuadratic((2 * power * gamma) ** -0.5, power)(
        x.astype(np.float64), y.astype(np.float64)
    )


def uneven_weights(n=200):
    """Weights over four orders of magnitude, with some zeros."""
    return 10 ** np.random.default_rng(0).uniform(-3, 1, n) * (np.arange(n) % 7 > 0)


def nystrom_ridge(x, targets, queries, centres, gamma, c, kernel=gaussian):
    values, vectors = np.linalg.eigh(kernel(centres, centres, gamma))
    whitening = vectors[:, values > 1e-13] / np.sqrt(values[values > 1e-13])
    model = Ridge(1 / c, fit_intercept=False).fit(kernel(x, centres, gamma) @ whitening, targets.astype(np.float64))
    return model.predict(kernel(queries, centres, gamma) @ whitening)


def far_problem(seed, kind, distance, dtype=np.float32, **sizes):
    """`problem` with a missing-value code in one row or in a tenth of them, or with half of them in a far cluster."""
    x, t, q = problem(seed=seed, dtype=np.float64, **sizes)
    rows, rng = np.vstack([x, q]), np.random.default_rng(seed)
    if kind == "clusters":
        rows[rng.random(len(rows)) < 0.5] += distance / x.shape[1] ** 0.5
    else:
        rows[rng.random(len(rows)) < 0.1 if kind == "codes" else [rng.integers(len(x)), -1], 0] = distance
    return rows[: len(x)].astype(dtype), t, rows[len(x) :].astype(dtype)


def batches(x, t, size):
    return ((x[start : start + size], t[start : start + size]) for start in range(0, len(x), size))


FAR = [
    *itertools.product(["one row", "codes"], [30, 999, -9999, 1e9, -3.4e38]),
    *itertools.product(["clusters"], [10, 30, 1000, 1e6]),
]
# A seed, a γ and a C, for property tests that go through every far problem.
far_settings = {"seed": st.integers(0, 999), "gamma": st.floats(0.03, 3), "c": st.sampled_from([3000, 100, 1e5])}


def far_problems(seed, dtype=np.float32):
    return ((case, *far_problem(seed, *case, dtype)) for case in FAR)
