"""The workload of each stage, which calls the package's public functions or a peer's."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from PIL import Image

from experiments import launch, suite
from experiments.bench import inputs, peers, reference, synthetic_data, verification
from experiments.bench.cases import PACKAGE, Case
from mlf_kelm_jax import cnn, elm, features, kelm, nystrom, pooling, recognizer, scenes, selection, training
from mlf_kelm_jax._base import device
from mlf_kelm_jax.data import folders, gtsrb
from mlf_kelm_jax.data.dataset import ImageFormat

# Centres of the streaming fit, unless it has fewer rows.
_NYSTROM_CENTRE_COUNT = 2000
# Hidden nodes of the ELM, unless it has fewer rows.
_ELM_HIDDEN_COUNT = 8000
# The grid search is validated on every this-many-th training row.
_VALIDATION_STRIDE = 10
# The height and width of a YOLO network's input are multiples of this.
_YOLO_STRIDE = 32
_RECIPE_FLAGS = ("--flagfile=quick.flags",)


class Workload(NamedTuple):
    """The work that a case times.

    Attributes:
      run: does the work once, and returns its result.
      metadata: fields of the case's row: "d", the "items" that one run processes, and the "flops" of a direct method.
      evaluate: returns further fields, such as "error" or "note", from the result of `run`. It is not timed.
      repeatable: whether `run` may be called again for a warm time.
    """

    run: Callable[[], Any]
    metadata: dict[str, Any]
    evaluate: Callable[[Any], dict[str, Any]] | None = None
    repeatable: bool = True


def make_workload(case: Case) -> Workload:
    """Loads the inputs of `case`, and returns its workload."""
    return _WORKLOAD_FACTORIES[case["stage"]](case)


def _make_decoding_workload(case: Case) -> Workload:
    """Decodes n of GTSRB's PPM files, or synthetic ones, to a colour array."""
    image_format = ImageFormat(colour=True)
    directory = tempfile.TemporaryDirectory()  # The workload's closure keeps it alive.
    if case["data_dir"]:
        with gtsrb.open_entries(Path(case["data_dir"])) as (_, test_records):
            for index, record in enumerate(test_records[: case["n"]]):
                Path(directory.name, f"{index}{Path(record.file.path).suffix}").write_bytes(record.file.read())
    else:
        for index, image in enumerate(inputs.sample_images(case, image_format, case["n"])[0]):
            Image.fromarray(image).save(Path(directory.name, f"{index}.ppm"))
    file_count = len(list(folders.find([directory.name])))
    return Workload(lambda: list(folders.stream(folders.find([directory.name]), image_format)), {"items": file_count})


def _make_training_workload(case: Case) -> Workload:
    """Trains the paper's CNN for one epoch with AdamW, in batches of n."""
    images, labels = inputs.sample_images(case, ImageFormat(), case["images"])
    # The backward pass costs twice the forward pass.
    metadata = {"items": len(labels), "flops": 3 * len(labels) * _count_convolution_flops()}
    if case["method"] != PACKAGE:
        return Workload(peers.import_torch_networks().make_training_epoch(images, labels, case["n"]), metadata)
    settings = training.Settings(epochs=1, batch_size=case["n"])
    return Workload(lambda: training.train(cnn.PaperCNN(), images, labels, settings).variables, metadata)


def _make_features_workload(case: Case) -> Workload:
    """Runs the paper's CNN and the pooling on n images."""
    images, _ = inputs.sample_images(case, ImageFormat(), case["n"])
    metadata = {"items": len(images), "flops": len(images) * _count_convolution_flops()}
    if case["method"] != PACKAGE:
        return Workload(peers.import_torch_networks().make_feature_extraction(images), metadata)
    network = cnn.PaperCNN()
    variables = jax.jit(network.init)(jax.random.key(0), images[:1])
    return Workload(lambda: features.extract(network, variables, images), metadata)


def _make_pooling_workload(case: Case) -> Workload:
    """Pools n random feature maps with the shape of the paper's P2."""
    feature_maps = np.random.default_rng(0).random((case["n"], 21, 21, 100), np.float32)
    metadata = {"items": len(feature_maps)}
    if case["method"] != PACKAGE:
        return Workload(peers.import_torch_networks().make_pooling(feature_maps), metadata)
    device_maps = jax.device_put(feature_maps)
    return Workload(lambda: pooling.multi_scale_pool(device_maps), metadata)


