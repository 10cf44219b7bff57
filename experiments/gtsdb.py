"""Trains the detector on GTSDB, evaluates it with a recogniser, and plots precision against recall.

  python -m experiments.gtsdb --flagfile=detector-demo.flags --workdir=runs/detector-demo
  python -m experiments.gtsdb --flagfile=detector.flags --workdir=runs/detector --data_dir=GTSDB --drawings=CATALOGUE \\
      --start=detector-0.7.0.npz
  python -m experiments.gtsdb --workdir=runs/pretrained --data_dir=GTSDB --detector=shipped

Without --data_dir, GTSDB is downloaded. Flags after a flagfile override it.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.detection import run
from mlf_kelm_jax import training
from mlf_kelm_jax.scenes.detector import Network


def define_flags() -> launch.Flags:
    """Returns the flags that `run.run_experiment` reads."""
    flag_set, default_network = launch.Flags(), Network()
    add = flag_set.add

    add(flags.DEFINE_string, "workdir", None, "Directory for checkpoints, the detector and the results. Required.")
    add(flags.DEFINE_bool, "overwrite", False, "Replace the detector and the results in --workdir.")
    add(flags.DEFINE_integer, "seed", 0, "Seeds the initialisation and the training examples.")

    add(flags.DEFINE_enum, "dataset", "gtsdb", ["gtsdb", "synthetic"], "The dataset to use without --data_dir.")
    add(flags.DEFINE_string, "data_dir", None, "A directory or a zip with GTSDB's gt.txt and images, in any format.")
    add(flags.DEFINE_string, "drawings", None, "Drawings to paste, as for mlf-kelm fit. Default: 14 synthetic ones.")
    add(flags.DEFINE_string, "gtsrb_dir", None, "GTSRB's directory, to also score the signs not in its training split.")
    add(flags.DEFINE_string, "cache_dir", "~/.cache/mlf-kelm-jax", "Directory for downloads and decoded images.")
    add(flags.DEFINE_float, "validation_fraction", 0.1, "Fraction of the training images, the last ones, to hold out.")

    add(flags.DEFINE_string, "detector", None, 'Evaluate this file, or "shipped" for the pretrained one. No training.')
    add(flags.DEFINE_string, "model", None, "A recogniser of GTSRB's classes. Default: the pretrained model.")
    add(flags.DEFINE_bool, "test", True, "Also evaluate on the test split. Use --notest while choosing settings.")

    add(flags.DEFINE_string, "start", None, "Continue from this detector's file. Default: random weights.")
    add(flags.DEFINE_bool, "extra_boxes", False, "Add the model-labelled boxes of signs that GTSDB does not annotate.")
    add(flags.DEFINE_list, "widths", [*map(str, default_network.widths)], "Channels at strides 4, 8 and 16.")
    add(flags.DEFINE_list, "depths", [*map(str, default_network.depths)], "Convolutions at strides 8 and 16.")
    add(flags.DEFINE_list, "epochs", "40,42,84", "Epochs of each stage. Hard negatives are mined between stages.")
    add(flags.DEFINE_integer, "examples", 2048, "New examples per epoch.", lower_bound=1)
    add(flags.DEFINE_integer, "checker_examples", 24576, "Examples whose proposals train the rescorer.", lower_bound=1)
    add(flags.DEFINE_integer, "checker_epochs", 4, "The rescorer's epochs over those proposals.", lower_bound=1)
    add(flags.DEFINE_float, "proposal_offset", 0.0, "Added to the trained proposal network's logits.")
    add(flags.DEFINE_float, "checker_offset", 0.0, "Added to the trained rescorer's logits.")
    add(flags.DEFINE_integer, "batch_size", 16, "Examples per training step.")
    add(flags.DEFINE_enum, "optimizer", "muon", list(training.OPTIMIZERS), "The optimiser.")
    add(flags.DEFINE_float, "learning_rate", 5e-3, "Peak of each stage's warm-up and cosine schedule.")
    add(flags.DEFINE_float, "weight_decay", 0.03, "Weight decay on kernels.")
    return flag_set


def main(arguments: Sequence[str] | None = None) -> None:
    launch.main(__doc__, define_flags(), run.run_experiment, arguments, use_compilation_cache=True)


if __name__ == "__main__":
    main()
