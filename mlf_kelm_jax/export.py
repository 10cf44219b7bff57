"""Exports the recogniser and the detector as ONNX files, which run without JAX. It needs the `onnx` extra."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlf_kelm_jax import recognizer
from mlf_kelm_jax._base import device
from mlf_kelm_jax._io import atomic, output_paths
from mlf_kelm_jax._io import images as image_io
from mlf_kelm_jax._onnx import PRODUCER
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.data._boxes import MARGIN
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError
from mlf_kelm_jax.recognizer import Recognizer, _confidence
from mlf_kelm_jax.scenes import detector as detectors
from mlf_kelm_jax.scenes.detector import Detector
from mlf_kelm_jax.values import _network as reader_network
from mlf_kelm_jax.values import _reader
from mlf_kelm_jax.values._inference import get_number_metadata

__all__ = ["save", "to_onnx"]

Outputs = Mapping[str, Any]

# The largest error of an exported output, relative to the larger of 1 and its magnitude. The solvers have this bound.
_TOLERANCE = 0.005
# The same for box coordinates. It is tighter because their magnitude is the image's size in pixels.
_BOX_TOLERANCE = 0.0005
# A Protocol Buffers message is limited to 2 GiB, of which this reserves 16 MiB for the nodes.
_MAX_WEIGHT_BYTES = 2**31 - 2**24
# The peak memory per byte of weights: copies in the graph, the model, its bytes and ONNX Runtime, which may upcast.
_MEMORY_PER_WEIGHT_BYTE = 6
# The synthetic signs on which an export is verified, in addition to one noise image and one blank image.
_VERIFICATION_SIGN_COUNT = 14
# An ONNX file or its JSON file names its producer within this many bytes of its start.
_ONNX_HEADER_BYTES = 64


class _Reader(NamedTuple):
    """The variables of the network that reads numbers."""

    variables: Any


type _Model = Recognizer | Detector | _Reader


class ExportedFile(NamedTuple):
    """A file that `save_with_detector` wrote. `model_kind` is "recogniser", "detector" or "reader"."""

    model_kind: str
    path: Path
    byte_count: int


def save(model: Recognizer | Detector, path: str | Path, *, replace: bool = True) -> None:
    """Writes `to_onnx(model)` to `path`, and its metadata, such as the class names, to `path` plus ".json".

    Raises:
      FileExistsError: if either file exists and `replace` is false.
    """
    for output_path in Path(path), _get_metadata_path(Path(path)):
        output_paths.validate_output_path(output_path, replace=replace)
    for output_path, content in _make_files(model, Path(path)).items():
        with atomic.atomic_write(output_path, replace=replace) as file:
            file.write(content)


def save_with_detector(
    model: Recognizer, detector: Detector | None, path: Path, *, overwrite: bool
) -> list[ExportedFile]:
    """Writes `model` to `path`, NAME.onnx, and `detector`, unless it is None, to NAME-detector.onnx, as `save` does.

    If a class of `model` shows a number, the reader of numbers is written to NAME-reader.onnx.
    No file is written unless both exports pass verification. `overwrite` permits replacing earlier exports only.
    """
    exports: list[tuple[str, _Model, Path]] = [("recogniser", model, path)]
    onnx_kind = output_paths.OutputKind("model export", _is_export_file, suffix=".onnx")
    output_paths.validate_output_path(path, onnx_kind, replace=overwrite)  # The other names derive from this one.
    if detector is not None:
        exports.append(("detector", detector, path.with_stem(f"{path.stem}-detector")))
    if _list_numbered_classes(model):
        exports.append(("reader", _Reader(_reader.load_reader()), path.with_stem(f"{path.stem}-reader")))
    file_exists = {}
    for _, _, onnx_path in exports:
        for suffix, output_path in (".onnx", onnx_path), (".json", _get_metadata_path(onnx_path)):
            output_kind = onnx_kind._replace(suffix=suffix)
            file_exists[output_path] = output_paths.validate_output_path(output_path, output_kind, replace=overwrite)

    contents: dict[Path, bytes] = {}
    for _, source, onnx_path in exports:
        contents |= _make_files(source, onnx_path)
    for output_path, content in contents.items():
        with atomic.atomic_write(output_path, replace=file_exists[output_path]) as file:
            file.write(content)
    return [ExportedFile(kind, output_path, len(contents[output_path])) for kind, _, output_path in exports]


def _make_files(model: _Model, path: Path) -> dict[Path, bytes]:
    """Returns the ONNX file, and a JSON file for runtimes that cannot read its metadata, such as JavaScript's."""
    model_bytes = _export_reader(model) if isinstance(model, _Reader) else to_onnx(model)
    metadata_json = json.dumps({"producer": PRODUCER, **_make_metadata(model)}, indent=2) + "\n"
    return {path: model_bytes, _get_metadata_path(path): metadata_json.encode()}