def _make_fit_workload(case: Case) -> Workload:
    """Fits the exact kernel ELM. The flops are those of half the kernel matrix and its Cholesky factorisation."""
    if case["method"] == PACKAGE:
        solver = peers.Solver(functools.partial(_fit_kelm, case), kelm.scores)
    else:
        solver = peers.SOLVER_FACTORIES[case["method"]]()
    problem = inputs.load_problem(case)
    train_features = problem.features
    if case.get("device_inputs"):
        train_features = jax.block_until_ready(jax.device_put(train_features))

    def evaluate(state: Any) -> dict[str, Any]:
        expected = verification.load_float64_scores(case, problem)
        fields = verification.compute_error(solver.score(state, problem.queries), expected)
        return fields | ({"note": _describe_solve(state)} if case["method"] == PACKAGE else {})

    n, d = train_features.shape
    metadata = {"d": d, "flops": n * n * d + n**3 / 3}
    return Workload(lambda: solver.fit(train_features, problem.targets, case["gamma"], case["c"]), metadata, evaluate)


def _fit_kelm(case: Case, train_features: Any, targets: np.ndarray, gamma: float, c: float) -> kelm.State:
    fit = functools.partial(kelm.fit, train_features, targets, gamma=gamma, c=c, solver=case.get("solver", "auto"))
    if case.get("bfloat16", True):
        return fit()
    profile = device.get_profile()._replace(has_bfloat16=False)
    with mock.patch.object(device, "get_profile", lambda: profile):
        return fit()


def _describe_solve(state: kelm.State) -> str:
    record = state.record
    return f"{record.method} in {record.precision}" + (f", {int(record.steps)} steps" if record.steps else "")


def _make_selection_workload(case: Case) -> Workload:
    """Searches the default grid of γ and C."""
    train_features, targets, _ = inputs.load_problem(case)
    queries, query_targets = train_features[::_VALIDATION_STRIDE], targets[::_VALIDATION_STRIDE]

    def evaluate(trials: list[selection.Trial]) -> dict[str, Any]:
        """Compares the root mean squared validation errors at the grid's corners, which bound the conditioning."""
        gammas = min(selection.GAMMAS), max(selection.GAMMAS)
        cs = min(selection.CS), max(selection.CS)
        actual, expected = [], []
        for trial in trials:
            if trial.gamma in gammas and trial.c in cs:
                scores = reference.compute_kelm_scores(train_features, targets, queries, trial.gamma, trial.c)
                actual.append(trial.squared_error)
                expected.append(np.square(scores - query_targets).sum(1).mean())
        return verification.compute_error(np.sqrt(actual), np.sqrt(expected))

    return Workload(
        lambda: selection.search(train_features, targets, queries, query_targets),
        {"d": train_features.shape[1]},
        evaluate if case.get("verify") else None,
    )


