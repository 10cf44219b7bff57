"""Measures how well `unknown` protects custom models: fits random subsets of classes, and scores the other classes.

  python -m experiments.open_set --belgium_dir=BelgiumTSC --lisa_dir=LISA --drawings_dir=DRAWINGS

DRAWINGS has belgium/ and lisa/, each with one drawing per class, named like the class's directory or tag. The models
are fitted on Belgium's training split and LISA's even-numbered tracks, and scored on the rest.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.diagnostics import open_set_trials


def main(arguments: Sequence[str] | None = None) -> None:
    definitions = launch.Flags()
    add = definitions.add
    add(flags.DEFINE_string, "belgium_dir", None, "BelgiumTSC's directory.")
    add(flags.DEFINE_string, "lisa_dir", None, "LISA's directory.")
    add(flags.DEFINE_string, "drawings_dir", None, "Drawings of the classes. Default: fit on photographs only.")
    add(flags.DEFINE_string, "base", None, "The model to fit on. Default: the pretrained one.")
    add(flags.DEFINE_multi_integer, "classes", [4, 10, 40], "Classes per model; repeatable.", lower_bound=2)
    add(flags.DEFINE_multi_integer, "trials", [8, 4, 2], "Random subsets for each --classes.", lower_bound=1)
    launch.main(
        __doc__,
        definitions,
        lambda options: open_set_trials.report_trials(**options),
        arguments,
        to_resume="Nothing was saved.",
        use_compilation_cache=True,
    )


if __name__ == "__main__":
    main()
