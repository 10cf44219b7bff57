"""Compares the kernel ELM with its CNN's softmax, on clean and corrupted images.

  python -m experiments.accuracy --flagfile=best.flags --workdir=runs/best --data_dir=GTSRB

It takes the flags of `experiments.gtsrb` and evaluates only the validation split, so use it to select
recipes and seeds. --finalist also evaluates the test split, the calibration and, with --belgium_dir
and --lisa_dir, other countries' signs. The results are written to accuracy.json.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.diagnostics import heads


def main(arguments: Sequence[str] | None = None) -> None:
    flag_set = launch.define_run_flags()
    flag_set.add(flags.DEFINE_bool, "finalist", False, "Also evaluate the test split, and write the model.")
    flag_set.add(
        flags.DEFINE_multi_integer, "level", 2, "Severity of the corruptions; repeatable.", lower_bound=1, upper_bound=3
    )

    def run_command(options: launch.Options) -> str:
        return heads.evaluate_heads(launch.start_run(options), finalist=options["finalist"], levels=options["level"])

    launch.main(__doc__, flag_set, run_command, arguments, use_compilation_cache=True)


if __name__ == "__main__":
    main()
