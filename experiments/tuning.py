"""Hyperparameter search. Every candidate is fitted on the same subsample and scored on the validation tracks."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from experiments.config import Config
from mlf_kelm_jax import elm, features, fitting, kelm, selection
from mlf_kelm_jax.data import splits
from mlf_kelm_jax.data.dataset import Split
from mlf_kelm_jax.fitting import _classifier, _sampling
from mlf_kelm_jax.fitting._features import TrainingFeatures, one_hot
from mlf_kelm_jax.fitting._pipeline import KernelStages

# The ELM's grid of input weight scales. A larger gain drives its hidden units further into saturation.
ELM_GAINS = (0.5, 1.5, 4.5)
# The ELM's grid of C, the inverse of the ridge penalty.
ELM_CS = (0.01, 0.1, 1.0, 10.0)

# Hyperparameters by name, and the labels that a classifier with them predicts for the validation images.
Candidate = tuple[dict[str, float], np.ndarray]


class Task(NamedTuple):
    """The labels of a training split, and its partition for hyperparameter search.

    Attributes:
      labels: (n,) class indices.
      targets: (n, classes) one-hot targets.
      validation_mask: (n,) mask of the validation tracks.
      search_indices: the images that candidates are fitted on, sampled evenly from the other tracks.
      groups: (n,) track indices.
      recipe: the run's grid and solver, for the exact kernel ELM.
    """

    labels: np.ndarray
    targets: np.ndarray
    validation_mask: np.ndarray
    search_indices: np.ndarray
    groups: np.ndarray
    recipe: fitting.Recipe

    @classmethod
    def from_split(cls, split: Split, class_count: int, config: Config) -> "Task":
        validation_mask = splits.hold_out(
            split.labels, split.groups, fraction=config.validation_fraction, seed=config.validation_seed
        )
        search_indices = _classifier.subsample_by_group(
            split.groups, ~validation_mask, config.recipe.search_rows, config.seed
        )
        targets = one_hot(split.labels, class_count)
        exact_recipe = dataclasses.replace(config.recipe, centres=0)
        return cls(split.labels, targets, validation_mask, search_indices, split.groups, exact_recipe)


class SearchResult(NamedTuple):
    """The best hyperparameters, their validation accuracy, and the number of candidates. The fields are JSON keys."""

    settings: dict[str, float]
    accuracy: float
    candidates: int


def select_best_candidate(task: Task, candidates: Iterable[Candidate]) -> SearchResult:
    """Returns the candidate with the highest validation accuracy, or the first of several that tie."""
    validation_labels = task.labels[task.validation_mask]
    scored = [
        (settings, float(np.mean(np.asarray(predictions) == validation_labels))) for settings, predictions in candidates
    ]
    best_settings, best_accuracy = max(scored, key=lambda pair: pair[1])
    return SearchResult(best_settings, best_accuracy, len(scored))


def search_kelm(task: Task, train: np.ndarray, gammas: Sequence[float], cs: Sequence[float]) -> list[selection.Trial]:
    """Returns the trial of every γ and C on the scaled (n, d) features `train`, best first."""
    recipe = dataclasses.replace(task.recipe, gammas=tuple(gammas), cs=tuple(cs))
    return _make_kernel_stages(task, train, recipe).trials


def fit_kelm(task: Task, train: np.ndarray) -> tuple[kelm.State, selection.Trial]:
    """Selects γ and C, then fits the exact kernel ELM on all of the scaled (n, d) features `train`."""
    stages = _make_kernel_stages(task, train, task.recipe)
    return stages.state, stages.trials[0]


def search_elm(task: Task, train: np.ndarray, hidden_size: int, seed: int) -> SearchResult:
    """Selects the gain and C of an ELM with `hidden_size` nodes, on the scaled (n, d) features `train`."""
    search_features, search_targets = train[task.search_indices], task.targets[task.search_indices]
    validation_features = train[task.validation_mask]

    def generate_candidates() -> Iterator[Candidate]:
        for gain in ELM_GAINS:
            grid = elm.fit_grid(
                search_features, search_targets, key=jax.random.key(seed), cs=ELM_CS, sizes=[hidden_size], gain=gain
            )
            states = [state for [state] in grid]
            for c, predictions in zip(ELM_CS, predict_elm_grid(states, validation_features), strict=True):
                yield {"gain": gain, "c": c}, predictions

    return select_best_candidate(task, generate_candidates())


def predict_elm_grid(states: Sequence[elm.State], queries: np.ndarray) -> np.ndarray:
    """Returns the (states, q) labels from the ELMs of one `elm.fit_grid`, computing their shared hidden layer once."""
    largest_state = max(states, key=lambda state: len(state.bias))

    def concatenate_output_weights(field: str) -> jax.Array:
        """Zero-pads each state's (hidden, classes) `field` to the largest hidden size, and joins the columns."""
        weights = [np.asarray(getattr(state, field)) for state in states]
        padded = [np.pad(matrix, [(0, len(largest_state.bias) - len(matrix)), (0, 0)]) for matrix in weights]
        return jnp.asarray(np.hstack(padded))

    combined_state = largest_state._replace(
        beta=concatenate_output_weights("beta"), beta_low=concatenate_output_weights("beta_low")
    )
    scores = np.asarray(elm.scores(combined_state, queries)).reshape(len(queries), len(states), -1)
    return scores.argmax(2).T


def _make_kernel_stages(task: Task, train: np.ndarray, recipe: fitting.Recipe) -> KernelStages:
    dimension = train.shape[1]
    identity_scaler = features.Scaler(np.zeros(dimension, np.float32), np.ones(dimension, np.float32))
    samples = TrainingFeatures(train, _sampling.make_sample_index(task.labels), identity_scaler, None)
    return KernelStages(samples, task.groups, [task.validation_mask], task.targets.shape[1], recipe)
