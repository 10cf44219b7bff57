"""Times each stage, and its peers, on JAX's default device.

  python -m experiments.benchmark --data_dir=GTSRB
  python -m experiments.benchmark --flagfile=accelerator.flags --workdir=runs/accelerator

Every case runs in its own process, without a compilation cache or the OPENBLAS_* variables, so a crash is only a row.
Install the "benchmark" extra for the peers' rows. Use an otherwise idle machine.

A size is ROWS of CNN features, ROWS@N for the Nth of --models only, or ROWSxCOLUMNS of synthetic features.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.bench import cases, runner


def define_flags() -> launch.Flags:
    """Returns the flags of this command."""
    definitions = launch.Flags()
    add = definitions.add
    string, boolean, comma_list = flags.DEFINE_string, flags.DEFINE_bool, flags.DEFINE_list
    integer, number = flags.DEFINE_integer, flags.DEFINE_float

    add(string, "workdir", "runs/benchmark", "Directory for benchmark.json, .md and .png, and for cached features.")
    add(string, "data_dir", None, "GTSRB's directory. Without it, the signs are synthetic.")
    add(string, "cache_dir", "~/.cache/mlf-kelm-jax", "Directory for decoded images.")
    add(string, "gtsdb_dir", None, "GTSDB's directory, for the scenes stage. Without it, the scene is synthetic.")
    add(string, "yolo", None, "An ONNX file of YOLO11n for 800 x 1376 pixels, as the peer of the scenes stage.")
    add(comma_list, "models", None, "Model files whose CNNs extract the features. Default: the pretrained model.")

    add(comma_list, "stages", [*cases.STAGES], "The stages to time.")
    add(comma_list, "peers", [*cases.PEERS], "The peers to run.")
    add(boolean, "verify", False, "Compare the other stages with float64 or the CPU, as the fit always is.")

    add(comma_list, "rows", "200,1000,5000,16000", "Sizes of the exact fit.")
    add(comma_list, "selection_rows", None, "Sizes of the grid search. Default: those of --rows from 1000 to 12,000.")
    add(comma_list, "stream_rows", "100000,400000", "Sizes of the streaming Nystrom fit.")
    add(comma_list, "elm_rows", "", "Sizes of the ELM fit.")
    add(comma_list, "batch_sizes", "16,64", "Batch sizes of the training stage.")
    add(integer, "training_images", 2048, "Images in the training stage's epoch.", lower_bound=1)
    add(comma_list, "feature_images", "1,2048", "Image counts of the features stage.")
    add(comma_list, "recipe_images", "", "Counts of synthetic training images for a whole run of quick.flags.")

    add(number, "gamma", 0.3, "Gamma of the fits.", lower_bound=1e-9)
    add(number, "c", 100, "C of the fits.", lower_bound=1e-9)
    add(comma_list, "solvers", "auto", "The solvers of the exact fit. Each gets a row.")
    add(boolean, "device_inputs", False, "Add a row for the first solver with the features already on the device.")
    add(boolean, "bfloat16", True, "--nobfloat16 runs the exact fit as on a processor without bfloat16 instructions.")

    add(integer, "timeout", 600, "Seconds after which a peer is stopped.", lower_bound=1)
    add(integer, "time_budget", None, "Seconds for the whole run. A case may take a third of them.", lower_bound=1)
    add(boolean, "resume", False, "Keep the rows in benchmark.json, and measure only the missing ones.")
    return definitions


def main(arguments: Sequence[str] | None = None) -> None:
    launch.main(__doc__, define_flags(), runner.run_benchmark, arguments, to_resume="Add --resume to continue.")


if __name__ == "__main__":
    main()
