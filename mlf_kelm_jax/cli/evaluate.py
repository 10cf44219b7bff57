"""`mlf-kelm evaluate`."""

from pathlib import Path

from mlf_kelm_jax import recognizer, scenes
from mlf_kelm_jax._base import device
from mlf_kelm_jax._io import contact_sheet as contact_sheet_io
from mlf_kelm_jax._io import output_paths
from mlf_kelm_jax._io.filesystem import OnError
from mlf_kelm_jax.cli import output
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.evaluation import _dataset
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH


def run(
    on_error: OnError,
    data_dir: Path,
    class_names: Path | None,
    model: Path | None,
    format: str,
    contact_sheet: Path | None,
    detector: Path | None,
    no_detector: bool,
) -> None:
    """Prints the metrics of `model` on `data_dir`. The parameters after `on_error` are the command's flags."""
    loaded_model = recognizer.load(model or DEFAULT_MODEL_PATH)
    loaded_detector = scenes.detector.load(detector) if detector else None
    device.require_compiler_memory()
    if contact_sheet:
        output_paths.validate_output_path(contact_sheet, contact_sheet_io.OUTPUT_KIND)

    evaluation = _dataset.evaluate_dataset(
        loaded_model,
        data_dir,
        on_error,
        class_names_path=class_names,
        detector=loaded_detector,
        use_default_detector=not no_detector,
    )
    records = _format_records(evaluation.samples, loaded_model) if evaluation.samples else []
    result = (evaluation.classification_metrics or {"accuracy": None}) | {
        "mistakes": [record for record in records if record["label"] != record["true_label"]],
        "detection": evaluation.detection_metrics,
    }
    if format == "json":
        output.set_stdout_to_utf8()
        print(output.format_json(result))
    else:
        print(output.format_evaluation(result))
    if contact_sheet:
        if not evaluation.samples:
            raise InputError("--contact_sheet shows classified signs, but only detection was measured.")
        contact_sheet_io.save_predictions(list(zip(evaluation.samples.images, records, strict=False)), contact_sheet)


def _format_records(samples: _dataset.ClassifiedSamples, model: recognizer.Recognizer) -> list[output.Row]:
    """Returns the output records of `predict`, with each sample's annotation and true class after its path."""
    records = output.make_prediction_rows([entry.path for entry in samples.entries], samples.predictions, model, 1)
    return [
        {
            "path": record["path"],
            "source": entry.box.origin if entry.box else None,
            "true_label": true_label,
            "true_name": model.class_names[true_label],
        }
        | record
        for entry, true_label, record in zip(samples.entries, samples.true_labels.tolist(), records, strict=True)
    ]
