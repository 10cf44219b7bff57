"""`mlf-kelm add`."""

from pathlib import Path
from typing import Any

import numpy as np

from mlf_kelm_jax import adding, recognizer
from mlf_kelm_jax._base import device
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.cli import destinations, examples
from mlf_kelm_jax.cli.output import format_count
from mlf_kelm_jax.data import _class_names, folders

# At most this many misclassified images are listed.
_MAX_LISTED_IMAGES = 10


def run(
    on_error: folders.OnError, model: Path | None, output: Path | None, overwrite: bool, seed: int, **source_flags: Any
) -> None:
    """Saves a copy of a model with images added, and prints its new classes and what became of the images."""
    old_model, output_path = destinations.load_source_model(model, output, "added", overwrite=overwrite)
    device.require_compiler_memory()
    dataset = examples.TrainingDataFlags(**source_flags).read(old_model.image_format, on_error, seed, model=old_model)
    image_class_names = [dataset.class_names[label] for label in dataset.split.labels]
    new_model = adding.add(old_model, dataset.split.images, image_class_names, synthetic=dataset.synthetic, seed=seed)
    destinations.save_model(dataset.attach_metadata(new_model), output_path, overwrite=overwrite)

    new_class_names = ", ".join(new_model.class_names[len(old_model.class_names) :]) or "none"
    print(escape_controls(f"Saved {output_path}, with {dataset} added. New classes: {new_class_names}."))
    if relabelled_count := adding.count_relabelled_images(old_model, new_model):
        print(f"The model had {relabelled_count} of the images under another name, and now uses the new one.")
    _print_misclassified_images(new_model, dataset, image_class_names)


def _print_misclassified_images(
    model: recognizer.Recognizer, dataset: examples.TrainingData, image_class_names: list[str]
) -> None:
    """Prints the added real images to which `model` gives another class, and the reason."""
    labels = recognizer.predict(model, dataset.split.images[~dataset.synthetic])
    _, expected_labels = _class_names.encode_names(image_class_names, known=model.class_names)
    indices = np.flatnonzero(labels != expected_labels[~dataset.synthetic])
    if not len(indices):
        return
    print(
        f"\nThe model still gives another name to {format_count(len(indices), 'added image')}. Its samples of that "
        "other class are too similar, and fitting the new name would misclassify them. If they are misnamed too, "
        "add their images under the right one, or merge the two classes with edit --rename."
    )
    for index in indices[:_MAX_LISTED_IMAGES]:
        added_name, predicted_name = image_class_names[index], model.class_names[labels[index]]
        print(escape_controls(f"{dataset.entries[index].path}: added as {added_name}, classified as {predicted_name}"))