def _make_streaming_workload(case: Case) -> Workload:
    """Fits the Nyström kernel ELM on a stream of n rows."""
    problem = inputs.load_problem(case)
    n, gamma, c = case["n"], case["gamma"], case["c"]
    stride = max(len(problem.features) // _NYSTROM_CENTRE_COUNT, 1)
    centres = problem.features[::stride][:_NYSTROM_CENTRE_COUNT]

    def evaluate(state: kelm.State) -> dict[str, Any]:
        fields = {"note": f"{len(centres):,} centres, {_describe_solve(state)}"}
        if not case.get("verify"):
            return fields
        batches = inputs.iterate_batches(problem, n)
        expected = reference.compute_nystrom_scores(batches, centres, problem.queries, gamma, c)
        return fields | verification.compute_error(kelm.scores(state, problem.queries), expected)

    centre_count, d = centres.shape
    return Workload(
        lambda: nystrom.fit(inputs.iterate_batches(problem, n), centres=centres, gamma=gamma, c=c),
        {"d": d, "items": n, "flops": n * centre_count * (2 * d + centre_count)},
        evaluate,
    )


def _make_elm_workload(case: Case) -> Workload:
    """Fits the ELM with random hidden nodes."""
    problem = inputs.load_problem(case)
    n, d = problem.features.shape
    hidden_count = min(_ELM_HIDDEN_COUNT, n)

    def evaluate(state: elm.State) -> dict[str, Any]:
        mean, weights, bias = map(np.asarray, (state.mean, state.weights, state.bias))
        batches = inputs.iterate_batches(problem, n)
        expected = reference.compute_elm_scores(batches, mean, weights, bias, problem.queries, case["c"])
        return verification.compute_error(elm.scores(state, problem.queries), expected)

    return Workload(
        lambda: elm.fit(problem.features, problem.targets, key=jax.random.key(0), c=case["c"], hidden=hidden_count),
        {"d": d, "flops": n * hidden_count * (2 * d + hidden_count), "note": f"{hidden_count:,} hidden nodes"},
        evaluate if case.get("verify") else None,
    )


def _make_prediction_workload(case: Case) -> Workload:
    """Computes labels, confidences and unknown flags from n decoded images."""
    model = recognizer.load(case["model"])
    images, _ = inputs.sample_images(case, model.image_format, case["n"])
    return Workload(lambda: recognizer.recognize(model, images), {"items": len(images), "d": len(model.scaler.mean)})


def _make_scenes_workload(case: Case) -> Workload:
    """Detects and classifies the signs in n decoded scenes, one at a time. The peer runs only its network."""
    images = inputs.load_scenes(case)
    metadata = {"items": len(images), "scenes": "GTSDB" if case["gtsdb_dir"] else "synthetic"}
    if case["method"] == PACKAGE:
        model = recognizer.load(case["model"])
        return Workload(
            lambda: [scenes.find(model, image) for image in images],
            metadata,
            lambda detections: {"note": f"{sum(len(signs.boxes) for signs in detections)} signs"},
        )
    run_network, input_shape = peers.load_onnx_network(case["yolo"])
    padded = np.pad(images[0], [(0, -size % _YOLO_STRIDE) for size in images[0].shape[:2]] + [(0, 0)])
    batch = np.ascontiguousarray(padded.transpose(2, 0, 1)[None] / np.float32(255))
    for expected_size, actual_size in zip(input_shape, batch.shape, strict=True):
        if isinstance(expected_size, int) and expected_size != actual_size:
            raise SystemExit(f"the input of --yolo has shape {input_shape}, not {list(batch.shape)}")
    return Workload(lambda: [run_network(batch) for _ in images], metadata)


def _make_recipe_workload(case: Case) -> Workload:
    """Runs `experiments.gtsrb` with quick.flags on n synthetic training images, from image files to the report."""
    directory = tempfile.TemporaryDirectory()  # The workload's closure keeps it alive.
    synthetic_data.write_image_dataset(Path(directory.name, "data_dir"), case["n"])

    def run_recipe() -> dict[str, Any]:
        paths = [f"--{name}={Path(directory.name, name)}" for name in ("data_dir", "workdir", "cache_dir")]
        suite.run_suite(launch.start_run(launch.define_run_flags().parse([*_RECIPE_FLAGS, *paths])))
        return json.loads(Path(directory.name, "workdir", "results.json").read_bytes())

    def evaluate(results: dict[str, Any]) -> dict[str, Any]:
        stage_times = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in results["seconds"].items())
        return {"note": f"quick.flags, {results['test_accuracy']:.1%} correct on synthetic signs: {stage_times}"}

    return Workload(run_recipe, {}, evaluate, repeatable=False)


def _count_convolution_flops() -> int:
    """Returns the flops of the paper's convolutions on one image, computed directly."""
    network = cnn.PaperCNN()
    size, _, input_channels = ImageFormat().shape
    flops = 0
    for output_channels, kernel_size in zip(network.widths, network.kernel_sizes, strict=True):
        output_size = size - kernel_size + 1
        flops += 2 * output_size**2 * kernel_size**2 * input_channels * output_channels
        size, input_channels = output_size // 2, output_channels
    return flops


_WORKLOAD_FACTORIES: dict[str, Callable[[Case], Workload]] = {
    "decoding": _make_decoding_workload,
    "training": _make_training_workload,
    "features": _make_features_workload,
    "pooling": _make_pooling_workload,
    "fit": _make_fit_workload,
    "selection": _make_selection_workload,
    "streaming": _make_streaming_workload,
    "elm": _make_elm_workload,
    "prediction": _make_prediction_workload,
    "scenes": _make_scenes_workload,
    "recipe": _make_recipe_workload,
}
