import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from experiments.bench import reference

FEATURES, TARGETS, QUERIES = np.random.default_rng(0).normal(size=(3, 20, 3)).astype(np.float32)
GAMMA, C = 0.3, 100


@pytest.fixture(params=[np, jnp], autouse=True)
def set_array_namespace(request, monkeypatch):
    monkeypatch.setattr(reference, "_get_array_namespace", lambda: request.param)
    monkeypatch.setattr(reference, "_TILE_ROWS", 8)


def compute_dense_scores():
    matrix, query_matrix = (np.exp(-GAMMA * cdist(rows, FEATURES, "sqeuclidean")) for rows in (FEATURES, QUERIES))
    return query_matrix @ np.linalg.solve(matrix + np.eye(len(matrix)) / C, TARGETS)


def test_kelm_scores_match_dense_solve():
    np.testing.assert_allclose(
        reference.compute_kelm_scores(FEATURES, TARGETS, QUERIES, GAMMA, C), compute_dense_scores(), 1e-9
    )


def test_nystrom_scores_with_all_centres_match_dense_solve():
    batches = [(FEATURES[:10], TARGETS[:10]), (FEATURES[10:], TARGETS[10:])]
    actual = reference.compute_nystrom_scores(batches, FEATURES, QUERIES, GAMMA, C)
    np.testing.assert_allclose(actual, compute_dense_scores(), 1e-9)
