"""The kernel ELM as scikit-learn estimators, which select γ and C by validation unless they are specified."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mlf_kelm_jax import kelm, kernels, selection
from mlf_kelm_jax._base import validation
from mlf_kelm_jax._solvers import gamma_grid, scoring
from mlf_kelm_jax._solvers import leave_one_out as closed_forms

__all__ = ["KernelELMClassifier", "KernelELMRegressor"]

_FLOAT_DTYPES = (np.float64, np.float32)
# The candidates for C, at a mean sample weight of 1. Noisy targets need lower values than `selection.CS` has.
_CANDIDATE_CS = (0.1, 0.3, *selection.CS)
# Up to this many rows, hyperparameters are selected by leave-one-out, and compilation takes far longer than the fit.
# Such problems are padded to a few shapes, so that the folds of a cross-validation share their compiled programs.
_MAX_PADDED_ROWS = 512
# A matrix with at most this many rows is padded to it, and a larger one to a multiple of `_MAX_PADDED_ROWS`.
_MIN_PADDED_ROWS = 64
# The feature count is padded to a multiple of this. Pickled estimators hold padded centres, so it must not change.
_FEATURE_MULTIPLE = 16
# The target count is padded to a multiple of this.
_TARGET_MULTIPLE = 8
# The most training rows in a grid search. More rows select more reliably, in cubic time.
_MAX_SEARCH_ROWS = 4000
# The most validation rows in a grid search.
_MAX_VALIDATION_ROWS = 1000
# The fraction of the rows that a grid search holds out for validation, up to `_MAX_VALIDATION_ROWS`.
_VALIDATION_FRACTION = 0.25


class _KernelELM(BaseEstimator):
    # Pickles store the fitted attributes by name, so these names must not change.
    _state: kelm.State
    _targets: int  # The number of target columns before padding.
    _is_padded: bool

    def __init__(
        self,
        *,
        gamma: float | None = None,
        c: float | None = None,
        kernel: kernels.KernelLike = "rbf",
        solver: str = "auto",
    ) -> None:
        self.gamma = gamma
        self.c = c
        self.kernel = kernel
        self.solver = solver

    def _fit_targets(self, x: np.ndarray, t: np.ndarray, weights: np.ndarray) -> None:
        """Selects the hyperparameters, and fits (n, d) features `x` to (n, k) targets `t` with (n,) `weights`."""
        gammas, cs = self._list_candidates(x, weights)
        self._targets = t.shape[1]
        self._is_padded = len(x) <= _MAX_PADDED_ROWS
        if self._is_padded:
            x, t = _pad_matrix(x, _FEATURE_MULTIPLE), _pad_matrix(t, _TARGET_MULTIPLE)
            weights = np.pad(weights, (0, len(x) - len(weights)))

        if len(gammas) == len(cs) == 1:
            self.gamma_, self.c_ = gammas[0], cs[0]
        else:
            self.gamma_, self.c_, *_ = self._search(x, t, weights, gammas, cs)

        self._state = kelm.fit(
            x,
            t,
            gamma=self.gamma_,
            c=self.c_,
            kernel=self.kernel,
            sample_weight=weights if self._is_padded else _omit_unit_weights(weights),
            solver=self.solver,
        )

    def _list_candidates(self, x: np.ndarray, weights: np.ndarray) -> tuple[list[float], list[float]]:
        """Returns the candidates for γ and for C: the specified value, or a grid that is scaled to the data."""
        if self.gamma is None:
            total_variance = gamma_grid.compute_inlier_variance(x, weights) or 1
            gammas = [float(gamma / total_variance) for gamma in selection.GAMMAS]
        else:
            validation.check_positive(gamma=self.gamma)
            gammas = [self.gamma]
        if self.c is None:
            cs = [float(c / weights.mean()) for c in _CANDIDATE_CS]
        else:
            validation.check_positive(c=self.c)
            cs = [self.c]
        return gammas, cs

    def _search(
        self, x: np.ndarray, t: np.ndarray, weights: np.ndarray, gammas: list[float], cs: list[float]
    ) -> selection.Trial:
        """Returns the best trial. Unless γ is specified, `gammas` are extended upwards as far as the data needs."""
        validate = self._validate_by_leave_one_out if self._is_padded else self._validate_by_holdout
        best_trial = validate(x, t, weights, gammas, cs)[0]
        if self.gamma is not None:
            return best_trial
        rows = np.flatnonzero(weights) if self._is_padded else _sample_search_rows(len(x))
        statistics = gamma_grid.compute_statistics(x[rows], t[rows], weights[rows])
        max_gamma = max(gammas)
        while gamma := gamma_grid.select_next_gamma(statistics, max_gamma, best_trial.gamma, best_trial.squared_error):
            best_trial = selection.rank_trials([best_trial, *validate(x, t, weights, [gamma], cs)])[0]
            max_gamma = gamma
        return best_trial

    def _validate_by_leave_one_out(
        self, x: np.ndarray, t: np.ndarray, weights: np.ndarray, gammas: list[float], cs: list[float]
    ) -> list[selection.Trial]:
        kernel = kernels.resolve_kernel(self.kernel)
        valid_rows = np.flatnonzero(weights)  # Padding rows have zero weight.
        trials = []
        for gamma in gammas:
            kernel_matrix = np.asarray(kernel(x, x, gamma))[np.ix_(valid_rows, valid_rows)]
            errors = closed_forms.compute_leave_one_out_errors(kernel_matrix, t[valid_rows], weights[valid_rows], cs)
            trials += [
                selection.Trial(gamma, c, math.nan, error / weights.sum()) for c, error in zip(cs, errors, strict=True)
            ]
        return selection.rank_trials(trials)

    def _validate_by_holdout(
        self, x: np.ndarray, t: np.ndarray, weights: np.ndarray, gammas: list[float], cs: list[float]
    ) -> list[selection.Trial]:
        sampled_rows = _sample_search_rows(len(x))
        validation_count = min(int(len(sampled_rows) * _VALIDATION_FRACTION), _MAX_VALIDATION_ROWS)
        validation_rows, training_rows = np.split(sampled_rows, [validation_count])
        return selection.search(
            x[training_rows],
            t[training_rows],
            x[validation_rows],
            t[validation_rows],
            gammas=gammas,
            cs=cs,
            kernel=self.kernel,
            sample_weight=_omit_unit_weights(weights[training_rows]),
            validation_weight=weights[validation_rows],
        )

    def _compute_scores(self, features: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, features, dtype=_FLOAT_DTYPES, reset=False)
        queries = _pad_matrix(x, _FEATURE_MULTIPLE) if self._is_padded else x
        # scikit-learn requires that the scores of float64 rows do not depend on the other rows of their batch.
        compute_scores = scoring.compute_float64_scores if x.dtype == np.float64 else kelm.scores
        return np.array(compute_scores(self._state, queries))[: len(x), : self._targets]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")


class KernelELMClassifier(ClassifierMixin, _KernelELM):
    """A kernel ELM classifier for labels of any type.

    Args:
      gamma: as in `kelm.fit`, or None to select it by validation.
      c: as in `kelm.fit`, or None to select it by validation.
      kernel: as in `kelm.fit`.
      solver: as in `kelm.fit`.

    Attributes:
      classes_: the sorted labels.
      gamma_: the γ of the fit.
      c_: the C of the fit.

    Example:
      >>> from mlf_kelm_jax.estimators import KernelELMClassifier
      >>> model = KernelELMClassifier(gamma=1.0, c=100.0).fit([[0.0], [1.0]], ["stop", "yield"])
      >>> model.predict([[0.1], [0.9]]).tolist()
      ['stop', 'yield']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fits (n, d) features to (n,) labels, with optional (n,) weights."""
        x, labels = validate_data(self, X, y, dtype=_FLOAT_DTYPES)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        x, class_indices, weights = _merge_duplicates(x, class_indices[:, None], sample_weight)
        one_hot_targets = (class_indices == np.arange(len(self.classes_))[None]).astype(np.float32)
        self._fit_targets(x, one_hot_targets, weights)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Returns the (q, classes) scores, or for two classes the second's (q,) margin. They are not probabilities."""
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the (q,) labels with the highest scores."""
        class_indices = self._compute_scores(X).argmax(1)
        return self.classes_[class_indices]


class KernelELMRegressor(MultiOutputMixin, RegressorMixin, _KernelELM):
    """A kernel ELM regressor. It fits the centred targets, so its predictions tend to their mean far from the data.

    It takes the arguments of `KernelELMClassifier`.

    Attributes:
      intercept_: the weighted mean of the targets.
      gamma_: the γ of the fit.
      c_: the C of the fit.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fits (n, d) features to (n,) or (n, k) targets, with optional (n,) weights."""
        x, targets = validate_data(self, X, y, dtype=_FLOAT_DTYPES, multi_output=True, y_numeric=True)
        x, t, weights = _merge_duplicates(x, np.asarray(targets, np.float64).reshape(len(x), -1), sample_weight)
        target_mean = np.average(t, 0, weights)
        self._fit_targets(x, t - target_mean[None], weights)
        self.intercept_ = target_mean.reshape(targets.shape[1:])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the predicted (q,) or (q, k) targets."""
        scores = self._compute_scores(X)
        return scores.reshape(len(scores), *self.intercept_.shape) + self.intercept_


