"""The flags of a training run, and the argument parsing and error handling that all entry points share.

Each entry point has a separate `Flags` object instead of absl's global one, so that one process can import and run
them all.
"""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import flags

from experiments import suite
from experiments.config import Config
from mlf_kelm_jax import cnn, features, selection, training
from mlf_kelm_jax._base import compilation_cache, memory
from mlf_kelm_jax._io import terminal
from mlf_kelm_jax._pixels import contrast
from mlf_kelm_jax._solvers import dispatch
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError

# The value of each flag, by name.
Options = dict[str, Any]

_FLAGFILE_DIRECTORY = Path(__file__).parent / "flags"
_HELP_FLAG = re.compile(r"--?(h|\?|help(short|full)?)")
_CLUSTER_FLAGS = ("coordinator_address", "num_processes", "process_id")
_log = logging.getLogger(__name__)


class Flags:
    """The absl flags of one entry point."""

    def __init__(self) -> None:
        self._values = flags.FlagValues()

    def add(self, define: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        """Defines a flag by calling `define`, such as `flags.DEFINE_bool`, with the other arguments."""
        define(*arguments, **options, flag_values=self._values)

    def format_help(self) -> str:
        """Returns every flag with its description and default."""
        help_text = self._values.get_help(include_special_flags=False)
        # absl groups flags under the names of the modules that define them, which mean nothing to a user.
        return re.sub(r"^\n?\S+:\n", "", help_text, flags=re.MULTILINE)

    def parse(self, arguments: Sequence[str]) -> Options:
        """Parses command-line `arguments`, which exclude the program name."""
        try:
            _, *positional_arguments = self._values(["", *_resolve_flagfiles(arguments)])
        except (flags.Error, UnicodeDecodeError) as error:
            raise InputError(f"{str(error).rstrip('.')}. --help lists the flags.") from None
        if positional_arguments:
            raise InputError(f"Unexpected argument: {positional_arguments[0]}. --help lists the flags.")
        return self._values.flag_values_dict()


def define_run_flags() -> Flags:
    """Defines the flags of an entry point that trains a recogniser. `Config.from_flags` reads their values."""
    flag_set = Flags()
    _add_output_flags(flag_set)
    _add_data_flags(flag_set)
    _add_network_flags(flag_set)
    _add_training_flags(flag_set)
    _add_classifier_flags(flag_set)
    _add_cluster_flags(flag_set)
    return flag_set


def start_run(options: Options) -> Config:
    """Returns the `Config` for the values of the run flags. With --distributed, it first initialises the cluster."""
    cluster_options = {name: options[name] for name in _CLUSTER_FLAGS if options[name] is not None}
    if cluster_options and not options["distributed"]:
        raise InputError(f"--{next(iter(cluster_options))} needs --distributed.")
    for name in "workdir", "cache_dir":
        if not options[name]:
            raise InputError(f"--{name} must name a directory, got {options[name]!r}.")
    if options["data_dir"] and options["dataset"].lower() == "synthetic":
        _log.warning("Note: --data_dir overrides --dataset=synthetic.")
        options = options | {"dataset": "gtsrb"}
    if options["distributed"]:
        _initialize_cluster(cluster_options)
        # Every process computes the same results, and must not overwrite those of process 0.
        if process_index := jax.process_index():
            options = options | {"workdir": f"{options['workdir']}/process-{process_index}"}
    return Config.from_flags(options)


def main(
    usage: str | None,
    flag_set: Flags,
    run_command: Callable[[Options], str],
    arguments: Sequence[str] | None,
    *,
    to_resume: str = "The same command resumes from the last checkpoint.",
    use_compilation_cache: bool = False,
) -> None:
    """Parses the flags, prints the result of `run_command`, and exits with one line on an expected error.

    Args:
      usage: the text that --help prints above the flags.
      flag_set: the entry point's flags.
      run_command: takes the flags' values and returns the text for stdout.
      arguments: the command-line arguments, or None for `sys.argv`.
      to_resume: the advice that is printed after a KeyboardInterrupt.
      use_compilation_cache: whether to enable the persistent compilation cache. It is a process-wide setting, so it
        is enabled only if `arguments` is None, and never for a caller in Python that passes them.
    """
    is_command_line = arguments is None
    if arguments is None:
        arguments = sys.argv[1:]
    terminal.prepare_streams()
    if any(map(_HELP_FLAG.fullmatch, arguments)):
        flagfile_help = "  --flagfile: A file with one flag per line, or the name of an installed one."
        print(f"{usage}\nFlags:\n{flagfile_help}\n{flag_set.format_help()}")
        return
    terminal.log_to_stderr("mlf_kelm_jax", "experiments")
    if use_compilation_cache and is_command_line:
        compilation_cache.enable_compilation_cache()
    try:
        output = run_command(flag_set.parse(arguments))
        print("\n".join(map(terminal.escape_controls, output.split("\n"))))
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. {to_resume}")
    except (InputError, SolveError, TooLargeError) as error:
        sys.exit(f"Error: {terminal.format_error(error)}")
    except Exception as error:
        if memory.is_out_of_memory(error):
            sys.exit("Error: Out of memory. Close other programs, or use fewer samples or a smaller network.")
        if isinstance(error, OSError):
            sys.exit(f"Error: {terminal.format_error(error)}")
        raise


def _add_output_flags(flag_set: Flags) -> None:
    add = flag_set.add
    add(flags.DEFINE_string, "workdir", None, "Directory for checkpoints, the model and the results. Required.")
    add(flags.DEFINE_bool, "overwrite", False, "Replace a model in --workdir that has other settings or data.")
    experiment_names = [*suite.EXPERIMENTS, "all"]
    add(flags.DEFINE_enum, "experiment", None, experiment_names, "Experiment that experiments.gtsrb runs at the end.")
    add(flags.DEFINE_integer, "seed", training.Settings().seed, "Seed of every random choice.")


def _add_data_flags(flag_set: Flags) -> None:
    add = flag_set.add
    add(flags.DEFINE_string, "dataset", "gtsrb", "gtsrb, synthetic, or a TensorFlow Datasets name.")
    add(
        flags.DEFINE_string,
        "data_dir",
        None,
        "GTSRB's directory, or any dataset that mlf-kelm fit accepts. It replaces the download of GTSRB, or the "
        "synthetic signs. With a TensorFlow Datasets name, it is that library's data directory.",
    )
    add(flags.DEFINE_string, "belgium_dir", None, "BelgiumTSC's directory, for the transfer experiment.")
    add(flags.DEFINE_string, "lisa_dir", None, "LISA's directory, for the transfer experiment.")
    add(flags.DEFINE_string, "catalogue_dir", None, "Directory of sign drawings to pretrain the CNN on.")
    add(flags.DEFINE_integer, "renders", 0, "Images rendered from --catalogue_dir per epoch.", lower_bound=0)
    add(
        flags.DEFINE_integer, "classifier_renders", None, "Those for the kernel ELM. Default: --renders.", lower_bound=1
    )
    add(flags.DEFINE_integer, "hard_examples", 0, "Synthetic non-signs and unusual signs to add.", lower_bound=0)
    add(flags.DEFINE_integer, "boundary_examples", 0, "More of the hardest kinds, for the kernel ELM.", lower_bound=0)
    add(flags.DEFINE_string, "scene_dir", None, "GTSDB's directory, whose training scenes --hard_examples crops.")
    add(flags.DEFINE_string, "font_dir", None, "Directory of .ttf and .otf files, more typefaces for --hard_examples.")
    add(flags.DEFINE_string, "cache_dir", "~/.cache/mlf-kelm-jax", "Directory for downloads and decoded images.")
    add(flags.DEFINE_integer, "synthetic_tracks", 24, "Training tracks per class in the synthetic dataset.")
    add(flags.DEFINE_integer, "image_size", 48, "Height and width that images are resized to.")
    add(flags.DEFINE_bool, "colour", False, "Use RGB images instead of greyscale.")
    add(flags.DEFINE_bool, "crop", False, "Crop each image to its annotated box.")
    add(flags.DEFINE_float, "validation_fraction", 0.1, "Fraction of the training tracks held out for validation.")
    add(flags.DEFINE_integer, "validation_seed", None, "Seed of the validation split. Default: --seed.", lower_bound=0)


def _add_network_flags(flag_set: Flags) -> None:
    add = flag_set.add
    add(flags.DEFINE_enum, "architecture", "paper", list(cnn.ARCHITECTURES), "The CNN's architecture.")
    add(flags.DEFINE_list, "widths", None, "Channels in the three stages. Default: the architecture's.")
    add(flags.DEFINE_list, "kernel_sizes", None, "Kernel sizes in the three stages. Default: the architecture's.")
    add(flags.DEFINE_integer, "dense_width", None, "Units in the dense layer, or 0. Default: the architecture's.")
    add(flags.DEFINE_bool, "transformer", False, "Apply a spatial transformer to the input.")
    add(flags.DEFINE_enum, "contrast", "standard", list(contrast.METHODS), "Contrast normalisation of each image.")


def _add_training_flags(flag_set: Flags) -> None:
    add = flag_set.add
    defaults = training.Settings()
    add(flags.DEFINE_string, "start", None, "Model file whose CNN to fine-tune. It must have this run's architecture.")
    add(flags.DEFINE_bool, "frozen", False, "Freeze the CNN of --start, and fit only the kernel ELM.")
    add(
        flags.DEFINE_float,
        "blend",
        0,
        "With --catalogue_dir: the coefficient of the weights of --start in a final average with the trained weights.",
        lower_bound=0,
        upper_bound=1,
    )
    add(flags.DEFINE_integer, "epochs", defaults.epochs, "Passes over the training images.")
    add(flags.DEFINE_integer, "batch_size", defaults.batch_size, "Images per training step.")
    add(flags.DEFINE_enum, "optimizer", defaults.optimizer, list(training.OPTIMIZERS), "The optimiser.")
    add(flags.DEFINE_float, "learning_rate", defaults.learning_rate, "Peak of the warm-up and cosine schedule.")
    add(flags.DEFINE_float, "weight_decay", defaults.weight_decay, "Weight decay on kernels.")
    add(flags.DEFINE_float, "label_smoothing", defaults.label_smoothing, "Target mass spread over all classes.")
    add(flags.DEFINE_float, "jitter", defaults.jitter, "Strength of the geometric and tone augmentation; 0 is none.")
    add(
        flags.DEFINE_float,
        "distortion",
        defaults.distortion,
        "Strength of the framing, lighting, blur and occlusion augmentation; 0 is none.",
    )
    add(flags.DEFINE_float, "balance", defaults.balance, "0 samples images uniformly, and 1 samples classes uniformly.")
    add(flags.DEFINE_bool, "mirror", False, "Also train on horizontally flipped signs whose class the dataset defines.")


def _add_classifier_flags(flag_set: Flags) -> None:
    add = flag_set.add
    add(flags.DEFINE_float, "views", 0, "Augmented samples per image in the kernel ELM's training set.")
    add(flags.DEFINE_float, "clean", 1, "Fraction of the images that are also in that set without augmentation.")
    add(flags.DEFINE_bool, "metric", False, "Project the features with LDA and PCA before the kernel.")
    add(flags.DEFINE_integer, "centres", 0, "Number of Nystrom centres; 0 fits the exact kernel ELM.")
    add(flags.DEFINE_enum, "feature_scaling", "uniform", list(features.SCALINGS), "How features are scaled.")
    add(flags.DEFINE_list, "gammas", [*map(str, selection.GAMMAS)], "Grid of gamma values. One value fixes it.")
    add(flags.DEFINE_list, "cs", [*map(str, selection.CS)], "Grid of C values. One value fixes it.")
    add(flags.DEFINE_integer, "search_rows", 4000, "Training samples for each fit of the grid search.")
    add(flags.DEFINE_enum, "solver", "auto", list(dispatch.SOLVER_NAMES), "The kernel ELM's solver.")
    add(flags.DEFINE_list, "hidden_sizes", "1000,2000,3000,4000,6000,8000,10000", "ELM sizes in hidden_nodes.")
    add(flags.DEFINE_integer, "elm_hidden", 8000, "ELM size in the other experiments.")
    add(flags.DEFINE_integer, "elm_seeds", 3, "Random seeds per ELM size in hidden_nodes.")


def _add_cluster_flags(flag_set: Flags) -> None:
    add = flag_set.add
    add(flags.DEFINE_bool, "distributed", False, "Run as one of several processes, which all get the same flags.")
    add(flags.DEFINE_string, "coordinator_address", None, "With --distributed: HOST:PORT at which process 0 listens.")
    add(flags.DEFINE_integer, "num_processes", None, "With --distributed: the number of processes.", lower_bound=1)
    add(flags.DEFINE_integer, "process_id", None, "With --distributed: this process's index, from 0.", lower_bound=0)


def _initialize_cluster(cluster_options: Options) -> None:
    """Calls `jax.distributed.initialize`, which detects the `_CLUSTER_FLAGS` that `cluster_options` lacks."""
    address = cluster_options.get("coordinator_address")
    if address is not None and not re.fullmatch(r".+:[0-9]+", address):
        raise InputError(f"--coordinator_address must be HOST:PORT, got {address}.")
    process_id = cluster_options.get("process_id", 0)
    process_count = cluster_options.get("num_processes")
    if process_count is not None and process_id >= process_count:
        raise InputError(f"--process_id must be below --num_processes={process_count}, got {process_id}.")

    missing_flags = [f"--{name}" for name in _CLUSTER_FLAGS if name not in cluster_options]
    try:
        jax.distributed.initialize(**cluster_options, cluster_detection_method=None if missing_flags else "deactivate")
    except ValueError as error:
        if not missing_flags:
            raise
        raise InputError(
            f"--distributed detected no cluster, such as Slurm or Open MPI, so add {', '.join(missing_flags)}."
        ) from error


def _resolve_flagfiles(arguments: Sequence[str]) -> list[str]:
    """Replaces the value of each `--flagfile` that is not on disk with the installed flagfile of that name."""
    resolved = list(arguments)
    for index, argument in enumerate(arguments):
        if match := re.match(r"--?flagfile=", argument):
            prefix = match[0]
        elif index > 0 and re.fullmatch(r"--?flagfile", arguments[index - 1]):
            prefix = ""
        else:
            continue
        path = Path(argument.removeprefix(prefix)).expanduser()
        installed_path = _FLAGFILE_DIRECTORY / f"{path.name.removesuffix('.flags')}.flags"
        if not path.is_file() and path.parent in (Path(), Path("experiments/flags")) and installed_path.exists():
            resolved[index] = f"{prefix}{installed_path}"
    return resolved