def _get_metadata_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _make_metadata(model: _Model) -> dict[str, Any]:
    if isinstance(model, _Reader):
        return {"alphabet": reader_network.ALPHABET, "min_confidence": _reader.MIN_CONFIDENCE}
    if isinstance(model, Detector):
        return {"multiple": detectors.SIZE_MULTIPLE, "sign_sizes": [detectors.MIN_SIGN_SIZE, detectors.MAX_SIGN_SIZE]}
    # A model with `crop` was trained on boxes without a margin.
    metadata = {"class_names": list(model.class_names), "margin": 0 if model.image_format.crop else MARGIN}
    numbered_classes = _list_numbered_classes(model)
    return metadata | {"numbered_classes": numbered_classes} if numbered_classes else metadata


def _list_numbered_classes(model: Recognizer) -> list[dict[str, Any]]:
    metadata = (get_number_metadata(model, label) for label in range(len(model.class_names)))
    return [
        {"label": label, "value": class_metadata.value, "value_group": class_metadata.value_group}
        for label, class_metadata in enumerate(metadata)
        if class_metadata.shows_number
    ]


def _is_export_file(path: Path) -> bool:
    with path.open("rb") as file:
        return PRODUCER.encode() in file.read(_ONNX_HEADER_BYTES)


def to_onnx(model: Recognizer | Detector) -> bytes:
    """Returns a model as a serialised ONNX file, after verifying in ONNX Runtime that it matches the library.

    The input is `images`, as uint8. A recogniser's outputs are the fields of `recognizer.Verdicts`, and a detector's
    are the `scores` and the `boxes` of `scenes.detector.apply`.

    Raises:
      InputError: if the `onnx` extra is missing, or a custom module uses an operation that has no translation.
      SolveError: if ONNX Runtime's outputs differ from the library's.
      TooLargeError: if the weights exceed ONNX's limit of 2 GiB, or the available memory.
    """
    if isinstance(model, Detector):
        return _export_detector(model)
    if isinstance(model, Recognizer):
        return _export_recognizer(model._replace(memory=None, negative_features=None))
    raise InputError(f"model must be a Recognizer or a Detector, not {type(model).__name__}.")


def _export_recognizer(model: Recognizer) -> bytes:
    def compute_outputs(images: jax.Array) -> Outputs:
        batch_size = images.shape[0]
        if model.classifier.needs_float64:
            # The exact distances index a row of the batch, so an empty batch needs a padding row.
            images = jnp.pad(images, [(0, 1), (0, 0), (0, 0), (0, 0)])
        predictions = recognizer.judge(model, images)._asdict()
        return {name: values[:batch_size] for name, values in predictions.items() if values is not None}

    input_shape = (*jax.export.symbolic_shape("n"), *model.image_format.shape)
    model_bytes, run_model = _translate_model(model, compute_outputs, input_shape, "recogniser")

    images = _make_verification_images(model.image_format)
    # An accelerator's default matrix product is less precise than ONNX Runtime's on a CPU.
    with jax.default_matmul_precision("highest"):
        expected = recognizer.recognize(model, images)._asdict()
    for batch_size in len(images), 1:
        expected_batch = {name: values[:batch_size] for name, values in expected.items() if values is not None}
        _verify_predictions(model, run_model(images[:batch_size]), expected_batch)
    return model_bytes


def _verify_predictions(model: Recognizer, actual: Outputs, expected: Outputs) -> None:
    """Compares all outputs of a recogniser. It skips inputs so near a threshold that rounding could flip them."""
    scores, calibration = expected["scores"], model.calibration
    score_error = _verify_output("scores", actual["scores"], scores)
    # Either label of a near tie is correct, so labels are compared through their scores.
    label_scores = scores[np.arange(len(scores)), actual["labels"]]
    _verify_output("labels", label_scores, scores.max(1), 2 * _TOLERANCE)

    is_stable = np.ones(len(scores), bool)
    if calibration is not None and calibration.floor is not None:
        is_stable = np.abs(scores.sum(1) - calibration.floor) > _TOLERANCE
    novelty_error = _verify_output("novelty", actual["novelty"][is_stable], expected["novelty"][is_stable])
    if calibration is None:
        return

    is_stable &= np.abs(expected["novelty"] - calibration.threshold) > 2 * novelty_error
    # The softmax amplifies an error in the scores by up to 1 / temperature.
    tolerance = _TOLERANCE + score_error / float(calibration.temperature)
    if calibration.min_confidence is not None:
        confidences = np.asarray(_confidence.compute_softmax(calibration, scores)).max(1)
        is_stable &= np.abs(confidences - calibration.min_confidence) > tolerance
    _verify_output("unknown", actual["unknown"][is_stable], expected["unknown"][is_stable])
    _verify_output("probabilities", actual["probabilities"][is_stable], expected["probabilities"][is_stable], tolerance)


