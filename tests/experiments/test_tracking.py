import numpy as np
import pytest

from experiments import tracking
from experiments.diagnostics import clips
from helpers import command
from mlf_kelm_jax.data import _synthetic_street
from mlf_kelm_jax.recognizer import Verdicts
from mlf_kelm_jax.scenes.tracking import Track


def make_track(box, label):
    prediction = Verdicts(np.array([label]), None, None, None, np.array([False]))
    return Track(number=0, start=0, end=0, frames=1, time=0, box=box, score=1, verdicts=prediction, beside={})


def test_count_outcomes_with_duplicate_missed_and_unmatched_tracks():
    sign_boxes = [(x, 0, x + 10, 10) for x in (0, 20, 40, 60, 95)]  # The frame truncates the last sign.
    tracks = [make_track(sign_boxes[index], label) for index, label in [(0, 0), (1, 1), (1, 1), (2, 0)]]
    tracks.append(make_track((0, 50, 10, 60), 0))
    actual = clips.count_outcomes(tracks, np.array([sign_boxes] * clips.FRAME_COUNT), np.arange(5), (100, 100))
    expected = {"Signs": 4, "Reported once": 2, "More than once": 1, "Missed": 1, "Correct class": 2}
    assert actual == expected | {"Unmatched tracks": 1}


@pytest.mark.slow
def test_main_reports_synthetic_sign_once(tmp_path):
    _synthetic_street.draw_street().crop((810, 130, 1200, 322)).save(tmp_path / "a.png")
    (tmp_path / "boxes.csv").write_text("path,label,x1,y1,x2,y2\na.png,Give way,148,54,252,146\n")
    stdout, _ = command.call_main(tracking.main, f"--data_dir={tmp_path}/boxes.csv", "--every=adaptive,6")
    assert "Synthetic" in stdout
    for motion in "pan", "zoom":
        for search in "adaptive", "6":
            assert f"| {motion} | {search} | 1 | 1 | 0 | 0 | 1 |" in stdout
