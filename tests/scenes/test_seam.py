import csv

import numpy as np
import pytest
from PIL import Image

from helpers import cli, clips, surveys
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data.dataset import ImageFormat
from mlf_kelm_jax.scenes import _seam


def test_box_across_seam_replaces_its_fragments():
    boxes = np.array([[985, 10, 1000, 50], [0, 10, 20, 50], [0, 60, 30, 90], [500, 10, 540, 50]])
    strip_boxes = np.array([[33, 10, 73, 50], [50, 60, 80, 90]])
    all_boxes, is_kept = _seam.select_boxes(boxes, strip_boxes, width=1000, strip_width=100)
    assert all_boxes[is_kept].tolist() == [[0, 60, 30, 90], [500, 10, 540, 50], [983, 10, 1023, 50]]


@pytest.mark.slow
def test_sign_on_seam_is_detected_once_and_cropped_whole(tmp_path):
    scene, [(x1, y1, x2, y2)] = clips.draw_scene((1600, 200), ("Give way", 780, 70, 60))
    Image.fromarray(np.roll(scene, 800, axis=1)).save(tmp_path / "a.jpg", xmp=surveys.make_xmp(), quality=95)
    _, stdout, _ = cli.run("detect", "--format=csv", f"--crops={tmp_path / 'crops'}", tmp_path / "a.jpg")
    [row] = csv.DictReader(stdout.splitlines())
    assert (row["name"], row["unknown"]) == ("Give way", "false")
    np.testing.assert_allclose(
        [int(row[key]) for key in ("x1", "y1", "x2", "y2")], [x1 + 800, y1, x2 + 800, y2], atol=6
    )

    (tmp_path / "a.csv").write_text(stdout)
    splits = [folders.load(folders.listing(tmp_path / name), ImageFormat())[0] for name in ("a.csv", "crops")]
    np.testing.assert_array_equal(splits[0].images, splits[1].images)
    assert cli.predict(tmp_path / "crops")[0]["name"] == "Give way"