def _export_detector(detector: Detector) -> bytes:
    def compute_outputs(images: jax.Array) -> Outputs:
        scores, boxes = detectors.apply(detector, images)
        return {"scores": scores, "boxes": boxes}

    multiple = detectors.SIZE_MULTIPLE
    input_shape = jax.export.symbolic_shape(f"n, {multiple}*rows, {multiple}*columns, 3")
    model_bytes, run_model = _translate_model(detector, compute_outputs, input_shape, "detector")

    # Two scenes, each a grid of 2 × 4 verification images.
    cell_size = 3 * multiple
    cells = _make_verification_images(ImageFormat(cell_size, colour=True)).reshape(2, 2, 4, cell_size, cell_size, 3)
    images = cells.swapaxes(2, 3).reshape(2, 2 * cell_size, 4 * cell_size, 3)
    with jax.default_matmul_precision("highest"):
        expected_scores, expected_boxes = jax.jit(detectors.apply)(detector, images)
    actual = run_model(images)
    _verify_output("scores", actual["scores"], expected_scores)
    _verify_output("boxes", actual["boxes"], expected_boxes, _BOX_TOLERANCE)
    return model_bytes


def _export_reader(reader: _Reader) -> bytes:
    def compute_outputs(images: jax.Array) -> Outputs:
        return {"probabilities": _reader.read_batch(reader.variables, images)[0]}

    image_format = ImageFormat(reader_network.IMAGE_SIZE, colour=False)
    input_shape = (*jax.export.symbolic_shape("n"), *image_format.shape)
    model_bytes, run_model = _translate_model(reader, compute_outputs, input_shape, "reader")
    images = _make_verification_images(image_format)
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(compute_outputs)(images)
    _verify_output("probabilities", run_model(images)["probabilities"], expected["probabilities"])
    return model_bytes


def _translate_model(
    model: _Model,
    compute_outputs: Callable[[jax.Array], Outputs],
    input_shape: Sequence[Any],
    graph_name: str,
) -> tuple[bytes, Callable[[np.ndarray], Outputs]]:
    """Returns the ONNX file of `compute_outputs`, with its metadata as JSON, and a function that runs it."""
    try:
        from mlf_kelm_jax._onnx import runtime, translation
    except ModuleNotFoundError as error:
        raise InputError(
            'Exporting needs the onnx extra. In the project\'s directory, run: python -m pip install ".[onnx]"'
        ) from error

    weight_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(model))
    advice = "Fit it on fewer images."
    if weight_bytes > _MAX_WEIGHT_BYTES:
        raise TooLargeError(
            f"The model has {weight_bytes / 2**30:.1f} GiB of weights, and an ONNX file is limited to 2 GiB. {advice}"
        )
    device.require_memory(_MEMORY_PER_WEIGHT_BYTE * weight_bytes, "Exporting the model", advice)

    input_spec = jax.ShapeDtypeStruct(input_shape, np.uint8)
    json_metadata = {name: json.dumps(value) for name, value in _make_metadata(model).items()}
    model_bytes = translation.translate_function(compute_outputs, "images", input_spec, graph_name, json_metadata)
    return model_bytes, runtime.load_model(model_bytes)


def _make_verification_images(image_format: ImageFormat) -> np.ndarray:
    """Returns 16 images: the synthetic signs, a noise image and a blank image."""
    rng = np.random.default_rng(0)
    frames = (next(synthetic.generate_track(label, rng))[0] for label in range(_VERIFICATION_SIGN_COUNT))
    signs = [image_io.resize_to_format(frame, image_format) for frame in frames]
    return np.array([*signs, rng.integers(256, size=image_format.shape), np.zeros(image_format.shape)], np.uint8)


def _verify_output(name: str, actual: np.ndarray, expected: Any, tolerance: float = _TOLERANCE) -> float:
    """Returns the largest absolute error, or raises `SolveError` if it exceeds `tolerance` × max(1, |expected|)."""
    expected = np.asarray(expected, float)
    max_error = float(np.abs(actual - expected).max(initial=0))
    max_allowed_error = tolerance * np.abs(expected).max(initial=1)
    if not max_error <= max_allowed_error:
        raise SolveError(
            f"ONNX Runtime's {name} differ from the library's by {max_error:.2g}, over the tolerance of "
            f"{max_allowed_error:.2g}, so nothing is exported."
        )
    return max_error
