"""Measures tracking on synthetic video: pans and zooms over real scenes with ground-truth boxes.

  python -m experiments.tracking --data_dir=gtsdb/test --count=40

Each scene becomes two H.264 clips, which are searched as `mlf-kelm detect` searches a video. They have no occlusion,
motion blur or change of viewpoint, so real video is harder.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.diagnostics import clips


def main(arguments: Sequence[str] | None = None) -> None:
    definitions = launch.Flags()
    definitions.add(flags.DEFINE_string, "data_dir", None, "Scenes with boxes, as evaluate takes them.", required=True)
    definitions.add(flags.DEFINE_string, "model", None, "The recogniser's file. Default: the pretrained one.")
    definitions.add(flags.DEFINE_string, "detector", None, "The detector's file. Default: the pretrained one.")
    definitions.add(flags.DEFINE_integer, "count", 40, "Use this many scenes, evenly spaced.", lower_bound=1)
    definitions.add(
        flags.DEFINE_list, "every", "adaptive,1,5", "The searches to compare: adaptive, or N for --every=N."
    )
    launch.main(
        __doc__,
        definitions,
        lambda options: clips.report_tracking(**options),
        arguments,
        to_resume="Nothing was saved.",
        use_compilation_cache=True,
    )


if __name__ == "__main__":
    main()
