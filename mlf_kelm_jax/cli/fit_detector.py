"""`mlf-kelm fit --detector`: fine-tunes the pretrained detector on the boxes of --data_dir."""

from collections.abc import Callable
from pathlib import Path

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.output_paths import validate_output_path
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.cli import destinations
from mlf_kelm_jax.data import _annotations, folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import detector
from mlf_kelm_jax.scenes._training import finetune


def prepare_finetuning(
    detector_path: Path, model_path: Path, data_dir: Path | None, *, overwrite: bool, seed: int
) -> Callable[[], None]:
    """Validates the flags and the data before any training, and returns the function that trains and saves."""
    if detector_path.resolve() == model_path.resolve():
        raise InputError(f"--model and --detector both name {detector_path}. Name two files.")
    validate_output_path(detector_path, destinations.DETECTOR, replace=overwrite)
    # The model's fit reads the same files and reports their errors, so they are ignored here.
    listing = (
        folders.read_listing(data_dir, filesystem.ignore_error, class_names=False, unnamed=True) if data_dir else None
    )
    if listing is None or not _annotations.has_boxes(listing.entries):
        raise InputError("--detector learns from photographs with boxes, which --data_dir must name.")

    def finetune_and_save() -> None:
        finetuned_detector, images = finetune.finetune_on_listing(
            detector.load(), listing, epochs=finetune.EPOCHS, seed=seed, on_error=filesystem.ignore_error
        )
        destinations.save_model(finetuned_detector, detector_path, overwrite=overwrite)
        sign_count = sum(len(image.boxes) for image in images)
        saved_path = escape_controls(str(detector_path))
        print(f"\nSaved {saved_path}: a detector from {sign_count:,} signs in {len(images):,} scenes.")
        print("Give it to detect as --detector. Use evaluate on other scenes to compare it with the pretrained one.")

    return finetune_and_save
