import numpy as np
from sklearn.svm import SVC

from experiments.paper import svm
from helpers.oracles import problem


def test_predict_matches_sklearn_svc():
    features, targets, queries = problem()
    expected = SVC(gamma=0.5, C=10).fit(features, targets.argmax(1)).predict(queries)
    actual = svm.predict(svm.fit(features, targets, gamma=0.5, c=10), queries)
    np.testing.assert_array_equal(actual, expected)
