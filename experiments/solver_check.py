"""Times the kernel ELM's fit on a run's features, and compares its scores with a float64 solution.

  python -m experiments.solver_check --flagfile=paper.flags --workdir=runs/paper --data_dir=GTSRB

It takes the flags of `experiments.gtsrb`, and checks every pair of --gammas and --cs. The reference is
a direct solve in NumPy on the host. On all of GTSRB it takes 8 GiB and several minutes per pair.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.diagnostics import solver


def main(arguments: Sequence[str] | None = None) -> None:
    flag_set = launch.define_run_flags()
    flag_set.add(flags.DEFINE_integer, "rows", None, "Number of training images to fit. Default: all.", lower_bound=1)
    flag_set.add(flags.DEFINE_bool, "reference", True, "Compute the float64 solution.")

    def run_command(options: launch.Options) -> str:
        config = launch.start_run(options)
        return solver.check_solver(config, row_count=options["rows"], with_reference=options["reference"])

    launch.main(__doc__, flag_set, run_command, arguments, use_compilation_cache=True)


if __name__ == "__main__":
    main()
