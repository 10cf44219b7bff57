"""Measures how well, and how fast, signs are put on a map.

  python -m experiments.mapping --kitti_ts=KITTI-TS/test/sign_id_GT.json

Each dataset flag runs one measurement, and prints its result as a line of JSON.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from experiments import launch
from experiments.surveys import kitti, kitti_ts, strasbourg
from mlf_kelm_jax.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    definitions = launch.Flags()
    for name, help_text in (
        ("kitti_ts", "The sign_id_GT.json of a split of KITTI-TS."),
        ("kitti_dir", "KITTI's odometry sequence 00, as video.mp4, times.txt and 00.txt."),
        ("kitti_signs", "With --kitti_dir: the table of its surveyed signs."),
        ("workdir", "With --kitti_dir: the directory for its GPX tracks, its retimed video and its cached detections."),
        ("strasbourg", "Panoramax's table of detections, exif_data.csv."),
    ):
        definitions.add(flags.DEFINE_string, name, None, help_text)
    launch.main(
        __doc__, definitions, _run_measurements, arguments, to_resume="Run it again.", use_compilation_cache=True
    )


def _run_measurements(options: dict[str, str | None]) -> str:
    paths = {name: Path(path) for name, path in options.items() if path}
    if not paths or len(paths.keys() & {"kitti_dir", "kitti_signs", "workdir"}) not in (0, 3):
        raise InputError("Pass --kitti_ts, --strasbourg, or all of --kitti_dir, --kitti_signs and --workdir.")
    results = []
    if "kitti_ts" in paths:
        results.append(kitti_ts.measure_split(kitti_ts.load_split(paths["kitti_ts"])))
    if "kitti_dir" in paths:
        paths["workdir"].mkdir(parents=True, exist_ok=True)
        results.append(kitti.measure_sequence(paths["kitti_dir"], paths["kitti_signs"], paths["workdir"]))
    if "strasbourg" in paths:
        results.append(strasbourg.measure_association(paths["strasbourg"]))
    return "\n".join(map(json.dumps, results))


if __name__ == "__main__":
    main()
