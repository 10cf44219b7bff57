"""Inference: from images to scores, labels, probabilities and the unknown flag."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import features, kelm
from mlf_kelm_jax._base import batching, dtypes, flax_adapters, sharding, solve_status, targets, validation
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import _confidence, _prototypes
from mlf_kelm_jax.recognizer._model import Recognizer


class Verdicts(NamedTuple):
    """The predictions for n images: NumPy arrays from `recognize`, and JAX arrays from `judge`.

    Attributes:
      labels: (n,) the index of the class with the highest score.
      scores: (n, classes) the kernel ELM's outputs.
      novelty: (n,) an out-of-distribution score, which is higher for inputs unlike the training images.
      probabilities: (n, classes), or None if the model has no calibration.
      unknown: (n,) whether each label is not to be trusted, because the input is out of distribution or its class is
        ambiguous. It is None if the model has no calibration.
    """

    labels: Any
    scores: Any
    novelty: Any
    probabilities: Any
    unknown: Any


jax.export.register_namedtuple_serialization(Verdicts, serialized_name="mlf_kelm_jax.recognizer.Verdicts")


def judge(model: Recognizer, images: jax.Array) -> Verdicts:
    """Computes the predictions for one batch, as a pure function for `jit`, `vmap`, `grad` and `jax.export`.

    Args:
      model: the recogniser. It may be an argument of the transformed function, or a constant in its closure.
      images: (b, size, size, channels), uint8 or floats from 0 to 1. In an export, b may be symbolic.

    Returns:
      The predictions. An image whose scores are not finite has the label -1 and is unknown.

    Example:
      >>> import jax, numpy as np
      >>> from mlf_kelm_jax import recognizer
      >>> jax.eval_shape(recognizer.judge, recognizer.load(), np.zeros((5, 48, 48, 3), np.uint8)).probabilities.shape
      (5, 43)
    """
    _check_image_shape(model, images)
    solve_status.raise_if_failed(model.classifier)
    return sharding.apply_row_wise(_ForwardPass.from_model(model), _strip_unused_fields(model), images)


def apply(model: Recognizer, images: jax.Array) -> jax.Array:
    """Returns the (b, classes) scores of `judge`."""
    return judge(model, images).scores


def recognize(model: Recognizer, images: np.ndarray) -> Verdicts:
    """Predicts labels, probabilities and unknown flags for any number of images, in batches on all devices.

    Args:
      model: the recogniser.
      images: (n, size, size, channels), uint8 or floats from 0 to 1, as `prepare` returns them.

    Raises:
      InputError: if `images` has another shape or range, or a score is not finite.

    Example:
      >>> from mlf_kelm_jax import recognizer
      >>> from mlf_kelm_jax.data import synthetic
      >>> model, image = recognizer.load(), synthetic.draw(synthetic.CLASS_NAMES.index("Give way"))
      >>> predictions = recognizer.recognize(model, recognizer.prepare(model, image))
      >>> model.class_names[predictions.labels[0]]
      'Give way'
    """
    images = np.asarray(images)
    _check_image_shape(model, images)
    contrast.check_range(images)
    solve_status.raise_if_failed(model.classifier)
    forward_pass, stripped_model = _ForwardPass.from_model(model), _strip_unused_fields(model)
    if len(images):
        predictions = batching.map_rows(forward_pass, stripped_model, images)
    else:
        output_specs = jax.eval_shape(forward_pass, stripped_model, np.zeros((1, *images.shape[1:]), np.uint8))
        predictions = jax.tree.map(lambda spec: np.empty((0, *spec.shape[1:]), spec.dtype), output_specs)
    validation.check_finite("The model's output", predictions.scores)
    return predictions._replace(labels=predictions.labels.astype(np.intp))


def scores(model: Recognizer, images: np.ndarray) -> np.ndarray:
    """Returns the (n, classes) scores of `recognize`."""
    return recognize(model, images).scores


def predict(model: Recognizer, images: np.ndarray) -> np.ndarray:
    """Returns the (n,) class indices of `recognize`."""
    return recognize(model, images).labels


def measure(model: Recognizer, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (n, classes) scores and the (n,) novelty of `recognize`."""
    predictions = recognize(model, images)
    return predictions.scores, predictions.novelty


def _check_image_shape(model: Recognizer, images: Any) -> None:
    if images.shape[1:] != model.image_format.shape:
        expected_shape = ", ".join(map(str, model.image_format.shape))
        raise InputError(
            f"This model takes images of shape (n, {expected_shape}), not {images.shape}. "
            "Convert them with recognizer.prepare."
        )


def _strip_unused_fields(model: Recognizer) -> Recognizer:
    """Drops the fields that `_ForwardPass` does not read, so that they cause no transfer and no recompilation."""
    network, variables = flax_adapters.split_module(model.network, model.variables)
    unused_fields: dict[str, Any] = dict.fromkeys(("memory", "class_metadata", "country", "negative_features"))
    return model._replace(network=network, variables=variables, class_names=(), **unused_fields)


@dataclasses.dataclass(frozen=True)
class _ForwardPass:
    """The traceable computation. Instances that compare equal share their compiled program.

    Attributes:
      needs_float64: the classifier's flag as a static value, so that only one precision's branch is compiled. It is
        None if the flag is traced.
    """

    needs_float64: bool | None

    @classmethod
    def from_model(cls, model: Recognizer) -> Self:
        state = model.classifier
        if dtypes.is_traced(state.status, state.needs_float64):
            return cls(None)
        return cls(bool(np.asarray(state.needs_float64)))

    def __call__(self, model: Recognizer, images: jax.Array) -> Verdicts:
        state = model.classifier
        if self.needs_float64 is not None:
            static_flags: dict[str, Any] = {"status": np.int32(kelm.Status.OK), "needs_float64": self.needs_float64}
            state = state._replace(**static_flags)

        images = contrast.to_unit_range(jnp.asarray(images))
        pooled_features = features.forward(model.network, model.variables, images).features
        return classify_features(model._replace(classifier=state), pooled_features, images)


def classify_features(model: Recognizer, pooled_features: jax.Array, images: jax.Array) -> Verdicts:
    """Computes the predictions from the CNN's (b, d) `pooled_features` of `images`, whose values are from 0 to 1."""
    state, calibration = model.classifier, model.calibration
    embeddings = features.embed(model.scaler, model.projection, pooled_features)
    class_scores = kelm.scores(state, embeddings)
    labels = targets.select_best_class(class_scores)
    novelty = _confidence.compute_novelty(class_scores, kelm.nearest(state, embeddings))
    if model.prototypes is not None:
        novelty = _prototypes.compute_novelty(model.prototypes, embeddings, class_scores, novelty)
    novelty = _confidence.add_non_sign_penalty(calibration, novelty, class_scores, images)
    if calibration is None:
        return Verdicts(labels, class_scores, novelty, None, None)

    probabilities = _confidence.compute_probabilities(calibration, class_scores, novelty)
    unknown = _confidence.is_unknown(calibration, class_scores, novelty) | (labels < 0)
    return Verdicts(labels, class_scores, novelty, probabilities, unknown)
