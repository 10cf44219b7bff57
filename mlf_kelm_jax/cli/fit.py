"""`mlf-kelm fit`. `own_signs` chooses the recipe and runs the fit."""

from pathlib import Path
from typing import Any

from mlf_kelm_jax import mending, own_signs, recognizer
from mlf_kelm_jax._io.output_paths import validate_output_path
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.cli import destinations, examples, fit_detector, output
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH


def run(
    on_error: folders.OnError,
    model: Path,
    overwrite: bool,
    base: Path | None,
    train: str | None,
    epochs: int | None,
    small: bool,
    seed: int,
    detector: Path | None,
    **source_flags: Any,
) -> None:
    """Fits and saves a model, and prints its classes, its validation metrics and any suspected label errors."""
    if epochs and not train:
        raise InputError("--epochs applies only with --train=finetune or --train=scratch.")
    validate_output_path(model, destinations.MODEL, replace=overwrite)
    finetune_detector = None
    if detector:
        data_dir = source_flags["data_dir"]
        finetune_detector = fit_detector.prepare_finetuning(detector, model, data_dir, overwrite=overwrite, seed=seed)

    base_model = recognizer.load(base or DEFAULT_MODEL_PATH)
    render_count = own_signs.TRAINING_RENDERS_PER_CLASS if train else None
    dataset = examples.TrainingDataFlags(**source_flags).read(
        base_model.image_format, on_error, seed, renders=render_count
    )
    split, class_names, synthetic, entries, catalogue = dataset
    templates = catalogue.drawings if catalogue else None
    if len(class_names) < 2 and finetune_detector:
        print(f"The data has one class, so only the detector is trained. {escape_controls(str(model))} is not written.")
        finetune_detector()
        return
    if len(class_names) < 2:
        raise InputError(f"A fit needs at least two classes, but the only class is {class_names[0]}.")
    print(output.format_class_table(class_names, split, synthetic), flush=True)

    recipe = own_signs.choose_recipe(base_model, split, synthetic=synthetic, train=train, small=small, seed=seed)
    fitted_model, best_trial = own_signs.fit(
        base_model, split, class_names, recipe, train=train, epochs=epochs, synthetic=synthetic, drawn=templates
    )
    destinations.save_model(dataset.attach_metadata(fitted_model), model, overwrite=overwrite)
    print(f"\nSaved {escape_controls(str(model))}: {len(class_names)} classes from {dataset}.")

    assert fitted_model.calibration is not None
    metrics = (
        f"{best_trial.accuracy:.2%} were classified correctly and "
        f"{fitted_model.calibration.false_alarms:.2%} were flagged unknown"
    )
    if own_signs.has_real_validation_images(split, synthetic):
        print(f"Of the held-out images, {metrics}.")
        label_issues = mending.doubts(fitted_model, split.groups)
        if len(label_issues.images):
            print(f"\n{output.format_label_issues(label_issues, entries, class_names, split.labels)}")
    else:
        print(f"Of the held-out {'synthetic' if synthetic.any() else 'augmented'} images, {metrics}.")
        print("Real photographs are harder. Use evaluate to measure the model on some.")

    if finetune_detector:
        finetune_detector()
