"""Measures the detector's recall on synthetic scenes: real crops of signs, pasted into GTSDB's test scenes.

  python -m experiments.pasted_signs --data_dir=GTSDB --crops=LISA/crops

It suits a dataset whose full frames are not at hand. Each crop keeps its size and is pasted with a hard edge, away from
GTSDB's own signs, and the crop's rectangle is its box.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.detection import pasting


def main(arguments: Sequence[str] | None = None) -> None:
    definitions = launch.Flags()
    add = definitions.add
    add(flags.DEFINE_string, "data_dir", None, "A directory or a zip with GTSDB's gt.txt and images.", required=True)
    add(flags.DEFINE_string, "crops", None, "Crops with no margin, in one directory per class.", required=True)
    add(flags.DEFINE_string, "model", None, "The recogniser's file. Default: the pretrained one.")
    add(flags.DEFINE_string, "detector", None, "The detector's file. Default: the pretrained one.")
    add(flags.DEFINE_integer, "count", 1200, "Paste this many crops, sampled at random.", lower_bound=1)
    add(flags.DEFINE_integer, "seed", 0, "Seeds the choice of crops and their positions.")
    launch.main(
        __doc__,
        definitions,
        lambda options: pasting.report_recall(**options),
        arguments,
        to_resume="Nothing was saved.",
        use_compilation_cache=True,
    )


if __name__ == "__main__":
    main()
