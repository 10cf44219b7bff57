import numpy as np
from scipy import special

from experiments.paper import softmax
from helpers.oracles import error, problem


def test_fit_reaches_stationary_point():
    features, targets, _ = problem()
    c = 3.0
    weights, bias, _ = map(np.asarray, softmax.fit(features, targets, c=c))
    residuals = special.softmax(features @ weights.T + bias, axis=1) - targets
    assert error(weights, -c * residuals.T @ features) < 0.02
