import json

import numpy as np

from experiments import mapping
from helpers import command, surveys
from mlf_kelm_jax.mapping import geodesy


def convert_to_degrees(offset):
    return np.ravel(geodesy.convert_to_geodetic(surveys.convert_offsets(offset))).tolist()


def test_kitti_ts_error_is_distance_to_surveyed_position(tmp_path):
    camera = {"image_size": (2 * 609.6, 2 * 172.9), "field_of_view": np.degrees(2 * np.arctan(609.6 / 721.5))}
    frames = {f"drive_{north:04}": north for north in range(12)}
    sign = {
        "category": "3",
        "Geolocation": convert_to_degrees((3, 23)),
        "images": {
            name: surveys.project_sign(np.array([3, 20 - north]), 0, **camera).tolist()
            for name, north in frames.items()
        },
        "image_yaws": dict.fromkeys(frames, np.pi / 2),
        "image_geolocations": {name: convert_to_degrees((0, north)) for name, north in frames.items()},
    }
    (tmp_path / "signs.json").write_text(json.dumps({"0": sign, "1": {"Geolocation": []}}))
    stdout, _ = command.call_main(mapping.main, f"--kitti_ts={tmp_path / 'signs.json'}")
    result = json.loads(stdout)
    assert (result["signs"], round(result["mean_error_m"], 1), result["mapped_once"]) == (1, 3, 1)
