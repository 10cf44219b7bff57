"""Measures a saved recogniser on new hard examples, and how well its pretrained projection separates drawings."""

import numpy as np

from experiments.pretraining import catalogue, hard_examples
from experiments.reporting import markdown
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.fitting import _projection, _sampling

# No training run uses this seed: the second value of theirs is never 2.
EXAMPLE_SEED = (0, 2)
# No training run with a seed below 2**30 renders with this one.
_RENDER_SEED = 2**32 - 1
# The renders of each template that are averaged into its prototype, and those that are matched to the prototypes.
_PROTOTYPE_RENDER_COUNT, _QUERY_RENDER_COUNT = 4, 2


def measure_examples(model: recognizer.Recognizer, examples: hard_examples.Examples) -> str:
    """Returns a table of the percentages of correct and of wrong unflagged predictions, by kind.

    Each kind has a row for the examples of the model's classes, and one for the others, which should all be flagged.
    """
    predictions = recognizer.recognize(model, examples.images)
    is_accepted = np.logical_not(predictions.unknown)
    is_correct = predictions.labels == examples.labels
    is_known = examples.labels < len(model.class_names)
    rows = []
    for kind in hard_examples.KIND_WEIGHTS:
        for class_name, class_mask in ("known", is_known), ("none", ~is_known):
            if (mask := class_mask & (examples.kinds == kind)).any():
                outcomes = is_correct, is_correct & is_accepted, ~is_correct & is_accepted
                rows.append((kind, class_name, str(mask.sum()), *(f"{100 * row[mask].mean():.1f}" for row in outcomes)))
    return markdown.format_table(("Kind", "Class", "Images", "Correct", "And unflagged", "Wrong and unflagged"), rows)


def measure_separation(model: recognizer.Recognizer, templates: catalogue.Templates, count: int) -> float:
    """Returns the nearest-prototype accuracy on renders of up to `count` templates, in the transferable projection."""
    assert model.projection is not None
    indices = np.random.default_rng(0).permutation(len(templates.labels))[:count]
    render_indices = np.repeat(indices, _PROTOTYPE_RENDER_COUNT + _QUERY_RENDER_COUNT)
    images = catalogue.render_templates(templates, render_indices, model.image_format, _RENDER_SEED)
    embedding = model.scaler, _projection.select_transferable_columns(np.asarray(model.projection))
    features = _sampling.embed_images(model.network, model.variables, images, embedding)
    features = features.reshape(len(indices), -1, features.shape[1])
    prototypes, queries = features[:, :_PROTOTYPE_RENDER_COUNT].mean(1), features[:, _PROTOTYPE_RENDER_COUNT:]
    nearest = (np.square(prototypes).sum(1) - 2 * queries @ prototypes.T).argmin(2)
    labels = templates.labels[indices]
    return float(np.mean(labels[nearest] == labels[:, None]))
