"""Trains and evaluates MLF-KELM, and runs the paper's experiments.

  python -m experiments.gtsrb --flagfile=demo.flags --workdir=runs/demo
  python -m experiments.gtsrb --flagfile=quick.flags --workdir=runs/quick --data_dir=GTSRB
  python -m experiments.gtsrb --flagfile=paper.flags --workdir=runs/paper --data_dir=GTSRB --experiment=all

--data_dir also accepts any dataset that `mlf-kelm fit` accepts. Flags after a flagfile override it.
"""

from collections.abc import Sequence

from experiments import launch, suite


def main(arguments: Sequence[str] | None = None) -> None:
    def run_command(options: launch.Options) -> str:
        return suite.run_suite(launch.start_run(options), options["experiment"])

    launch.main(__doc__, launch.define_run_flags(), run_command, arguments, use_compilation_cache=True)


if __name__ == "__main__":
    main()
