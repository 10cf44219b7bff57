import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers.layouts import draw_sign, write_class_directories, write_signs, write_text
from mlf_kelm_jax.data import _grouping, folders
from mlf_kelm_jax.data.dataset import ImageFormat

pytestmark = pytest.mark.usefixtures("working_directory")


LABELS_BY_NAME = {"1_0.png": 0, "1_1.png": 5, "2_0.png": 9, "x_jpg.rf.1a.png": 3, "x_jpg.rf.2b.png": 12, "y.png": 7}


def load_groups(source, size=16):
    """Returns each image's group as the index of that group's first image."""
    groups = folders.load(folders.listing(source), ImageFormat(size, colour=True))[0].groups.tolist()
    return [groups.index(group) for group in groups]


@pytest.mark.parametrize("max_clustered_groups", [4096, 15])
def test_compute_groups_clusters_frames_by_content(max_clustered_groups, monkeypatch):
    monkeypatch.setattr(_grouping, "_MAX_CLUSTERED_GROUPS", max_clustered_groups)
    Path("set/a").mkdir(parents=True)
    tracks, angles = np.divmod(np.random.default_rng(0).permutation(24), 6)
    for index, (track, angle) in enumerate(zip(tracks, angles, strict=True)):
        frame = draw_sign(0, 3 * track).rotate(angle, Image.Resampling.BILINEAR, fillcolor="grey")
        frame.crop((2, 2, 38, 38)).save(f"set/a/IMG_{index:04}.jpg")
    actual = np.array(load_groups("set"))
    assert all(len(set(actual[tracks == track])) == 1 for track in range(4))
    assert len(set(actual)) >= 3


def test_compute_groups_does_not_chain_slow_video():
    Path("set/a").mkdir(parents=True)
    for n in range(30):
        draw_sign(0, 0).point(lambda value, n=n: value * (1 - n / 200)).rotate(n / 5, 2).save(f"set/a/IMG_{n}.png")
    assert 1 < len(set(load_groups("set"))) < 10


def test_compute_groups_merges_named_groups_with_reencoded_copy():
    write_signs("set/a", LABELS_BY_NAME)
    Image.open("set/a/1_1.png").save("set/a/z.jpg", quality=95, subsampling=0)
    assert load_groups("set") == [0, 0, 2, 3, 3, 5, 0]


def test_compute_groups_keeps_group_column():
    write_signs("set/a", LABELS_BY_NAME)
    write_text("t.csv", "path,label,group\n1_0.png,a,p\n2_0.png,b,p\ny.png,a,q\n1_1.png,b,r")
    assert load_groups("t.csv") == [0, 1, 0, 3]


def test_compute_groups_splits_single_group_class_but_not_duplicates():
    write_signs("set/a", {"1_0.png": 0, "1_1.png": 9})
    shutil.copy("set/a/1_0.png", "set/a/1_2.png")
    assert load_groups("set") == [0, 1, 0]


def test_compute_groups_logs_duplicate_in_two_classes(caplog):
    write_class_directories("set")
    shutil.copy("set/a/a0.png", "set/c/copy.png")
    assert load_groups("set")[-1] == 0
    assert "set/a/a0.png is 'a', and set/c/copy.png is 'c'" in caplog.text


def test_compute_groups_does_not_take_changed_detail_for_duplicate(caplog):
    write_class_directories("set")
    with Image.open("set/b/b0.png") as image:
        image.putpixel((3, 3), tuple((value + 70) % 256 for value in image.getpixel((3, 3))))
        image.save("set/a/similar.png")
    folders.load(folders.listing("set"), ImageFormat(40))
    assert "two classes" not in caplog.text
