"""The flags of each `mlf-kelm` command. This module does not import JAX."""

import argparse
import datetime
import math
import os
from pathlib import Path
from typing import Any, NoReturn

import mlf_kelm_jax
from mlf_kelm_jax import countries
from mlf_kelm_jax._io import terminal
from mlf_kelm_jax.errors import InputError

_DATA_DIR_HELP = (
    "a directory or zip with one subdirectory per class, a CSV file of paths and labels, or YOLO, COCO, VOC, LabelMe "
    "or CVAT boxes"
)
_DEFAULT_MODEL_HELP = "default: the pretrained GTSRB model"


def parse_arguments() -> tuple[str, dict[str, Any]]:
    """Returns the name of the command in `sys.argv`, and the keyword arguments for its `run`. Usage errors exit."""
    parser = _build_parser()
    options = vars(parser.parse_args())
    command_name = options.pop("command")
    if command_name in ("fit", "add") and not (options["data_dir"] or options["drawings"]):
        parser.error(f"{command_name} needs --data_dir, --drawings or both")
    return command_name, options


class _EscapingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(terminal.escape_controls(message))  # The message may contain a file name.


def _build_parser() -> argparse.ArgumentParser:
    parser = _EscapingParser("mlf-kelm", description="Detects and classifies traffic signs, and fits custom classes.")
    parser.add_argument("--version", action="version", version=mlf_kelm_jax.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_flags in (
        ("detect", "Detect and classify the signs in full images and videos.", _add_detect_flags),
        ("map", "Put each physical sign on a map, from geotagged photographs, panoramas and video.", _add_map_flags),
        ("predict", "Classify images that are each cropped to one sign.", _add_predict_flags),
        ("fit", "Fit a model to your own classes.", _add_fit_flags),
        ("add", "Add images or classes to a model.", _add_add_flags),
        ("edit", "Rename, merge or remove a model's classes.", _add_edit_flags),
        ("evaluate", "Evaluate a model on labelled images, and the detector on annotated scenes.", _add_evaluate_flags),
        ("export", "Write a model and the detector as ONNX files, which run without JAX.", _add_export_flags),
        ("samples", "Write a few synthetic images to try the other commands on.", _add_samples_flags),
    ):
        add_flags(subparsers.add_parser(name, help=summary, description=summary))
    return parser


def _add_search_flags(parser: argparse.ArgumentParser) -> None:
    _add_input_paths(parser)
    _add_model_flags(parser, f"classifies the signs; {_DEFAULT_MODEL_HELP}")
    _add_path_flag(parser, "--detector", "detects the signs; default: the pretrained detector")
    _add_flag(parser, "--min_score", "from 0 to 1; lower detects more", type=_parse_fraction, metavar="S")


def _add_detect_flags(parser: argparse.ArgumentParser) -> None:
    _add_search_flags(parser)
    _add_format_flag(parser, "csv", "jsonl")
    _add_flag(
        parser,
        "--every",
        "search every Nth frame in full; default: adaptive",
        type=_parse_positive_integer,
        metavar="N",
    )
    _add_path_flag(parser, "--annotated", "a new directory for the images and videos with the detections drawn on them")
    _add_path_flag(parser, "--crops", "a new directory for the cropped signs, with one subdirectory per class")
    _add_path_flag(parser, "--coco", "a new directory for the images and their boxes in COCO format")
    _add_path_flag(parser, "--yolo", "a new directory for the images and their boxes in YOLO format")
    _add_run_flags(parser)


def _add_map_flags(parser: argparse.ArgumentParser) -> None:
    _add_path_flag(parser, "--output_directory", "a new directory for the signs and the review page", required=True)
    _add_search_flags(parser)
    _add_path_flag(parser, "--gpx", "the GPS track of the videos; default: a GoPro's embedded track")
    _add_flag(
        parser,
        "--start_time",
        "when the video starts, in UTC unless it has an offset; default: the file's time",
        type=_parse_time,
        metavar="ISO_8601",
    )
    _add_flag(
        parser,
        "--field_of_view",
        "horizontal, or 360 for equirectangular; default: from EXIF, or estimated",
        type=_parse_field_of_view,
        metavar="DEGREES",
    )
    _add_run_flags(parser)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    _add_flag(parser, "--resume", "continue an interrupted run in the same output directories", action="store_true")
    _add_flag(parser, "--scheduler", "run on the Dask cluster with this scheduler", metavar="ADDRESS")


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    _add_input_paths(parser)
    _add_model_flags(parser)
    _add_format_flag(parser, "csv", "jsonl")
    _add_flag(parser, "--top_k", "classes per image; default: 1", type=_parse_positive_integer, default=1, metavar="K")
    _add_path_flag(parser, "--contact_sheet", "also draw the first 100 images with their labels in this new PNG file")


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    _add_path_flag(parser, "--model", "the new file to write", required=True)
    _add_path_flag(parser, "--base", f"the model whose CNN to use; {_DEFAULT_MODEL_HELP}")
    _add_flag(parser, "--train", "also train the CNN, which takes minutes", choices=("finetune", "scratch"))
    _add_flag(parser, "--epochs", "for --train; default: 30, or more for few images", type=_parse_positive_integer)
    _add_flag(parser, "--small", "write a compressed model with any CNN, as with the pretrained", action="store_true")
    _add_path_flag(
        parser, "--detector", "also fine-tune the detector on the boxes of --data_dir, and write it to this new file"
    )
    _add_training_data_flags(parser)
    _add_overwrite_flag(parser)


def _add_add_flags(parser: argparse.ArgumentParser) -> None:
    _add_source_and_output_flags(parser, name_suffix="added")
    _add_training_data_flags(parser)
    _add_overwrite_flag(parser)


def _add_edit_flags(parser: argparse.ArgumentParser) -> None:
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    _add_flag(parser, "--rename", "an existing NEW merges two classes", nargs=2, metavar=("OLD", "NEW"), **repeatable)
    _add_flag(parser, "--remove", "its signs become unknown; may be repeated", metavar="NAME", **repeatable)
    _add_source_and_output_flags(parser, name_suffix="edited")
    _add_overwrite_flag(parser)


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    _add_path_flag(parser, "--data_dir", _DATA_DIR_HELP, required=True)
    _add_model_flags(parser)
    _add_format_flag(parser, "json")
    _add_path_flag(parser, "--contact_sheet", "also draw the 100 most likely label errors in this new PNG file")
    _add_class_names_flag(parser)
    _add_optional_detector_flags(parser)


def _add_export_flags(parser: argparse.ArgumentParser) -> None:
    _add_path_flag(
        parser, "--output", "NAME.onnx for the model; the detector goes in NAME-detector.onnx", required=True
    )
    _add_model_flags(parser)
    _add_flag(parser, "--overwrite", "replace the files of an earlier export", action="store_true")
    _add_optional_detector_flags(parser)


def _add_samples_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output_directory", type=_parse_path, metavar="DIRECTORY", help="a new or empty directory")


def _add_model_flags(parser: argparse.ArgumentParser, help_text: str = _DEFAULT_MODEL_HELP) -> None:
    """Adds --model and --country. Either sets `model` to the path of a model file."""
    group = parser.add_mutually_exclusive_group()
    _add_path_flag(group, "--model", help_text)
    country_help = f"instead of --model, the official signs of {', '.join(countries.CODES)}"
    _add_flag(group, "--country", country_help, dest="model", type=_parse_country, metavar="CODE")


def _add_input_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=_parse_path, metavar="FILE_OR_DIRECTORY", help="directories are searched recursively"
    )


