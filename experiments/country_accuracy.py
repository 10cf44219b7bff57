"""Measures the Belgian and the American classifier of `--country` on BelgiumTSC and LISA.

  python -m experiments.country_accuracy --belgium_dir=BelgiumTSC --lisa_dir=LISA --split=test

A crop is right only if the code that `mlf-kelm predict` reports is its class's. --split=validation scores BelgiumTSC's
training split and LISA's even tracks, and --split=test scores BelgiumTSC's test split and LISA's odd tracks.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.national import scoring


def main(arguments: Sequence[str] | None = None) -> None:
    definitions = launch.Flags()
    definitions.add(flags.DEFINE_string, "belgium_dir", None, "BelgiumTSC, to measure BE.")
    definitions.add(flags.DEFINE_string, "lisa_dir", None, "LISA, to measure US.")
    definitions.add(flags.DEFINE_enum, "split", "validation", ["validation", "test"], "The crops to score.")
    definitions.add(flags.DEFINE_list, "model_dir", "", "Outputs of experiments.countries. Default: the package's.")
    launch.main(
        __doc__,
        definitions,
        lambda options: scoring.report_accuracy(**options),
        arguments,
        to_resume="Nothing was saved.",
        use_compilation_cache=True,
    )


if __name__ == "__main__":
    main()
