"""Trains the reader of numbers, and measures it on GTSRB's and LISA's speed limits.

  python -m experiments.values --workdir=runs/values --font_dir=FONTS --catalogue_dir=MAPILLARY --data_dir=GTSRB
  python -m experiments.values --data_dir=GTSRB --lisa_dir=LISA --gtsrb_model=MODEL --lisa_model=MODEL

With --workdir, it trains a reader, writes it there as values.npz and measures that one. Without it, it measures the
pretrained reader. It measures only the validation splits unless --finalist is given.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.reading import run


def main(arguments: Sequence[str] | None = None) -> None:
    flag_set = launch.Flags()
    add = flag_set.add
    add(flags.DEFINE_string, "data_dir", None, "GTSRB's directory.", required=True)
    add(flags.DEFINE_string, "cache_dir", "~/.cache/mlf-kelm-jax", "Directory for decoded images.")
    add(flags.DEFINE_string, "workdir", None, "Directory for checkpoints and the reader. Without it, none is trained.")
    add(flags.DEFINE_string, "font_dir", None, "For training: the directory below which the font files lie.")
    add(flags.DEFINE_string, "catalogue_dir", None, "For training: Mapillary's drawings.")
    add(flags.DEFINE_integer, "epochs", 40, "Epochs of training.", lower_bound=1)
    add(flags.DEFINE_integer, "examples", 20_480, "Images per epoch.", lower_bound=64)
    add(flags.DEFINE_integer, "seed", 0, "Seed of training.", lower_bound=0)
    add(flags.DEFINE_string, "lisa_dir", None, "LISA's directory, to measure on it too.")
    for name in "gtsrb", "lisa":
        description = f"The recogniser that selects the crops of {name.upper()} to read. Default: the pretrained one."
        add(flags.DEFINE_string, f"{name}_model", None, description)
    add(flags.DEFINE_bool, "finalist", False, "Also measure on the test splits.")
    launch.main(__doc__, flag_set, lambda options: run.run_experiment(**options), arguments, use_compilation_cache=True)


if __name__ == "__main__":
    main()
