"""Expands the benchmark's flags into cases.

A case is the JSON object that a worker process receives. It has a "stage", a "method", a size "n", a "model" path and
the flags that determine its inputs. "synthetic_columns" selects synthetic features in place of the model's. The
optional "solver", "device_inputs" and "bfloat16" select a variant of this package's exact fit.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mlf_kelm_jax._solvers import dispatch
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer._model import DEFAULT_MODEL_PATH

Case = dict[str, Any]
Options = dict[str, Any]

STAGES = (
    "decoding",
    "training",
    "features",
    "pooling",
    "fit",
    "selection",
    "streaming",
    "elm",
    "prediction",
    "scenes",
    "recipe",
)
# The stages that --verify compares with the same code on the CPU. The solvers are compared with float64.
CPU_VERIFIED_STAGES = ("training", "features", "prediction", "scenes")

PACKAGE = "mlf-kelm-jax"
PEERS = ("scikit-learn", "himalaya", "jnp.linalg.solve", "PyTorch")
# This peer runs only if --yolo is set.
SCENE_PEER = "YOLO11n"
METHODS = (PACKAGE, *PEERS, SCENE_PEER)

# Scenes in one call of the scenes stage.
_SCENE_COUNT = 20
# Without --selection_rows, the sizes of --rows in this range are also sizes of the grid search.
_DEFAULT_SELECTION_ROWS = range(1000, 12_001)
_COUNT_PATTERN = re.compile(r"[1-9]\d*")
_SIZE_PATTERN = re.compile(r"(?P<rows>[1-9]\d*)(?:x(?P<columns>[1-9]\d*)|@(?P<model>[1-9]\d*))?")


def plan_case_groups(options: Options) -> list[list[Case]]:
    """Returns the cases for `options`, grouped by input. A group has this package's cases first, then the peers'."""
    for name, choices in ("stages", STAGES), ("peers", PEERS), ("solvers", dispatch.SOLVER_NAMES):
        if unknown := set(options[name]) - set(choices):
            raise InputError(f"--{name} takes {', '.join(choices)}, not {', '.join(sorted(unknown))}.")
    if not options["solvers"]:
        raise InputError("--solvers needs at least one value.")

    model_paths = [str(Path(path).expanduser()) for path in options["models"] or [DEFAULT_MODEL_PATH]]
    common = {name: options[name] for name in ("workdir", "data_dir", "cache_dir", "gamma", "c")}
    common["model"] = model_paths[0]
    if options["verify"]:
        common["verify"] = True
    return [
        [common | {"stage": stage} | size | method for method in _list_methods(stage, options)]
        for stage in STAGES
        if stage in options["stages"]
        for size in _list_sizes(stage, options, model_paths)
    ]


def get_input_key(case: Case) -> tuple[int, str, int, int]:
    """Returns a sortable key that is equal for the cases that do the same work by different methods."""
    return STAGES.index(case["stage"]), case["model"], case["n"], case.get("synthetic_columns", 0)


def get_sort_key(case: Case) -> tuple[Any, ...]:
    """Returns a key that sorts each case next to its peers."""
    return *get_input_key(case), METHODS.index(case["method"])


def describe_variant(case: Case) -> str:
    """Returns how `case` differs from the default exact fit, or an empty string."""
    differences = []
    if "solver" in case:
        differences.append(f"solver {case['solver']}")
    if case.get("device_inputs"):
        differences.append("device inputs")
    if not case.get("bfloat16", True):
        differences.append("no bfloat16")
    return ", ".join(differences)


def describe_data(case: Case) -> str:
    """Returns the name of the data that `case` runs on."""
    if "synthetic_columns" in case or case["stage"] == "pooling":
        return "synthetic features"
    if case["stage"] == "scenes":
        return "GTSDB" if case["gtsdb_dir"] else "a synthetic street"
    return "GTSRB" if case["data_dir"] and case["stage"] != "recipe" else "synthetic signs"


def _list_methods(stage: str, options: Options) -> list[Case]:
    """Returns the fields that select each method of `stage`."""
    variants: list[Case] = [{}]
    peers: Sequence[str] = ()
    if stage == "fit":
        variants = [{} if solver == "auto" else {"solver": solver} for solver in options["solvers"]]
        if options["device_inputs"]:
            variants.insert(1, variants[0] | {"device_inputs": True})
        if not options["bfloat16"]:
            variants = [variant | {"bfloat16": False} for variant in variants]
        peers = options["peers"]
    elif stage in ("training", "features", "pooling") and "PyTorch" in options["peers"]:
        peers = ["PyTorch"]
    elif stage == "scenes" and options["yolo"]:
        peers = [SCENE_PEER]
    return [{"method": PACKAGE} | variant for variant in variants] + [{"method": peer} for peer in peers]


def _list_sizes(stage: str, options: Options, model_paths: list[str]) -> list[Case]:
    """Returns the fields that select each input of `stage`."""
    match stage:
        case "decoding":
            return [{"n": 200}, {"n": 5000}]
        case "training":
            return [size | {"images": options["training_images"]} for size in _parse_counts("batch_sizes", options)]
        case "features":
            return _parse_counts("feature_images", options)
        case "pooling":
            return [{"n": 1}, {"n": 1024}]
        case "fit":
            return list(_parse_sizes("rows", options, model_paths))
        case "selection" if options["selection_rows"] is None:
            return [size for size in _parse_sizes("rows", options, model_paths) if size["n"] in _DEFAULT_SELECTION_ROWS]
        case "selection":
            return list(_parse_sizes("selection_rows", options, model_paths))
        case "streaming":
            return list(_parse_sizes("stream_rows", options, model_paths[:1]))
        case "elm":
            return list(_parse_sizes("elm_rows", options, model_paths))
        case "prediction":
            return [{"model": path, "n": count} for path in model_paths for count in (1, 2048)]
        case "scenes":
            paths = {name: options[name] and str(Path(options[name]).expanduser()) for name in ("gtsdb_dir", "yolo")}
            return [{"n": _SCENE_COUNT} | paths]
        case _:
            return _parse_counts("recipe_images", options)


def _parse_counts(flag_name: str, options: Options) -> list[Case]:
    for text in options[flag_name]:
        if not _COUNT_PATTERN.fullmatch(text):
            raise InputError(f"--{flag_name} takes positive integers separated by commas, not {text!r}.")
    return [{"n": int(text)} for text in options[flag_name]]


def _parse_sizes(flag_name: str, options: Options, model_paths: list[str]) -> Iterator[Case]:
    """Yields one input for ROWSxCOLUMNS, one for ROWS@N if `model_paths` has an Nth, and one per model for ROWS."""
    for text in options[flag_name]:
        match = _SIZE_PATTERN.fullmatch(text)
        if not match:
            raise InputError(f"--{flag_name} takes ROWS, ROWS@MODEL or ROWSxCOLUMNS, all positive, not {text!r}.")
        row_count = int(match["rows"])
        if match["columns"]:
            yield {"n": row_count, "synthetic_columns": int(match["columns"])}
            continue
        for model_number, path in enumerate(model_paths, 1):
            if match["model"] is None or int(match["model"]) == model_number:
                yield {"model": path, "n": row_count}