def _add_format_flag(parser: argparse.ArgumentParser, *other_formats: str) -> None:
    _add_flag(parser, "--format", "default: table", choices=("table", *other_formats), default="table")


def _add_training_data_flags(parser: argparse.ArgumentParser) -> None:
    _add_path_flag(parser, "--data_dir", _DATA_DIR_HELP)
    _add_path_flag(parser, "--drawings", "a directory with NAME.svg, NAME.png or a subdirectory NAME for each class")
    _add_path_flag(parser, "--code_table", "a table of codes and names for --drawings; default: the one beside them")
    _add_path_flag(parser, "--render_sheet", "also draw synthetic images rendered from --drawings in this new PNG file")
    _add_flag(parser, "--seed", "for every random choice; default: 0", type=int, default=0)
    _add_class_names_flag(parser)


def _add_class_names_flag(parser: argparse.ArgumentParser) -> None:
    _add_path_flag(parser, "--class_names", "a table that maps the class numbers of --data_dir to names")


def _add_source_and_output_flags(parser: argparse.ArgumentParser, name_suffix: str) -> None:
    _add_model_flags(parser, f"the model to start from, which is not modified; {_DEFAULT_MODEL_HELP}")
    _add_path_flag(parser, "--output", f"the file to write; default: --model with -{name_suffix} added to its name")


def _add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    _add_flag(parser, "--overwrite", "replace an existing model in the output file", action="store_true")


def _add_optional_detector_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    _add_path_flag(group, "--detector", "detects the signs in scenes; default: the pretrained detector")
    _add_flag(group, "--no_detector", "omit the detector", action="store_true")


def _add_path_flag(parser: argparse._ActionsContainer, name: str, help_text: str, *, required: bool = False) -> None:
    _add_flag(parser, name, help_text, type=_parse_path, metavar="PATH", required=required)


def _add_flag(parser: argparse._ActionsContainer, name: str, help_text: str, **options: Any) -> None:
    """Adds a flag that can be spelled with underscores or with hyphens."""
    spellings = [name, name.replace("_", "-")] if "_" in name else [name]
    parser.add_argument(*spellings, help=help_text, **options)


def _parse_path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    # `Path.expanduser` would raise an error for a file whose name starts with a tilde.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def _parse_country(text: str) -> Path:
    try:
        return countries.get_model_path(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)


def _parse_fraction(text: str) -> float:
    if not 0 <= (number := _parse_number(text)) <= 1:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, got {text!r}")
    return number


def _parse_field_of_view(text: str) -> float:
    if not (5 <= (degrees := _parse_number(text)) <= 170 or degrees == 360):
        raise argparse.ArgumentTypeError(f"must be from 5 to 170 degrees, or 360, got {text!r}")
    return degrees


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _parse_time(text: str) -> datetime.datetime:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or len(text) <= len("2026-06-01"):
        raise argparse.ArgumentTypeError(f"must be a date and time such as 2026-06-01T14:00:05+02:00, got {text!r}")
    return time