def _sample_search_rows(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count)[: _MAX_SEARCH_ROWS + _MAX_VALIDATION_ROWS]


def _merge_duplicates(x: np.ndarray, t: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the distinct samples' features, targets and total weights, sorted, without those of zero weight.

    Merging does not change the fit, but it prevents validating a sample on a copy of itself.
    """
    weights = validation.check_nonzero_weights("sample_weight", sample_weight, len(x))
    if weights is None:
        weights = np.ones(len(x))
    sample_keys = np.column_stack([_encode_rows(x), _encode_rows(t)])
    _, first_indices, group_indices = np.unique(sample_keys, axis=0, return_index=True, return_inverse=True)
    total_weights = np.bincount(group_indices.ravel(), weights)
    has_weight = total_weights > 0
    return x[first_indices[has_weight]], t[first_indices[has_weight]], total_weights[has_weight]


def _encode_rows(matrix: np.ndarray) -> np.ndarray:
    """Returns an integer per row, equal for equal rows. Sorting the rows as bytes is far faster than by columns."""
    row_dtype = np.dtype((np.void, matrix.itemsize * matrix.shape[1]))
    row_bytes = np.ascontiguousarray(matrix).view(row_dtype)[:, 0]
    return np.unique(row_bytes, return_inverse=True)[1]


def _pad_matrix(matrix: np.ndarray, column_multiple: int) -> np.ndarray:
    """Pads the columns with zeros to a multiple of `column_multiple`, and the rows with copies of the last row."""
    row_count, column_count = matrix.shape
    if row_count <= _MIN_PADDED_ROWS:
        padded_row_count = _MIN_PADDED_ROWS
    else:
        padded_row_count = math.ceil(row_count / _MAX_PADDED_ROWS) * _MAX_PADDED_ROWS
    matrix = np.pad(matrix, [(0, 0), (0, -column_count % column_multiple)])
    return np.pad(matrix, [(0, padded_row_count - row_count), (0, 0)], mode="edge")


def _omit_unit_weights(weights: np.ndarray) -> np.ndarray | None:
    """Returns None if all `weights` are 1, because the solvers are faster without weights."""
    return None if np.all(weights == 1) else weights
